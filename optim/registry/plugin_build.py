"""Builds a plug-in on a model, with float32 masters for 16-bit weights."""

import copy
from collections import defaultdict
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.optim import AdamW, Optimizer

from optim.masters import MasterWeights, Part, with_masters
from optim.registry.constructor import tiny_model, tried
from optim.registry.habits import Habits, asks_for_group, set_process_group
from optim.registry.plugin import Plugin
from optim.registry.rates import Make, divided, rated, scale_rates
from optim.registry.roles import Forward, split_for_muon
from optim.registry.signatures import step_caller

Attach = Callable[[Optimizer, list[Tensor]], None]  # gets the bare plug-in, and its parameters
MODULE_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")
# For what a class for matrices leaves, as Muon's authors advise. The rate follows the class's `lr`.
AUXILIARY_RATE, AUXILIARY_BETAS = 3e-4, (0.9, 0.95)


def build_plugin(
    recipe: Plugin,
    resolved: Mapping[str, Any],
    model: nn.Module,
    grouped: Callable[[Make], Make],
    factors: Mapping[Tensor, float],
    forward: Forward | None,
    habits: Habits,
    attach: Attach | None,
) -> Optimizer:
    """Build the plug-in. `grouped` wraps a maker of optimizers, to give it parameter groups."""
    constructor = recipe.constructor
    values = {name: resolved[name] for name in recipe.defaults}
    is_split = habits.matrices_only or constructor.takes("muon groups", "hidden")
    hidden, rest = split_for_muon(model, forward) if is_split else ([], [])
    params: list[Tensor] = hidden if habits.matrices_only else list(model.parameters())
    takes_groups = constructor.takes("params", "named", "muon groups", "inner")
    if habits.matrices_only and not hidden:
        raise ValueError("it is for hidden matrices, and this model has none: choose another")
    if habits.process_group:
        set_process_group(True)

    def make(stand_ins: list[Tensor]) -> Optimizer:
        stand_in = dict(zip(params, stand_ins, strict=True))
        has_masters = any(param is not master for param, master in stand_in.items())
        shown = _twin(model, stand_in) if has_masters else model
        own_factors = {stand_in[p]: factor for p, factor in factors.items() if p in stand_in}
        matrices = [stand_in[param] for param in hidden]

        def construct(given: list[Any]) -> Any:
            is_grouped = isinstance(given[0], dict)
            if is_grouped and not takes_groups:
                raise ValueError("it groups the model's parameters itself: leave decay_biases true")
            if own_factors and takes_groups:
                with suppress(Exception):  # it takes only a list, so its group is divided later
                    groups = [dict(each) for each in given] if is_grouped else [{"params": given}]
                    return constructor(divided(groups, own_factors), values, shown, matrices)
            return constructor(given, values, shown, matrices)

        hooks = count_hooks(shown)
        optimizer = grouped(construct)(list(stand_ins))
        if not hasattr(optimizer, "param_groups"):
            raise ValueError("it has no param_groups: have it call Optimizer.__init__")
        if not hasattr(optimizer, "state"):
            optimizer.state = defaultdict(dict)
        scale_rates(optimizer, own_factors)
        if has_masters and count_hooks(shown) > hooks:
            raise ValueError(
                "it works through hooks, which float32 masters never call: "
                "choose a precision without -master"
            )
        if habits.names:
            _name_groups(optimizer, shown)
        if attach:
            attach(optimizer, stand_ins)
        return optimizer

    max_grad_norm = recipe.added_clipping(resolved, "plugin")
    if not habits.matrices_only:
        if any(param.ndim > 2 for param in hidden) and _refuses_filters(recipe, values):
            return MasterWeights([Part(params, make, flatten=True)], max_grad_norm, True)
        return with_masters(params, make, max_grad_norm, new_gradients=True)
    share = values["lr"] / recipe.defaults["lr"] if recipe.defaults.get("lr") else 1
    adamw = partial(AdamW, lr=AUXILIARY_RATE * share, betas=AUXILIARY_BETAS, weight_decay=0)
    parts = [Part(hidden, make, flatten=True), Part(rest, rated(adamw, rest, factors))]
    return MasterWeights([p for p in parts if p.params], max_grad_norm, new_gradients=True)


def _name_groups(optimizer: Optimizer, model: nn.Module) -> None:
    """Give the groups the `param_names` that torch gives those of named parameters."""
    names = {param: name for name, param in model.named_parameters()}
    for group in optimizer.param_groups:
        if all(param in names for param in group["params"]):
            group.setdefault("param_names", [names[param] for param in group["params"]])


def habits_alone(recipe: Plugin, values: Mapping[str, Any]) -> Habits:
    """Find the habits that building needs where there is no job to observe them in."""
    habits = Habits(**recipe.declared)
    if "matrices_only" not in recipe.declared:
        habits = replace(habits, matrices_only=refuses_vectors(recipe, values))
    if "process_group" not in recipe.declared:
        try:
            _tiny_step(recipe, values, tiny_model(has_vector=False))
        except Exception as error:
            habits = replace(habits, process_group=asks_for_group(error))
    return habits


def refuses_vectors(recipe: Plugin, values: Mapping[str, Any]) -> bool:
    """Tell whether the class can step on a matrix, but not on a matrix and a vector."""
    steps = partial(_can_step, recipe, values)
    return recipe.constructor.takes("params", "named") and not steps(True) and steps(False)


def _refuses_filters(recipe: Plugin, values: Mapping[str, Any]) -> bool:
    """Tell whether a Muon needs a convolution's filters to be shown to it as matrices."""
    return not _can_step(recipe, values, True, (4, 2, 3, 3)) and _can_step(recipe, values, True)


def _can_step(recipe: Plugin, values: Mapping[str, Any], *model: Any) -> bool:
    return tried(lambda: _tiny_step(recipe, values, tiny_model(*model))) is None


def _tiny_step(recipe: Plugin, values: Mapping[str, Any], model: Any) -> None:
    def closure() -> Tensor:
        for param in model.parameters():
            param.grad = param.detach().clone()
        return torch.ones(())

    known = {name: values.get(name, default) for name, default in recipe.defaults.items()}
    with torch.random.fork_rng(devices=[]), torch.compiler.set_stance("force_eager"):
        optimizer = recipe.constructor([*model.parameters()], known, model, [model.weight])
        if recipe.schedule_free:
            optimizer.train()
        closure()
        call, _ = step_caller(optimizer.step, recipe.declared.get("closure", True))
        call(optimizer.step, closure, closure)


def _twin(module: nn.Module, stand_in: Mapping[Tensor, Any]) -> nn.Module:
    """Copy a model's layers, names and buffers, with the masters in place of its parameters."""
    twin = copy.copy(module)
    parameters, children = module._parameters.items(), module._modules.items()
    vars(twin).update(
        {kind: getattr(module, kind).copy() for kind in MODULE_HOOKS},
        _parameters={name: p if p is None else stand_in.get(p, p) for name, p in parameters},
        _modules={name: m if m is None else _twin(m, stand_in) for name, m in children},
    )
    return twin


def count_hooks(model: nn.Module) -> int:
    """Count the hooks on a model and its parameters, through which some optimizers work.

    Only the modules and autograd call them, so hooks on masters would never run.
    """
    tables = [getattr(module, kind) for module in model.modules() for kind in MODULE_HOOKS]
    for param in model.parameters():
        tables += [param._backward_hooks, param._post_accumulate_grad_hooks]
    return sum(len(table or ()) for table in tables)
