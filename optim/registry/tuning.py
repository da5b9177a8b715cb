"""Says which of an optimizer's settings a thorough study searches beside the rate, and where."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, TypeAlias

from optim.registry.plugin import checked_range
from optim.registry.recipe import Recipe

Ranges: TypeAlias = Mapping[str, tuple[float, float]]  # `betas.0` names the first item of `betas`

MOMENTUM, SQUARES = (0.6, 0.98), (0.8, 0.999)  # the decay rates of the two usual averages
# Decay that is applied to the weights must be far larger than decay that is added to the gradient.
DECOUPLED, COUPLED, EITHER = (1e-3, 3.0), (1e-6, 3e-3), (1e-4, 1.0)
ADAM = {"betas.0": MOMENTUM, "betas.1": SQUARES}
MUON = {"weight_decay": DECOUPLED, "momentum": MOMENTUM, "adamw_betas.1": SQUARES}
BUILT_IN: dict[str, Ranges] = {
    "adadelta": {"weight_decay": COUPLED, "rho": SQUARES},
    "adafactor": {"weight_decay": DECOUPLED, "d": (1.0, 4.0)},
    "adagrad": {"weight_decay": COUPLED},
    "adam": {"weight_decay": COUPLED, **ADAM},
    "adamax": {"weight_decay": COUPLED, **ADAM},
    "adamw": {"weight_decay": DECOUPLED, **ADAM},
    "adan": {"weight_decay": DECOUPLED, **ADAM, "betas.1": MOMENTUM, "betas.2": SQUARES},
    "ademamix": {"weight_decay": DECOUPLED, **ADAM, "betas.2": (0.99, 0.9999), "alpha": (1.0, 12)},
    "adopt": {"weight_decay": COUPLED, **ADAM, "betas.1": (0.9, 0.9999)},
    "ftml": {"weight_decay": COUPLED, **ADAM, "betas.0": (0.3, 0.95)},
    "ftrl": {"weight_decay": COUPLED},
    "lamb": {"weight_decay": DECOUPLED, **ADAM},
    "lion": {"weight_decay": DECOUPLED, **ADAM},
    "mars": {"weight_decay": DECOUPLED, **ADAM, "gamma": (0.005, 0.2)},
    "momentum": {"weight_decay": COUPLED, "momentum": MOMENTUM},
    "muon": MUON,
    "nadam": {"weight_decay": COUPLED, **ADAM},
    "nesterov": {"weight_decay": COUPLED, "momentum": MOMENTUM},
    "normuon": {**MUON, "beta2": SQUARES},
    "prodigy": {"weight_decay": DECOUPLED, **ADAM},
    "radam": {"weight_decay": COUPLED, **ADAM},
    "rmsprop": {"weight_decay": COUPLED, "alpha": SQUARES},
    "schedulefreeadamw": {"weight_decay": DECOUPLED, **ADAM, "warmup_steps": (1, 1000)},
    "sgd": {"weight_decay": COUPLED},
    "signsgd": {"weight_decay": COUPLED},
    "signum": {"weight_decay": COUPLED, "momentum": MOMENTUM},
    "soap": {"weight_decay": DECOUPLED, **ADAM},
}
# For an optimizer that says nothing, whichever of these it has.
USUAL = {"weight_decay": EITHER, "momentum": MOMENTUM, **ADAM, "beta1": MOMENTUM, "beta2": SQUARES}


def with_tuning(
    recipe: Recipe,
    thorough: Ranges | None = None,
    like: Recipe | None = None,
    *,
    has_ranges: bool = False,
) -> Recipe:
    """Give a recipe the settings that matter: those that it has of `like`'s, and `thorough`.

    It also borrows the range of rates, unless it `has_ranges` of its own.
    """
    numbers = _numbers(recipe.defaults)
    usual = BUILT_IN.get(recipe.name, USUAL if thorough is None else {})
    offered = like.thorough if like else usual
    # A momentum of 0 is switched off, and with one it would be another optimizer.
    found = {
        path: bounds
        for path, bounds in offered.items()
        if path in numbers and (numbers[path] or path != "momentum")
    }
    found |= {path: checked_range(path, own, [*numbers]) for path, own in (thorough or {}).items()}
    borrows = like and not has_ranges and "lr" in numbers
    return replace(
        recipe, thorough=found, ranges=like.ranges if like and borrows else recipe.ranges
    )


def ranges_at(recipe: Recipe, hyperparameters: Mapping[str, Any]) -> Ranges:
    """Give the ranges of the settings that matter, for an entry with these fixed values."""
    if recipe.thorough.get("weight_decay") == COUPLED and hyperparameters.get(
        "decoupled_weight_decay"
    ):
        return recipe.thorough | {"weight_decay": DECOUPLED}
    return recipe.thorough


def _numbers(defaults: Mapping[str, Any]) -> dict[str, float]:
    """Find the keywords that are numbers, and the items of lists that are."""
    items = {
        f"{name}.{index}": item
        for name, value in defaults.items()
        if isinstance(value, list | tuple)
        for index, item in enumerate(value)
    }
    return {path: v for path, v in {**defaults, **items}.items() if type(v) in (int, float)}
