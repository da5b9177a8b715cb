"""Splits a parameter group's hyperparameters into run-time numbers and a compiled variant."""

import itertools
from collections.abc import Hashable, Mapping
from dataclasses import fields
from functools import lru_cache
from numbers import Real
from typing import Any, TypeAlias

from optim.rules.base import TORCH_SWITCHES, Rule, kind_of
from optim.rules.values import Value

Variant: TypeAlias = tuple[Hashable, ...]
NUMBER = float  # in a variant, this stands for any number
MACHINE_EPS = {"float32": 2.0**-23, "float64": 2.0**-52}


def defaults_of(rule: type[Rule]) -> dict[str, Any]:
    """Map each option, `lr` first, to the value that it has in a group that lacks it."""
    return {name: default for name, _, default in _options(rule)}


@lru_cache(maxsize=32)  # bounded, since every reload of a plug-in makes a new class
def _options(rule: type[Rule]) -> tuple[tuple[str, str, Any], ...]:
    def role(name: str, kind: str) -> str:
        if name in ("lr", "maximize"):  # `maximize` is only a sign, so it needs no kernel
            return "number"
        if kind in ("flag", "text") or name == "state_bits":
            return "fixed"
        return "switch" if name in rule.switches else kind

    options = [field for field in fields(rule) if field.name not in TORCH_SWITCHES]
    options.sort(key=lambda field: field.name != "lr")
    return tuple((field.name, role(field.name, kind_of(field)), field.default) for field in options)


def split(rule: type[Rule], group: Mapping[str, Any]) -> tuple[Variant, list[Any]]:
    """Return a group's variant, and the numbers (or one-element tensors) that its kernels read."""
    variant: list[Hashable] = []
    numbers: list[Any] = []
    for name, role, default in _options(rule):
        value = group.get(name, default)
        if value is None or role == "fixed":
            variant.append(value)
        elif role == "numbers":
            variant.append(tuple([None if item is None else NUMBER for item in value]))
            numbers += [item for item in value if item is not None]
        # Only a plain number can switch work off, since reading a tensor would wait for it.
        elif role == "switch" and isinstance(value, Real) and value == 0:
            variant.append(None)
        else:
            variant.append(NUMBER)
            numbers.append(value)
    return tuple(variant), numbers


def with_option(rule: type[Rule], variant: Variant, name: str, value: Hashable) -> Variant:
    return tuple((dict(zip(defaults_of(rule), variant, strict=True)) | {name: value}).values())


def usual_numbers(rule: type[Rule], variant: Variant) -> list[float]:
    """Return the defaults of a variant's run-time numbers, with 0.5 for what is off by default."""
    numbers: list[float] = []
    for (_, role, default), entry in zip(_options(rule), variant, strict=True):
        if isinstance(entry, tuple):
            usual = zip(entry, [*(default or ()), *[None] * len(entry)], strict=False)
            numbers += [0.5 if item is None else item for kind, item in usual if kind is NUMBER]
        elif entry is NUMBER:
            is_off = default is None or (role == "switch" and not default)
            numbers.append(0.5 if is_off else float(default))
    return numbers


def symbolic(rule: type[Rule], variant: Variant, is_matrix: bool, dtype: str) -> tuple[Any, int]:
    """Make the rule with a symbol for each run-time number, in `split`'s order, and count them."""
    positions = itertools.count()

    def fill(entry: Hashable) -> object:
        if isinstance(entry, tuple):
            return tuple(map(fill, entry))
        return Value("option", (), next(positions)) if entry is NUMBER else entry

    instance = rule()
    vars(instance).update(zip(defaults_of(rule), map(fill, variant), strict=True))
    vars(instance).update(weight_is_matrix=is_matrix, machine_eps=MACHINE_EPS[dtype])
    return instance, next(positions)
