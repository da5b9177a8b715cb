"""Orders a board's entries, and gives one rank to those that cannot be told apart."""

import math
from dataclasses import dataclass

import numpy as np

from app.analysis.ranking.entrants import Entrants
from app.analysis.ranking.scores import Conditions, Pool
from app.analysis.ranking.statistics import Sample, difference
from app.spec.metrics import METRICS, ON_TEST, RankBy, why_unavailable

# An entry is tested against this many of the best members of a tie, which bounds the work.
TIE_WITNESSES = 16


@dataclass(frozen=True, slots=True)
class Standing:
    pool: Pool
    rank: int | None
    provisional: bool
    unranked: str | None = None  # the reason


class Ranking:
    def __init__(self, entrants: Entrants, rank_by: RankBy, conditions: Conditions) -> None:
        self.entrants, self.rank_by, self.conditions = entrants, rank_by, conditions
        scores = entrants.scores(rank_by, conditions)
        # A failure's penalty is in the mean, but a short run can make a penalty in time look cheap.
        is_cost = METRICS[rank_by].unit in ("seconds", "steps")
        failed = scores["failed"] if is_cost else scores["failed"] // 1
        cost = -METRICS[rank_by].sign * scores["mean"]
        self._order = np.lexsort((scores["key"], cost, failed))  # NaN, which is unranked, goes last
        self.comparisons = math.comb(np.count_nonzero(scores["seeds"] > 1), 2)

    def standings(self, start: int = 0, stop: int | None = None) -> list[Standing]:
        ranks = self._ranks(len(self._order) if stop is None else stop)
        standings = []
        for position, place in enumerate(self._order[start:stop], start):
            pool = self.entrants.pools[place]
            if sample := pool.sample(self.rank_by, self.conditions):
                standings.append(Standing(pool, ranks[position], len(sample.values) < 2))
            else:
                standings.append(Standing(pool, None, len(pool.by_seed) < 2, self._reason(pool)))
        return standings

    def _ranks(self, stop: int) -> list[int]:
        """Ranks as in a race (1, 1, 3), for at least the first `stop` entries."""
        ranks: list[int] = []
        tie: list[Sample] = []
        tie_start = tie_end = 0
        for position, place in enumerate(self._order):
            if not (sample := self.entrants.pools[place].sample(self.rank_by, self.conditions)):
                break
            ranks.append(position + 1)
            if len(sample.values) < 2:
                continue
            if tie and not any(self._beats(member, sample) for member in tie[:TIE_WITNESSES]):
                # One-seed entries between two tied ones take the same rank.
                ranks[tie_end:] = [tie_start + 1] * (position + 1 - tie_end)
                tie.append(sample)
            else:
                tie, tie_start = [sample], position
            tie_end = position + 1
            if position >= stop:
                break
        return ranks

    def _beats(self, better: Sample, worse: Sample) -> bool:
        if better.failures == len(better.values):
            return False  # both failed throughout, so only penalties would be compared
        return difference(better, worse, self.comparisons).excludes_zero()

    def _reason(self, pool: Pool) -> str:
        objective = pool.problem.objective
        if lacking := why_unavailable(self.rank_by, objective):
            return lacking
        if METRICS[self.rank_by].needs_validation and not pool.problem.validation_size:
            return f"no validation data, and {METRICS[ON_TEST[objective]].label} never ranks"
        if pool.hardware:
            return "timed only on other hardware, or with steps launched another way"
        return "its runs were emulated, or disturbed by the machine"
