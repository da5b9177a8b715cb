"""Student intervals and tests over seeds."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from statistics import fmean

from pydantic import BaseModel

ALPHA = 0.05
# Equal entries must be told apart at most 5% of the time, also when scores are not quite normal.
COMPARISON_ALPHA = 0.04


class Interval(BaseModel):
    """A mean with its 95% interval, which takes two seeds."""

    mean: float | None = None
    low: float | None = None
    high: float | None = None

    def excludes_zero(self) -> bool:
        return self.low is not None and self.high is not None and not self.low <= 0 <= self.high

    def clipped(self, floor: float, ceiling: float) -> "Interval":
        if self.low is None or self.high is None or (self.mean or 0) < floor:
            return self  # a plug-in's loss may be negative
        return Interval(mean=self.mean, low=max(self.low, floor), high=min(self.high, ceiling))


@dataclass(slots=True)
class Sample:
    """One measure of one entry, by seed."""

    values: Mapping[int, float]
    # The measure's smallest step. Seeds that round to one value do not prove zero variance.
    resolution: float = 0.0
    failures: int = 0  # seeds whose value is a penalty
    mean: float = field(init=False)

    def __post_init__(self) -> None:
        self.mean = fmean(self.values.values())

    def squared_error(self) -> float:
        return _squared_error(list(self.values.values()), self.resolution)

    def interval(self) -> Interval:
        if len(self.values) < 2:
            return Interval(mean=self.mean)
        return _interval(self.mean, self.squared_error(), len(self.values) - 1, ALPHA)


def difference(first: Sample, second: Sample, comparisons: int) -> Interval:
    """`first` − `second`, in an interval that holds for all `comparisons` at once (Bonferroni).

    Seeds are paired. Samples that share too few are compared by Welch's method.
    """
    sizes = len(first.values), len(second.values)
    if min(sizes) < 2:
        return Interval(mean=first.mean - second.mean)
    alpha = COMPARISON_ALPHA / max(comparisons, 1)
    gaps = [v - second.values[seed] for seed, v in first.values.items() if seed in second.values]
    if len(gaps) >= max(2, min(sizes) / 2):
        error = _squared_error(gaps, math.hypot(first.resolution, second.resolution))
        return _interval(fmean(gaps), error, len(gaps) - 1, alpha)
    errors = first.squared_error(), second.squared_error()
    total = sum(errors)
    share = errors[0] / total if total else 0.5
    freedom = 1 / (share**2 / (sizes[0] - 1) + (1 - share) ** 2 / (sizes[1] - 1))
    return _interval(first.mean - second.mean, total, max(1, int(freedom)), alpha)


def _squared_error(values: Sequence[float], resolution: float) -> float:
    mean = fmean(values)
    variance = math.fsum((value - mean) ** 2 for value in values) / (len(values) - 1)
    return max(variance, resolution**2 / 12) / len(values)


def _interval(mean: float, squared_error: float, freedom: int, alpha: float) -> Interval:
    margin = _critical_t(freedom, alpha) * math.sqrt(squared_error)
    return Interval(mean=mean, low=mean - margin, high=mean + margin)


@lru_cache(maxsize=4096)
def _critical_t(freedom: int, alpha: float) -> float:
    from scipy.special import stdtrit  # kept out of the service's start-up

    return -float(stdtrit(freedom, alpha / 2))
