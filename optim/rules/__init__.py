"""Holds one module per algorithm, and the names to write another with. None imports torch."""

import functools
import importlib
import pkgutil

from optim.rules.base import Rule, State
from optim.rules.symbols import (
    COLUMNS,
    ROWS,
    SIZE,
    at_least,
    at_most,
    column_mean,
    exp,
    lerp,
    log,
    maximum,
    mean,
    minimum,
    model_total,
    norm,
    orthogonalized,
    row_mean,
    sign,
    sqrt,
    total,
)
from optim.rules.values import Value, where

__all__ = [
    "COLUMNS",
    "ROWS",
    "SIZE",
    "Rule",
    "State",
    "Value",
    "all_rules",
    "at_least",
    "at_most",
    "column_mean",
    "exp",
    "lerp",
    "log",
    "maximum",
    "mean",
    "minimum",
    "model_total",
    "norm",
    "orthogonalized",
    "row_mean",
    "sign",
    "sqrt",
    "total",
    "where",
]


@functools.cache
def all_rules() -> dict[str, type[Rule]]:
    """Map class names to the rules that are named after their modules, as `NAdam` is."""
    rules = {}
    for found in pkgutil.iter_modules(__path__):
        for name, value in vars(importlib.import_module(f"{__name__}.{found.name}")).items():
            if name.lower() == found.name and isinstance(value, type) and issubclass(value, Rule):
                rules[name] = value
    return rules


def is_built_in(rule: type[Rule]) -> bool:
    """Tell whether a rule is one of ours, and not a user's of the same name."""
    return all_rules().get(rule.__name__) is rule
