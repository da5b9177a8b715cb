"""Orders a board's entries, and gives one rank to those that cannot be told apart."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain, islice

import numpy as np

from app.ranking.comparisons import ALPHA, Comparisons, Matrix
from app.ranking.entrants import Entrants
from app.ranking.scores import Conditions, Pool
from app.ranking.statistics import Sample
from optbench.schema.measures import METRICS, ON_TEST, RankBy, why_not_ranking

BLOCK = 200  # entries are compared this many at a time, which a study never exceeds
TIE_WITNESSES = 16  # this many of a tie's best entries are also compared with the next block


@dataclass(frozen=True, slots=True)
class Standing:
    pool: Pool
    rank: int | None
    provisional: bool
    unranked: str | None = None  # why it has no rank


class Ranking:
    """Orders the entries by one metric. `tested` has the positions of those with several seeds."""

    def __init__(
        self, entrants: Entrants, rank_by: RankBy, conditions: Conditions, alpha: float = ALPHA
    ) -> None:
        self.entrants, self.rank_by, self.conditions = entrants, rank_by, conditions
        self.alpha = alpha
        scores = entrants.scores(rank_by, conditions)
        # Sort by failures first. Their penalty is in the mean, but a sound entry can score worse
        # than it: in time, since a short run makes the penalty cheap, and in loss, by exploding.
        is_cost = METRICS[rank_by].unit in ("seconds", "steps")
        failed = scores["failed"] * (is_cost | (scores["failed"] > 0.5))
        metric = entrants.pools[0].problem.metric(rank_by) if entrants.pools else METRICS[rank_by]
        cost = -scores["mean"] if metric.higher_is_better else scores["mean"]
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
            if position < self._scored and (sample := pool.sample(self.rank_by, self.conditions)):
                standings.append(Standing(pool, ranks[position], len(sample.values) < 2))
            else:
                standings.append(Standing(pool, None, len(pool.by_seed) < 2, self._reason(pool)))
        return standings

    def apart(self, positions: list[int]) -> Matrix:
        """Tell which pairs of the `tested` entries at these positions differ."""
        pools = [self.entrants.pools[place] for place in self._order[positions]]

        def samples(name: RankBy) -> list[Sample]:
            return [sample for pool in pools if (sample := pool.sample(name, self.conditions))]

        needs_target = METRICS[self.rank_by].needs_target
        scores = samples(pools[0].problem.objective) if needs_target else None
        return told_apart(samples(self.rank_by), len(self.tested) - len(pools), scores, self.alpha)

    def _reason(self, pool: Pool) -> str:
        """Say why an entry has no rank."""
        objective = pool.problem.objective
        if lacking := why_not_ranking(self.rank_by, objective, pool.problem.own_metrics):
            return lacking
        if self.rank_by not in METRICS:
            return f"its {METRICS[self.rank_by].label} is not a number"
        if METRICS[self.rank_by].needs_validation and not pool.problem.validation_size:
            return f"no validation data, and {METRICS[ON_TEST[objective]].label} never ranks"
        if pool.hardware:
            return "timed only on other hardware, or with steps launched another way"
        return "its runs were emulated, or disturbed by the machine"


# An entry that fails this much more often is worse, although its scores are then too wild to test.
DECISIVE_SHARE, DECISIVE_FAILURES = 0.8, 3


def told_apart(
    samples: Sequence[Sample],
    others: int = 0,
    scores: Sequence[Sample] | None = None,
    alpha: float = ALPHA,
) -> Matrix:
    """Tell which pairs differ. If `samples` are costs to a target, `scores` are its objective's."""
    shares = np.array([sample.failed_share for sample in samples])
    often = np.array([sample.failures >= DECISIVE_FAILURES for sample in samples])
    fails_more = (np.subtract.outer(shares, shares) >= DECISIVE_SHARE) & often[:, None]
    apart: Matrix = Comparisons(samples, others, alpha).differ | fails_more | fails_more.T
    # Two that always failed would differ only in their penalties.
    apart &= np.minimum.outer(shares, shares) < 1
    if scores and shares.max() > 0.5:
        # Equal entries can fall on either side of a target by luck, and all misses cost the same.
        # So an entry that mostly missed must differ in the objective too.
        apart &= Comparisons(scores, others, alpha).differ | (
            np.maximum.outer(shares, shares) <= 0.5
        )
    return apart


def shared_ranks(
    count: int, hopeful: int, tested: Sequence[int], apart: Callable[[list[int]], Matrix]
) -> Iterator[int]:
    """Yield the ranks of `count` positions, with ties sharing one as in a race: 1, 1, 3.

    The `tested` positions have two seeds or more. Those after the first `hopeful` failed on every
    seed, and share one rank.
    """
    done, last_rank, hopeless = 0, 0, 0
    for position, rank in chain(_tested_ranks(tested, apart), [(count, 0)]):
        # One-seed entries between two tied ones take the same rank.
        between = [rank if rank == last_rank > 0 else own + 1 for own in range(done, position)]
        for place, own_rank in zip(range(done, count), [*between, rank], strict=False):
            hopeless = own_rank if place == hopeful else hopeless
            yield hopeless or own_rank
        done, last_rank = position + 1, rank


def _tested_ranks(
    tested: Sequence[int], apart: Callable[[list[int]], Matrix]
) -> Iterator[tuple[int, int]]:
    """Yield each tested position with its rank. A tie ends at one that differs from any member."""
    tie: list[int] = []
    for start in range(0, len(tested), BLOCK):
        tie = tie[:TIE_WITNESSES]
        block = [*tie, *tested[start : start + BLOCK]]
        differ, members = apart(block), list(range(len(tie)))
        for index in range(len(tie), len(block)):
            members = [index] if differ[index, members].any() else [*members, index]
            yield block[index], block[members[0]] + 1
        tie = [block[index] for index in members]
