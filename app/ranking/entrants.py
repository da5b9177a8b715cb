"""Keeps a board's entries with their scores in arrays, so that a new job rescores only one."""

import math
from collections import Counter
from collections.abc import Iterable
from decimal import ROUND_CEILING, Context

import numpy as np
from numpy.typing import NDArray

from app.ranking.scores import Conditions, Pool
from app.ranking.summary import Algorithm
from optbench.schema.measures import METRICS, Metric, RankBy

TARGET_MARGIN = 0.01
MAX_KEPT_SCORINGS = 8
# `mean` is NaN for an entry that has no such score, and `failed` is a share of its seeds.
SCORE = np.dtype(
    [("mean", float), ("failed", float), ("seeds", int), ("algorithm", int), ("key", int)]
)


def eased(score: float, metric: Metric) -> float:
    """Give a target that is 1% short of a score, rounded to be easier still."""
    if metric.higher_is_better:
        return math.floor(1000 * (1 - TARGET_MARGIN) * score) / 1000
    digits = Context(prec=3, rounding=ROUND_CEILING)
    return float(digits.create_decimal_from_float(score + TARGET_MARGIN * abs(score)))


class Entrants:
    def __init__(self, pools: Iterable[Pool] = ()) -> None:
        self.pools: list[Pool] = []
        self.algorithms: dict[Algorithm, int] = {}
        self._places: dict[str, int] = {}
        self._hardware: Counter[str] = Counter()
        # For each scoring, its array and the places whose pools have changed since.
        self._scorings: dict[tuple[RankBy, Conditions], tuple[NDArray[np.void], set[int]]] = {}
        for pool in pools:  # two of a study's entries may end on the same settings
            self._places[pool.runs[0].entry] = len(self.pools)
            self.put(pool)

    def find(self, entry: str) -> Pool | None:
        return self.pools[self._places[entry]] if entry in self._places else None

    def put(self, pool: Pool) -> None:
        """Add an entry, or replace its pool."""
        place = self._places.setdefault(pool.runs[0].entry, len(self.pools))
        for replaced in self.pools[place : place + 1]:
            self._hardware.subtract(replaced.hardware)
        self.pools[place : place + 1] = [pool]
        self._hardware.update(pool.hardware)
        self.algorithms.setdefault(pool.runs[0].algorithm, len(self.algorithms))
        for _, stale in self._scorings.values():
            stale.add(place)

    def hardware_by_use(self) -> list[str]:
        return sorted(+self._hardware, key=lambda name: (-self._hardware[name], name))

    def default_target(self) -> float | None:
        """Choose a target 1% short of the best entry's objective."""
        if not self.pools:
            return None
        metric = METRICS[self.pools[0].problem.objective]
        means = self.scores(self.pools[0].problem.objective, Conditions())["mean"]
        best = metric.sign * float(np.fmax.reduce(metric.sign * means, initial=np.nan))
        return None if math.isnan(best) else eased(best, metric)

    def scores(self, measure: RankBy, conditions: Conditions) -> NDArray[np.void]:
        """Return one `SCORE` for each pool, recomputing only those that have changed."""
        scoring = measure, conditions.for_metric(measure)
        known = self._scorings.pop(scoring, None)
        scores, stale = known or (np.empty(0, SCORE), set(range(len(self.pools))))
        if stale:
            scores = np.concatenate([scores, np.empty(len(self.pools) - len(scores), SCORE)])
            places = sorted(stale)
            scores[places] = [
                self._score(self.pools[place], measure, conditions) for place in places
            ]
        if len(self._scorings) >= MAX_KEPT_SCORINGS:
            del self._scorings[next(iter(self._scorings))]
        self._scorings[scoring] = scores, set()
        return scores

    def _score(self, pool: Pool, measure: RankBy, conditions: Conditions) -> tuple[float, ...]:
        run = pool.runs[0]
        # The key orders equal scores, whichever job ended first.
        names = self.algorithms[run.algorithm], int(run.entry[-12:], 16)
        has_direction = pool.problem.metric(measure).higher_is_better is not None
        if has_direction and (sample := pool.sample(measure, conditions)):
            return sample.mean, sample.failed_share, len(sample.values), *names
        return math.nan, 1, 0, *names
