"""Reads the hyperparameters of someone else's optimizer class from its signature."""

import inspect
import re
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from optim.recipe import Recipe, as_keywords
from optim.rules import checks
from optim.rules.base import TORCH_SWITCHES
from optim.rules.checks import HyperparameterError, refusal

FALLBACK_RATE = 1e-3  # for a class that requires `lr`
MAX_TEXT, MAX_ITEMS = 200, 32
# Amounts that no optimizer takes as whole numbers, whatever their default looks like.
FRACTIONAL = ("lr", "weight_decay", "momentum", "dampening", "eps", "lr_decay")


@dataclass(frozen=True, kw_only=True)
class Plugin(Recipe):
    plugin: type
    parameters: Mapping[str, inspect.Parameter]

    def _check(self, values: dict[str, Any], implementation: str) -> dict[str, Any]:
        resolved = {
            name: _canonical(name, value, self.defaults[name], self.parameters.get(name))
            for name, value in values.items()
        }
        if complaint := self._complaint(resolved):
            changed = [name for name in resolved if resolved[name] != self.defaults[name]]
            alone = (n for n in changed if self._complaint({**self.defaults, n: resolved[n]}))
            culprit = next(alone, changed[0] if changed else "hyperparameters")
            raise HyperparameterError(culprit, f"{self.name} refuses these values: {complaint}")
        return resolved

    def _complaint(self, values: Mapping[str, Any]) -> str | None:
        import torch

        try:
            with warnings.catch_warnings(action="ignore"):
                self.plugin([torch.nn.Parameter(torch.ones(2, 2))], **as_keywords(values))
        except (Exception, SystemExit) as error:
            return f"{type(error).__name__}: {error}"[:500]
        return None


def describe(
    name: str,
    optimizer_class: type,
    ranges: Mapping[str, tuple[float, float]] | None,
    overrides: Mapping[str, Any],
) -> Plugin:
    parameters, takes_any = _parameters(optimizer_class)
    if unknown := [key for key in overrides if key not in parameters and not takes_any]:
        raise ValueError(f"{optimizer_class.__name__} takes no keyword {unknown[0]!r}")

    defaults = {}
    given = {key: p.default for key, p in parameters.items() if key not in TORCH_SWITCHES}
    for key, default in (given | dict(overrides)).items():
        if default is inspect.Parameter.empty or repr(default) == "<required parameter>":
            if key != "lr":
                raise ValueError(f"{name} requires {key}: register it with defaults={{{key!r}: …}}")
            default = FALLBACK_RATE
        try:
            defaults[key] = _canonical(key, default, default, parameters.get(key))
        except HyperparameterError:  # not JSON, so a request cannot set it
            if key in overrides:
                raise

    if ranges is None:
        rate = checks.as_finite(defaults.get("lr"))
        ranges = {"lr": (rate / 100, rate * 100)} if rate else {}
    summary = (inspect.getdoc(optimizer_class) or "").strip().partition("\n")[0]
    return Plugin(
        name=name,
        description=summary if optimizer_class.__doc__ else optimizer_class.__name__,
        defaults=defaults,
        ranges={key: _range(key, bounds, defaults) for key, bounds in ranges.items()},
        implementations=("plugin",),
        plugin=optimizer_class,
        parameters=parameters,
    )


def _range(name: str, bounds: object, defaults: Mapping[str, Any]) -> tuple[float, float]:
    if name not in defaults:
        raise ValueError(f"a range for {name!r}, which is not one of {', '.join(defaults)}")
    low, high = checks.check_numbers(f"the range of {name}", bounds, 2)
    if not 0 < low < high:
        raise ValueError(f"the range of {name} must have 0 < low < high, not {bounds}")
    return low, high


def _parameters(optimizer_class: type) -> tuple[dict[str, inspect.Parameter], bool]:
    """The keywords after `params`, following **kwargs upwards, and whether any others pass."""
    found: dict[str, inspect.Parameter] = {}
    for ancestor in optimizer_class.__mro__:
        if ancestor is object or ancestor.__module__ == "torch.optim.optimizer":
            break
        if "__init__" not in vars(ancestor):
            continue
        listed = list(inspect.signature(vars(ancestor)["__init__"]).parameters.values())
        for parameter in listed[2:]:
            if parameter.kind in (parameter.POSITIONAL_OR_KEYWORD, parameter.KEYWORD_ONLY):
                found.setdefault(parameter.name, parameter)
        if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in listed):
            return found, False
    return found, True


def _canonical(name: str, value: Any, default: Any, parameter: inspect.Parameter | None) -> Any:
    """`value` in the form of `default`, which is the only dependable guide to its type."""
    annotation = str(parameter.annotation) if parameter else ""
    if value is None and (default is None or "None" in annotation or "Optional" in annotation):
        return None
    if isinstance(default, bool):
        return checks.check_flag(name, value)
    if isinstance(default, str):
        if not isinstance(value, str):
            raise refusal(name, "text", value)
        return _untyped(name, value)
    if isinstance(default, int | float) or name == "lr":
        number = checks.check_number(name, value, signed=default is not None and default < 0)
        if name in FRACTIONAL or isinstance(default, float) or "float" in annotation:
            return number
        return checks.check_integer(name, value) if "'int'" in annotation else _whole(number)
    if isinstance(default, list | tuple) and default and None not in map(checks.as_finite, default):
        numbers = checks.check_numbers(name, value, len(default))
        if min(numbers) < 0 <= min(default):
            raise refusal(name, "a list of numbers, each 0 or more", value)
        return numbers if float in map(type, default) else list(map(_whole, numbers))
    if (
        default is None
        and "float" in annotation
        and not re.search("(?i)tuple|list|str", annotation)
    ):
        return checks.check_number(name, value)
    if isinstance(value, list | tuple) and len(value) <= MAX_ITEMS:
        return [_untyped(name, item) for item in value]
    return _untyped(name, value)


def _whole(number: float) -> float:
    return int(number) if number.is_integer() and abs(number) <= 2**53 else number


def _untyped(name: str, value: Any) -> Any:
    if isinstance(value, str) and len(value) <= MAX_TEXT and value.isprintable():
        return value
    if value is None or isinstance(value, bool):
        return value
    if (number := checks.as_finite(value)) is None:
        raise refusal(name, "a finite number, a flag, short text or a short list of them", value)
    return _whole(number)
