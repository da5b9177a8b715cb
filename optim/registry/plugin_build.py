"""Builds a plug-in on a model, with float32 masters for 16-bit weights."""

import copy
import inspect
from collections.abc import Callable, Mapping
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer

from optim.masters import with_masters
from optim.registry.needs import closure_of, undecorated
from optim.registry.plugin import Plugin
from optim.registry.rates import Make, rated
from optim.registry.roles import Forward, split_for_muon

MODULE_HOOKS = ("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks")


def build_plugin(
    recipe: Plugin,
    resolved: Mapping[str, Any],
    model: nn.Module,
    grouped: Callable[[Make], Make],
    factors: Mapping[Tensor, float],
    forward: Forward | None,
) -> Optimizer:
    """Build the plug-in. `grouped` wraps a maker of optimizers, to give it parameter groups."""
    constructor = recipe.constructor
    params: list[Tensor] = list(model.parameters())
    values = {name: resolved[name] for name in recipe.defaults}
    hidden = split_for_muon(model, forward)[0] if constructor.takes("muon groups") else []

    def make(stand_ins: list[Tensor]) -> Optimizer:
        stand_in = dict(zip(params, stand_ins, strict=True))
        has_masters = any(param is not master for param, master in stand_in.items())
        shown = _twin(model, stand_in) if has_masters else model

        def construct(given: list[Any]) -> Any:
            takes_groups = constructor.takes("params", "named", "muon groups", "inner")
            if isinstance(given[0], dict) and not takes_groups:
                raise ValueError("it groups the model's parameters itself: leave decay_biases true")
            return constructor(given, values, shown, [stand_in[param] for param in hidden])

        hooks = count_hooks(shown)
        optimizer = rated(grouped(construct), params, factors)(stand_ins)
        if has_masters and count_hooks(shown) > hooks:
            raise ValueError(
                "it works through hooks, which float32 masters never call: "
                "choose a precision without -master"
            )
        _put_closure_first(optimizer)
        return optimizer

    return with_masters(params, make, recipe.added_clipping(resolved, "plugin"))


def _put_closure_first(optimizer: Optimizer) -> None:
    """Make `step` take its closure as the first argument.

    GradScaler passes a closure on only by position, and some classes have `step(loss, closure)`.
    """
    step: Callable[..., Any] = optimizer.step
    if wanted := closure_of(step):
        arguments = inspect.signature(undecorated(step)).parameters
        first = list(arguments)[inspect.ismethod(step)]  # after `self`
        if wanted.name != first or wanted.kind is wanted.KEYWORD_ONLY:
            vars(optimizer)["step"] = lambda closure=None: step(**{wanted.name: closure})


def _twin(module: nn.Module, stand_in: Mapping[Tensor, Any]) -> nn.Module:
    """Copy a model's layers, names and buffers, with the masters in place of its parameters."""
    twin = copy.copy(module)
    parameters, children = module._parameters.items(), module._modules.items()
    vars(twin).update(
        {kind: getattr(module, kind).copy() for kind in MODULE_HOOKS},
        _parameters={name: p if p is None else stand_in[p] for name, p in parameters},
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
