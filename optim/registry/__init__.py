"""Every optimizer that a job can name. Importing this needs neither torch nor Numba."""

import os
import re
from collections.abc import Mapping
from functools import cache
from importlib import metadata
from typing import Any, Unpack

from optim.registry.habits import Declared
from optim.registry.plugin import describe
from optim.registry.plugin_rule import describe_rule, rule_behind
from optim.registry.recipe import BuiltIn, Recipe, job_defaults
from optim.registry.tuning import with_tuning
from optim.rules import all_rules
from optim.rules.base import Rule
from optim.rules.checks import HyperparameterError
from optim.rules.muon import MuonWithAdamW
from optim.rules.normuon import NorMuonWithAdamW

__all__ = [
    "HyperparameterError",
    "Recipe",
    "forget_plugins",
    "plugin_modules",
    "recipe_of",
    "recipes",
    "register",
    "registrations",
]

NAME = re.compile(r"[a-z0-9][a-z0-9._+-]{0,63}")
_plugins: dict[str, Recipe] = {}
registrations: dict[str, tuple[type, dict[str, Any]]] = {}  # the arguments of each `register`


def _built_in(
    name: str,
    rule: type[Rule],
    description: str | None = None,
    lr_range: tuple[float, float] | None = None,
    **preset: Any,
) -> BuiltIn:
    return BuiltIn(
        name=name,
        description=description or (rule.__doc__ or name).partition("\n")[0],
        defaults=job_defaults(rule, preset),
        ranges={"lr": lr_range or rule.lr_range},
        implementations=("fused", *rule.torch_forms),
        revision=rule.revision,
        schedule_free=rule.schedule_free,
        rule=rule,
    )


@cache
def _built_ins() -> dict[str, Recipe]:
    rules = all_rules()
    sgd, signum, with_momentum = rules["SGD"], rules["Signum"], (1e-3, 1.0)
    presets = [
        _built_in("momentum", sgd, "SGD with momentum 0.9.", with_momentum, momentum=0.9),
        _built_in(
            "nesterov",
            sgd,
            "SGD with Nesterov momentum 0.9.",
            with_momentum,
            momentum=0.9,
            nesterov=True,
        ),
        # MXNet's rate for Signum, 0.01, leaves a convolutional network at chance.
        _built_in("signum", signum, lr=3e-4),
        _built_in(
            "signsgd", signum, "Steps of one size along the gradient's sign.", lr=3e-4, momentum=0.0
        ),
        # FTRL's first step multiplies a weight by about |g| / (beta + |g|), then shrinks it by l1.
        # MXNet's values suit a linear model that starts at zero, and erase a network's weights.
        _built_in("ftrl", rules["FTRL"], lr=1e-2, l1=1e-6, beta=1e-6),
        _built_in(
            "muon",
            MuonWithAdamW,
            "Orthogonalised momentum for hidden layers, and AdamW for the rest.",
            adjust_lr_fn="match_rms_adamw",
        ),
        _built_in(
            "normuon",
            NorMuonWithAdamW,
            "Muon with a scale for each neuron in hidden layers, and AdamW for the rest.",
            adjust_lr_fn="match_rms_adamw",
        ),
    ]
    plain = [_built_in(name.lower(), rule) for name, rule in rules.items()]
    return dict(sorted({recipe.name: with_tuning(recipe) for recipe in plain + presets}.items()))


def recipes() -> dict[str, Recipe]:
    """Return the built-in optimizers and the registered ones, by lower-case name."""
    return _built_ins() | _plugins


def register(
    name: str,
    optimizer_class: type,
    *,
    ranges: Mapping[str, tuple[float, float]] | None = None,
    defaults: Mapping[str, Any] | None = None,
    thorough: Mapping[str, tuple[float, float]] | None = None,
    like: str | None = None,
    **declared: Unpack[Declared],
) -> None:
    """Offer a rule, or any torch optimizer, under `name`.

    Studies search `ranges`, or else a rule's `lr_range`, or from 1/20 to 50 times the default
    `lr`. `defaults` overrides those of the class's signature, and may give the class of an inner
    optimizer. A thorough study also searches `thorough`. `like` names an optimizer whose ranges it
    borrows, for the settings that both have. The other keywords declare what a class needs from
    its loop, where a job cannot observe that.
    """
    if not isinstance(name, str) or not NAME.fullmatch(name.lower()):
        raise ValueError(f"{name!r} is not a name: use up to 64 letters, digits and . _ + -")
    name = name.lower()
    if name in _built_ins():
        raise ValueError(f"{name} is a built-in optimizer: register yours under another name")
    rule = rule_behind(optimizer_class)
    taken = _plugins[name].plugin if name in _plugins else None
    if taken and repr(taken) != repr(rule or optimizer_class):  # a reload may register it again
        raise ValueError(f"{name} is already registered, for {taken.__qualname__}")
    keywords = {"ranges": ranges, "defaults": defaults, "thorough": thorough, "like": like}
    _plugins[name] = recipe_of(name, optimizer_class, **keywords, **declared)  # type: ignore[arg-type]
    registrations[name] = optimizer_class, {**keywords, **declared}


def recipe_of(
    name: str,
    optimizer_class: type,
    *,
    ranges: Mapping[str, tuple[float, float]] | None = None,
    defaults: Mapping[str, Any] | None = None,
    thorough: Mapping[str, tuple[float, float]] | None = None,
    like: str | None = None,
    **declared: Unpack[Declared],
) -> Recipe:
    """Make the recipe that `register` would offer."""
    rule, model = rule_behind(optimizer_class), recipes().get(str(like).lower())
    if like is not None and not model:
        raise ValueError(f"like={like!r} is not one of {', '.join(recipes())}")
    recipe: Recipe
    if rule and declared:
        raise TypeError(f"a rule needs nothing from its loop: leave out {next(iter(declared))}")
    if rule:
        recipe = describe_rule(name, rule, ranges, defaults or {})
    else:
        recipe = describe(name, optimizer_class, ranges, defaults or {}, declared)
    return with_tuning(recipe, thorough, model, has_ranges=ranges is not None)


def forget_plugins() -> None:
    _plugins.clear()
    registrations.clear()


def plugin_modules() -> list[str]:
    """List the modules in OPTBENCH_PLUGINS and in the `optbench.plugins` entry points."""
    listed = [name.strip() for name in os.environ.get("OPTBENCH_PLUGINS", "").split(",")]
    installed = sorted(point.module for point in metadata.entry_points(group="optbench.plugins"))
    return list(dict.fromkeys(filter(None, listed + installed)))
