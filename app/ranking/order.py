"""Orders a board's entries, and gives one rank to those that cannot be told apart."""

from dataclasses import dataclass
from itertools import islice

import numpy as np

from app.ranking.comparisons import ALPHA, Matrix
from app.ranking.entrants import Entrants
from app.ranking.scores import Conditions, Pool
from app.ranking.statistics import Sample
from app.ranking.ties import shared_ranks, told_apart
from optbench.schema.measures import METRICS, ON_TEST, RankBy, why_unavailable


@dataclass(frozen=True, slots=True)
class Standing:
    pool: Pool
    rank: int | None
    provisional: bool
    unranked: str | None = None  # the reason


class Ranking:
    def __init__(
        self, entrants: Entrants, rank_by: RankBy, conditions: Conditions, alpha: float = ALPHA
    ) -> None:
        self.entrants, self.rank_by, self.conditions = entrants, rank_by, conditions
        self.alpha = alpha
        scores = entrants.scores(rank_by, conditions)
        # A failure's penalty is in the mean, but others can do worse than the penalty: in time
        # because a short run makes it cheap, and in loss by exploding.
        is_cost = METRICS[rank_by].unit in ("seconds", "steps")
        failed = scores["failed"] * (is_cost | (scores["failed"] > 0.5))
        cost = -METRICS[rank_by].sign * scores["mean"]
        self._order = np.lexsort((scores["key"], cost, failed))  # NaN, which is unranked, goes last
        self._scored = int(np.count_nonzero(scores["seeds"]))
        self._hopeful = int(np.count_nonzero(failed < 1))
        self.tested: list[int] = np.flatnonzero(scores["seeds"][self._order] > 1).tolist()

    def standings(self, start: int = 0, stop: int | None = None) -> list[Standing]:
        ranks = list(
            islice(shared_ranks(self._scored, self._hopeful, self.tested, self.apart), stop)
        )
        standings = []
        for position, place in enumerate(self._order[start:stop], start):
            pool = self.entrants.pools[place]
            if sample := pool.sample(self.rank_by, self.conditions):
                standings.append(Standing(pool, ranks[position], len(sample.values) < 2))
            else:
                standings.append(Standing(pool, None, len(pool.by_seed) < 2, self._reason(pool)))
        return standings

    def apart(self, positions: list[int]) -> Matrix:
        """Which of these `tested` entries differ."""
        pools = [self.entrants.pools[place] for place in self._order[positions]]

        def samples(name: RankBy) -> list[Sample]:
            return [sample for pool in pools if (sample := pool.sample(name, self.conditions))]

        needs_target = METRICS[self.rank_by].needs_target
        scores = samples(pools[0].problem.objective) if needs_target else None
        return told_apart(samples(self.rank_by), len(self.tested) - len(pools), scores, self.alpha)

    def _reason(self, pool: Pool) -> str:
        objective = pool.problem.objective
        if lacking := why_unavailable(self.rank_by, objective):
            return lacking
        if METRICS[self.rank_by].needs_validation and not pool.problem.validation_size:
            return f"no validation data, and {METRICS[ON_TEST[objective]].label} never ranks"
        if pool.hardware:
            return "timed only on other hardware, or with steps launched another way"
        return "its runs were emulated, or disturbed by the machine"
