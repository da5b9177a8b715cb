"""Estimates how many times fewer steps an entry needs than a baseline, for the same result.

For each candidate ratio, both are read off their curves at steps in that ratio, as late as both
allow, and compared seed by seed. The interval lies between the ratios that this test rejects, as
in Fieller's method. No curve is extended: a ratio beyond the runs becomes a bound.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from app.ranking.statistics import Sample, critical_t
from optbench.schema.measures import Interval

CANDIDATES = 400
FEW_POINTS = 5
HIDDEN_BEND, UNSEEN_BEND = 0.6, 2.5  # among three points or more, and between only two
Array: TypeAlias = NDArray[Any]


class Progression(NamedTuple):
    """Holds each seed's cost after rising numbers of steps. A lower cost is a better result."""

    steps: Sequence[float]
    costs: Mapping[int, Sequence[float]]


class _Curve:
    """Interpolates a progression in the logarithm of the steps, up to its best mean."""

    def __init__(self, progression: Progression, seeds: Sequence[int]) -> None:
        costs = np.array([progression.costs[seed] for seed in seeds], dtype=float)
        end = int(costs.mean(0).argmin()) + 1  # steps that gain nothing were not needed
        self.x, self._costs = np.log(progression.steps[:end]), costs[:, :end]

    def at(self, x: Array) -> tuple[Array, Array]:
        """Give each seed's costs at `x`, and how far off the interpolation may be.

        That is the distance between a straight line and a curved one.
        """
        from scipy.interpolate import PchipInterpolator  # kept out of the service's start-up

        straight = np.array([np.interp(x, self.x, own) for own in self._costs])
        means = self._costs.mean(0)
        # A few points can hide a bend, so allow for some of that of a line straight in the steps.
        hidden = abs(np.interp(np.exp(x), np.exp(self.x), means) - straight.mean(0))
        if len(self.x) < 3:
            return straight, UNSEEN_BEND * hidden
        bend = PchipInterpolator(self.x, means)(x) - straight.mean(0)
        return straight + bend, np.maximum(abs(bend), HIDDEN_BEND * hidden)


def speedup(
    baseline: Progression, entry: Progression, alpha: float, resolution: float = 0
) -> Interval:
    """Give the baseline's steps over the entry's. What lies beyond the runs is None."""
    if not (seeds := sorted(baseline.costs.keys() & entry.costs.keys())):
        return Interval()
    theirs, ours = _Curve(baseline, seeds), _Curve(entry, seeds)
    ends = theirs.x[-1] - ours.x[-1]
    ratios = np.linspace(theirs.x[0] - ours.x[-1], theirs.x[-1] - ours.x[0], CANDIDATES)
    ratios = np.unique([*ratios, ends])
    their_costs, their_doubt = theirs.at(np.minimum(theirs.x[-1], ours.x[-1] + ratios))
    our_costs, our_doubt = ours.at(np.minimum(ours.x[-1], theirs.x[-1] - ratios))
    leads = their_costs - our_costs  # positive where the true ratio is higher
    lead, margin = leads.mean(0), their_doubt + our_doubt
    if len(seeds) > 1:
        variance = np.maximum(leads.var(0, ddof=1), resolution**2 / 6)
        margin += critical_t(len(seeds) - 1, alpha) * np.sqrt(variance / len(seeds))

    least, most = lead - margin, lead + margin
    if len(baseline.steps) > FEW_POINTS:  # each is another chance to reject the truth by luck
        least, most = np.minimum.accumulate(least), np.maximum.accumulate(most[::-1])[::-1]
    low, high = _last_above(ratios, least), _first_below(ratios, most)
    if not lead[0] >= 0 >= lead[-1]:
        return Interval(low=low, high=high) if lead[0] * lead[-1] > 0 else Interval()
    # Where the curves cross several times, each side counts from when it first reached the result.
    is_ahead = lead[ratios == ends][0] > 0
    mean = (_last_above if is_ahead else _first_below)(ratios, lead)
    if len(seeds) < 2 or not mean:
        return Interval(mean=mean)
    return Interval(mean=mean, low=low and min(low, mean), high=high and max(high, mean))


def _first_below(logarithms: Array, values: Array) -> float | None:
    """Find the first ratio at which `values` falls to zero, if any."""
    if not (found := np.flatnonzero(values <= 0)).size:
        return None
    pair = [found[0], max(0, found[0] - 1)]
    return math.exp(np.interp(0, values[pair], logarithms[pair]))


def _last_above(logarithms: Array, values: Array) -> float | None:
    inverse = _first_below(-logarithms[::-1], -values[::-1])
    return inverse and 1 / inverse


def in_seconds(steps: Interval, theirs: Sample, ours: Sample, alpha: float) -> Interval:
    """Turn a speed-up in steps into one in time, given each side's seconds for a step."""
    pace = theirs.mean / ours.mean
    spreads = (sample.interval(alpha).high for sample in (theirs, ours))
    doubts = [high / s.mean - 1 for high, s in zip(spreads, (theirs, ours), strict=True) if high]
    if len(doubts) < 2 and steps.mean:  # one timed seed says nothing of how times vary
        return Interval(mean=pace * steps.mean)

    def end(bound: float | None, side: int) -> float | None:
        if bound is None:
            return None
        centre = steps.mean or bound
        return pace * centre * math.exp(side * math.hypot(math.log(bound / centre), *doubts))

    return Interval(
        mean=steps.mean and pace * steps.mean, low=end(steps.low, -1), high=end(steps.high, 1)
    )
