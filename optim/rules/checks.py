"""Checks hyperparameters, for both the optimizer classes and the registry."""

import math
import reprlib
from collections.abc import Collection
from typing import Any


class HyperparameterError(ValueError):
    """A keyword, `name`, is unknown or has a value that cannot be used."""

    def __init__(self, name: str, message: str) -> None:
        super().__init__(name, message)
        self.name = name

    def __str__(self) -> str:
        return str(self.args[1])


def refusal(name: str, expected: str, value: object) -> HyperparameterError:
    too_long = isinstance(value, int) and value.bit_length() > 256
    try:
        shown = "a huge integer" if too_long else reprlib.repr(value)
    except ValueError:  # such an integer inside a list
        shown = f"that {type(value).__name__}"
    return HyperparameterError(name, f"{name} must be {expected}, not {shown}")


def as_finite(value: Any) -> float | None:
    """Convert a finite number or one-element tensor to a float; a bool or the rest to None."""
    if isinstance(value, bool) or not hasattr(value, "__float__"):
        return None
    try:
        number = float(value)
    except (OverflowError, RuntimeError, TypeError, ValueError):
        return None
    return number + 0.0 if math.isfinite(number) else None  # + 0.0 turns -0.0 into 0.0


def check_number(name: str, value: object, *, signed: bool = False) -> float:
    number = as_finite(value)
    if number is None or (number < 0 and not signed):
        raise refusal(name, "a finite number" + ("" if signed else ", 0 or more"), value)
    return number


def check_limit(name: str, value: object) -> float | None:
    limit = None if value is None else check_number(name, value)
    if limit == 0:
        raise refusal(name, "above 0, or left out for no clipping", limit)
    return limit


def check_numbers(
    name: str, value: object, count: int, optional: Collection[int] = ()
) -> list[Any]:
    """Check a list of numbers, in which the `optional` positions may hold None."""
    items = value if isinstance(value, list | tuple) else []
    given = (item for at, item in enumerate(items) if item is not None or at not in optional)
    if len(items) != count or None in map(as_finite, given):
        raise refusal(name, f"a list of {count} finite numbers", value)
    return list(map(as_finite, items))


def check_integer(name: str, value: object) -> int:
    number = as_finite(value)
    if number is None or not number.is_integer() or not 0 <= number <= 2**53:
        raise refusal(name, "a whole number from 0 to 2**53", value)
    return int(number)


def check_flag(name: str, value: object) -> bool:
    if not isinstance(value, bool):
        raise refusal(name, "true or false", value)
    return value


def check_text(name: str, value: object) -> str:
    if not isinstance(value, str) or len(value) > 200 or not value.isprintable():
        raise refusal(name, "short text", value)
    return value


def check_choice(name: str, value: object, choices: Collection[str | None]) -> None:
    if not isinstance(value, str | None) or value not in choices:
        raise refusal(name, f"one of {', '.join(map(str, choices))}", value)
