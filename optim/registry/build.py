"""Makes the optimizer that a recipe describes, in any of its implementations."""

from collections.abc import Callable, Mapping
from functools import partial
from inspect import signature
from typing import Any, TypeAlias

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from optim.fusing import fuse
from optim.masters import MasterWeights, Part, with_masters
from optim.registry import recipes
from optim.registry.habits import Habits
from optim.registry.plugin import Plugin
from optim.registry.plugin_build import Attach, build_plugin, habits_alone
from optim.registry.rates import Group, factors_of, rated, scale_rates
from optim.registry.recipe import BuiltIn, Recipe, as_keywords
from optim.registry.roles import Forward, split_for_muon
from optim.rules.muon import MuonWithAdamW
from optim.schedule import Scheduler

Factory: TypeAlias = Callable[[list[Tensor] | list[Group]], Optimizer]

TORCH_FORMS = {
    "torch-loop": {"foreach": False},
    "torch-foreach": {"foreach": True},
    "torch-fused": {"fused": True},
}
ALL_ADAMW = "This model has no hidden matrix for Muon, so AdamW updates all of its parameters."


def optimizer_and_scheduler(
    optimizer: str | Recipe,
    model: nn.Module,
    *,
    steps: int,
    hyperparameters: Mapping[str, Any] | None = None,
    implementation: str | None = None,
    schedule: str = "constant",
    epochs: int = 1,
    warmup_epochs: float = 0.0,
    min_lr_ratio: float = 0.0,
    decay_biases: bool = True,
    lr_multipliers: Mapping[str, float] | None = None,
    forward: Forward | None = None,
    habits: Habits | None = None,
    attach: Attach | None = None,
) -> tuple[Optimizer, Scheduler]:
    """Make an optimizer and its scheduler for `steps` steps in all, just as a job does.

    The keywords are a job's fields, and those of `build`. The warm-up takes the same share of
    `steps` as `warmup_epochs` is of `epochs`.
    """
    recipe = recipes().get(optimizer.lower()) if isinstance(optimizer, str) else optimizer
    if recipe is None:
        raise ValueError(
            f"no optimizer is called {optimizer!r}: import the module that registers it"
        )
    if habits is None and isinstance(recipe, Plugin):
        habits = habits_alone(recipe, recipe.resolve(hyperparameters or {}, "plugin"))
    made = build(
        recipe,
        model,
        hyperparameters or {},
        implementation or recipe.implementations[0],
        decay_biases=decay_biases,
        lr_multipliers=lr_multipliers,
        forward=forward,
        habits=habits,
        attach=attach,
    )
    warmup_steps = max(round(warmup_epochs * (steps / epochs)), int(warmup_epochs > 0))
    return made, Scheduler(made, schedule, steps, warmup_steps, min_lr_ratio)


def build(
    recipe: Recipe,
    model: nn.Module,
    hyperparameters: Mapping[str, Any],
    implementation: str,
    *,
    decay_biases: bool = True,
    lr_multipliers: Mapping[str, float] | None = None,
    forward: Forward | None = None,
    habits: Habits | None = None,
    attach: Attach | None = None,
) -> Optimizer:
    """Make the optimizer for the model's parameters, with float32 masters for 16-bit ones.

    `forward` gives the model's output on a sample batch, in which the output layer is found, or it
    names that layer's weights. A worker passes the `habits` that it observed in a plug-in, and has
    `attach` called with it.
    """
    resolved = recipe.resolve(hyperparameters, implementation)
    spares_biases = not decay_biases and bool(resolved.get("weight_decay"))
    max_grad_norm = recipe.added_clipping(resolved, implementation)
    factors = factors_of(model, lr_multipliers or {}, forward)

    def grouped(make: Factory) -> Callable[[list[Tensor]], Optimizer]:
        return partial(_sparing_biases, make) if spares_biases else make

    if isinstance(recipe, Plugin):
        habits = habits or Habits(**recipe.declared)
        return build_plugin(recipe, resolved, model, grouped, factors, forward, habits, attach)
    make = grouped(factory(recipe, resolved, implementation))
    if not _is_muon(recipe):
        params: list[Tensor] = list(model.parameters())
        if implementation == "fused":
            return scale_rates(make(params), factors)
        return with_masters(params, rated(make, params, factors), max_grad_norm)

    hidden, rest = split_for_muon(model, forward)
    if implementation == "fused":
        others = _decay_groups(rest) if spares_biases else [{"params": rest}]
        groups: list[Group] = [{"params": hidden, "use_muon": True}]
        groups += [group | {"use_muon": False} for group in others]
        muon = factory(recipe, resolved, implementation)([g for g in groups if g["params"]])
        return scale_rates(muon, factors)
    shared = {name: resolved[name] for name in ("lr", "weight_decay")}
    betas = tuple(resolved["adamw_betas"])
    adamw = grouped(partial(torch.optim.AdamW, **shared, betas=betas, foreach=False))
    parts = [
        Part(hidden, rated(make, hidden, factors), flatten=True),
        Part(rest, rated(adamw, rest, factors)),
    ]
    return MasterWeights([part for part in parts if part.params], max_grad_norm)


def notes(recipe: Recipe, model: nn.Module, forward: Forward | None = None) -> list[str]:
    """List the notes that a result needs if, on this model, the optimizer is not as it is named."""
    return [ALL_ADAMW] if _is_muon(recipe) and not split_for_muon(model, forward)[0] else []


def factory(recipe: Recipe, resolved: Mapping[str, Any], implementation: str) -> Factory:
    """Return a function from parameters to the bare optimizer, without masters or clipping."""
    keywords = as_keywords(resolved)
    if isinstance(recipe, Plugin):
        return partial(recipe.plugin, **{name: keywords[name] for name in recipe.defaults})
    assert isinstance(recipe, BuiltIn)
    if implementation == "fused":
        # With `fused`, the kernel unscales fp16's gradients, and skips a step without the host.
        return partial(fuse(recipe.rule), **keywords, fused=True)
    theirs = getattr(torch.optim, "Muon" if _is_muon(recipe) else recipe.rule.__name__)
    known = {name: v for name, v in keywords.items() if name in signature(theirs).parameters}
    form = TORCH_FORMS[implementation] if len(recipe.rule.torch_forms) > 1 else {}
    return partial(theirs, **known, **form)


def _is_muon(recipe: Recipe) -> bool:
    return isinstance(recipe, BuiltIn) and issubclass(recipe.rule, MuonWithAdamW)


def _decay_groups(params: list[Tensor]) -> list[Group]:
    groups: list[Group] = [
        {"params": [param for param in params if param.ndim >= 2]},
        {"params": [param for param in params if param.ndim < 2], "weight_decay": 0.0},
    ]
    return [group for group in groups if group["params"]]


def _sparing_biases(make: Factory, params: list[Tensor]) -> Optimizer:
    optimizer = make(_decay_groups(params))
    if not all("weight_decay" in group for group in optimizer.param_groups):
        raise ValueError(
            f"{type(optimizer).__name__} keeps weight_decay outside its parameter groups, "
            "so it cannot spare biases: leave decay_biases true"
        )
    return optimizer
