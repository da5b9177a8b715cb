"""Splits a parameter group's hyperparameters into run-time numbers and a compiled variant."""

import itertools
from collections.abc import Hashable, Mapping
from dataclasses import fields
from functools import cache
from typing import Any, TypeAlias

from optim.rules.base import TORCH_SWITCHES, Rule
from optim.rules.symbols import Value

Variant: TypeAlias = tuple[Hashable, ...]
NUMBER = "<number>"


@cache
def option_names(rule: type[Rule]) -> tuple[str, ...]:
    return tuple(field.name for field in fields(rule) if field.name not in TORCH_SWITCHES)


@cache
def _kinds(rule: type[Rule]) -> tuple[tuple[str, str], ...]:
    def kind(name: str) -> str:
        field = rule.__dataclass_fields__[name]
        if name == "maximize":  # only a sign, so not worth a kernel of its own
            return "number"
        if field.type in (bool, str | None):
            return "fixed"
        if isinstance(field.default, tuple):
            return "numbers"
        return "switch" if name in rule.switches else "number"

    return tuple((name, kind(name)) for name in option_names(rule))


def split(rule: type[Rule], group: Mapping[str, Any]) -> tuple[Variant, list[Any]]:
    """The variant, and the numbers (or one-element tensors) that its kernels read."""
    variant: list[Hashable] = []
    numbers: list[Any] = []
    for name, kind in _kinds(rule):
        value = group[name]
        if kind == "fixed":
            variant.append(value)
        elif kind == "numbers":
            variant.append((NUMBER,) * len(value))
            numbers += value
        elif value is None or (kind == "switch" and value == 0):
            variant.append(None)
        else:
            variant.append(NUMBER)
            numbers.append(value)
    return tuple(variant), numbers


def symbolic(rule: type[Rule], variant: Variant) -> tuple[Any, int]:
    """The rule with a symbol for each run-time number, in the order of `split`, and their count."""
    positions = itertools.count()

    def fill(entry: Hashable) -> object:
        if isinstance(entry, tuple):
            return tuple(map(fill, entry))
        return Value("option", (), next(positions)) if entry == NUMBER else entry

    instance = rule()
    vars(instance).update(zip(option_names(rule), map(fill, variant), strict=True))
    return instance, next(positions)
