"""The values that a study may try for a setting."""

import math
from collections.abc import Callable, Iterable
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from optbench.schema.fields import IgnoreCase, Request

LARGEST = 1e30
UNBEND: dict[str | None, Callable[[float], float]] = {
    "log": math.log,
    "log1m": lambda value: math.log1p(-value),
}


class Range(Request):
    """Either `low` and `high`, or `choices`. `[low, high]` is short for the first."""

    low: float | None = Field(None, ge=-LARGEST, le=LARGEST)
    high: float | None = Field(None, ge=-LARGEST, le=LARGEST)
    scale: Annotated[Literal["log", "linear", "integer", "log1m"] | None, IgnoreCase] = Field(
        None,
        description="`log` by default, or `linear` when `low` is not positive. "
        "`log1m` is even in log(1 − x), for a momentum or a beta.",
    )
    choices: list[Any] | None = Field(None, min_length=1, max_length=100)
    open: bool = Field(False, description="Lets the search go beyond `low` and `high`.")

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.choices and self.open:
            raise ValueError("only a range from low to high can be open")
        if self.choices and (self.low, self.high, self.scale) == (None, None, None):
            return self
        if self.choices or self.low is None or self.high is None:
            raise ValueError("give either low and high, or choices")
        if self.low >= self.high:
            raise ValueError("low must be below high; a fixed value goes in hyperparameters")
        if self.scale == "log" and self.low <= 0:
            raise ValueError("a log scale needs a positive low")
        if self.scale == "log1m" and self.high >= 1:
            raise ValueError("a log1m scale needs a high below 1")
        if self.scale == "integer" and (self.low % 1 or self.high % 1):
            raise ValueError("an integer scale needs whole numbers")
        self.scale = self.scale or ("log" if self.low > 0 else "linear")
        if self.decades == 0:
            raise ValueError("low and high are too close to tell apart on this scale")
        return self

    def at(self, position: float) -> Any:
        """Give the value at `position`, which is 0 at `low` and 1 at `high`."""
        if self.choices:
            return self.choices[min(int(position * len(self.choices)), len(self.choices) - 1)]
        assert self.low is not None and self.high is not None
        width = self.high - self.low
        if self.scale == "integer":
            return int(self.low + math.floor(position * (width + 1)) - (position == 1))
        value = self.low + position * width
        if self.scale in UNBEND:
            low, high = map(UNBEND[self.scale], (self.low, self.high))
            value = math.exp(low + position * (high - low))
            value = 1 - value if self.scale == "log1m" else value
        # Readable, yet fine enough for a narrow range such as 0.999 to 0.9999.
        size = 1 - value if self.scale == "log1m" else abs(value)
        if not 0 <= position <= 1:
            precision = size if size and self.scale in UNBEND else width
            return round(value, 3 - math.floor(math.log10(precision)))
        digits = 3 - math.floor(math.log10(min(size or width, width)))
        return min(max(round(value, digits), self.low), self.high)

    def position(self, value: Any) -> float:
        """Give the position of a value, as the inverse of `at`."""
        if self.choices:  # a value is stored as the optimizer spells it, which may be otherwise
            index = self.choices.index(value) if value in self.choices else 0
            return (index + 0.5) / len(self.choices)
        assert self.low is not None and self.high is not None
        if self.count:
            return float(value - self.low + 0.5) / self.count
        low, found, high = map(UNBEND.get(self.scale, float), (self.low, value, self.high))
        return (found - low) / (high - low)

    @property
    def count(self) -> int | None:
        """Count its values, if they are whole numbers."""
        return int((self.high or 0) - (self.low or 0)) + 1 if self.scale == "integer" else None

    def extremes(self) -> list[Any]:
        return self.choices or [self.at(0), self.at(1)]

    @property
    def decades(self) -> float | None:
        """Count the powers of ten that it spans, if its scale is logarithmic."""
        if self.scale not in UNBEND or self.low is None or self.high is None:
            return None
        return abs(UNBEND[self.scale](self.high) - UNBEND[self.scale](self.low)) / math.log(10)


def _expand_pair(value: Any) -> Any:
    is_pair = isinstance(value, list) and len(value) == 2
    return {"low": value[0], "high": value[1]} if is_pair else value


Pair = Annotated[list[float], Field(min_length=2, max_length=2)]
GivenRange = Annotated[Range, BeforeValidator(_expand_pair, json_schema_input_type=Range | Pair)]


def rate_first(paths: Iterable[str]) -> list[str]:
    return sorted(paths, key=lambda path: (path != "lr", path))
