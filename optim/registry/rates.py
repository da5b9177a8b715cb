"""Applies `lr_multipliers`, by giving the parameters of each factor a group of their own."""

import math
from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase
from typing import Any

from torch import Tensor, nn
from torch.optim import Optimizer

from optim.registry.roles import ROLES, Forward

Group = dict[str, Any]
Make = Callable[[list[Any]], Optimizer]
SHOWN_NAMES = 12


def factors_of(
    model: nn.Module, multipliers: Mapping[str, float], forward: Forward | None
) -> dict[Tensor, float]:
    """Give each parameter the product of the roles and patterns that match it, unless that is 1."""
    matches = [(_matching(key, model, forward), multipliers[key]) for key in sorted(multipliers)]
    return {
        param: factor
        for param in model.parameters()
        if (factor := math.prod(value for found, value in matches if param in found)) != 1
    }


def _matching(key: str, model: nn.Module, forward: Forward | None) -> set[Tensor]:
    if key in ROLES:  # it may be empty, so that one search suits every model
        return ROLES[key](model, forward)
    named: dict[str, Tensor] = dict(model.named_parameters(remove_duplicate=False))
    if found := {param for name, param in named.items() if fnmatchcase(name, key)}:
        return found
    shown = [*named][:SHOWN_NAMES] + (["..."] if len(named) > SHOWN_NAMES else [])
    raise ValueError(
        f"lr_multipliers has {key!r}, which is no role ({', '.join(ROLES)}) and matches no "
        f"parameter. The model has {', '.join(shown)}; * stands for any part of a name"
    )


def rated(make: Make, params: list[Tensor], factors: Mapping[Tensor, float]) -> Make:
    """Wrap a maker of optimizers, which will get `params` or their masters, to scale its rates."""

    def make_rated(given: list[Any]) -> Optimizer:
        by_given = {ours: factors.get(param, 1) for ours, param in zip(given, params, strict=True)}
        return scale_rates(make(given), by_given)

    return make_rated if factors else make


def scale_rates(optimizer: Optimizer, factors: Mapping[Tensor, float]) -> Optimizer:
    """Multiply the rates of a new optimizer, after dividing any group that has several factors."""
    if factors:
        if any(group.get("lr") is None for group in optimizer.param_groups):
            raise ValueError("it has no lr for lr_multipliers to multiply")
        optimizer.param_groups[:] = divided(optimizer.param_groups, factors)  # wrappers share it
        for group in optimizer.param_groups:
            if group["params"]:
                group["lr"] = group["lr"] * factors.get(group["params"][0], 1)
    return optimizer


def divided(groups: list[Group], factors: Mapping[Tensor, float]) -> list[Group]:
    """Divide groups so that the parameters in each have one factor."""
    parts: list[Group] = []
    for group in groups:
        places: dict[float, list[int]] = {}
        for place, param in enumerate(group["params"]):
            places.setdefault(factors.get(param, 1), []).append(place)
        lists = [key for key in ("params", "param_names") if key in group]
        pieces = [
            group | {k: [group[k][n] for n in each] for k in lists} for each in places.values()
        ]
        parts += pieces if len(pieces) > 1 else [group]
    return parts
