"""Checks a plug-in's hyperparameter when all that is known of it is a default and a hint."""

import inspect
import re
from typing import Any

from optim.rules import checks
from optim.rules.checks import refusal

MAX_TEXT, MAX_ITEMS = 200, 32
# Amounts that no optimizer takes as whole numbers, whatever their default looks like.
FRACTIONAL = ("lr", "weight_decay", "momentum", "dampening", "eps", "lr_decay")


def canonical(name: str, value: Any, default: Any, parameter: inspect.Parameter | None) -> Any:
    """Check `value` and convert it to the form of `default`, the only sure guide to its type."""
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
