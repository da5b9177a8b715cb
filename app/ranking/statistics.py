"""Holds one measure's values over seeds, and computes their Student interval."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from statistics import fmean

from optbench.schema.measures import Interval

ALPHA = 0.05


@dataclass(slots=True)
class Sample:
    """Holds one measure of one entry, by seed."""

    values: Mapping[int, float]
    # The measure's smallest step. Seeds that round to one value do not prove zero variance.
    resolution: float = 0.0
    failures: int = 0  # seeds that diverged, exploded or missed the target
    mean: float = field(init=False)

    def __post_init__(self) -> None:
        self.mean = fmean(self.values.values())

    @property
    def failed_share(self) -> float:
        return self.failures / len(self.values)

    def interval(self, alpha: float = ALPHA) -> Interval:
        if (seeds := len(self.values)) < 2:
            return Interval(mean=self.mean)
        variance = math.fsum((x - self.mean) ** 2 for x in self.values.values()) / (seeds - 1)
        error = math.sqrt(max(variance, self.resolution**2 / 12) / seeds)
        margin = critical_t(seeds - 1, alpha) * error
        return Interval(mean=self.mean, low=self.mean - margin, high=self.mean + margin)


@lru_cache(maxsize=4096)
def critical_t(freedom: int, alpha: float) -> float:
    from scipy.special import stdtrit  # kept out of the service's start-up

    return -float(stdtrit(freedom, alpha / 2))
