"""Orders a board's entries, and gives one rank to those that cannot be told apart."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from itertools import chain

from app.analysis.scores import TIMED, TO_TARGET, Pool, RankBy, Terms
from app.analysis.statistics import Sample, difference
from app.analysis.summary import Algorithm

DEFAULT_TARGET_SHARE = 0.99  # of the best entry's validation accuracy
# An entry is tested against this many of the best members of a tie, which bounds the work.
TIE_WITNESSES = 16


@dataclass(frozen=True, slots=True)
class Standing:
    pool: Pool
    rank: int | None
    provisional: bool
    unranked: str | None = None  # the reason


def hardware_by_use(pools: Iterable[Pool]) -> list[str]:
    uses = Counter(chain.from_iterable(pool.hardware for pool in pools))
    return sorted(uses, key=lambda name: (-uses[name], name))


def default_target(pools: Iterable[Pool]) -> float | None:
    no_terms = Terms()
    means = [sample.mean for pool in pools if (sample := pool.sample("val_accuracy", no_terms))]
    return math.floor(1000 * DEFAULT_TARGET_SHARE * max(means)) / 1000 if means else None


class Ranking:
    def __init__(self, pools: Collection[Pool], rank_by: RankBy, terms: Terms) -> None:
        self.rank_by, self.terms = rank_by, terms
        self._sign = -1 if rank_by == "val_accuracy" else 1
        scored = [(pool, pool.sample(rank_by, terms)) for pool in pools]
        self._unranked = [pool for pool, sample in scored if not sample]
        self._ranked = sorted(((p, s) for p, s in scored if s), key=self._order)
        self.comparisons = math.comb(sum(len(s.values) > 1 for _, s in self._ranked), 2)

    def standings(self, start: int = 0, stop: int | None = None) -> list[Standing]:
        ranks = self._ranks(len(self._ranked) if stop is None else stop)
        ranked = [
            Standing(pool, rank, provisional=len(sample.values) < 2)
            for (pool, sample), rank in zip(self._ranked[start:stop], ranks[start:], strict=False)
        ]
        skipped = len(self._ranked)
        rest = slice(max(start - skipped, 0), None if stop is None else max(stop - skipped, 0))
        return ranked + [
            Standing(pool, None, len(pool.by_seed) < 2, self._reason(pool))
            for pool in self._unranked[rest]
        ]

    def _order(self, scored: tuple[Pool, Sample]) -> tuple[float, float, str]:
        pool, sample = scored
        failed = sample.failures / len(sample.values)
        # A failure's penalty is in the mean, but a short run can make a penalty in time look cheap.
        is_cost = self.rank_by in TIMED or self.rank_by in TO_TARGET
        return failed if is_cost else failed // 1, self._sign * sample.mean, pool.runs[0].entry

    def _ranks(self, stop: int) -> list[int]:
        """Ranks as in a race (1, 1, 3), for at least the first `stop` entries."""
        ranks: list[int] = []
        tie: list[Sample] = []
        tie_start = tie_end = 0
        for position, (_, sample) in enumerate(self._ranked):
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
        if self.rank_by != "seconds_per_epoch" and not pool.problem.validation_size:
            return "no validation data, and test accuracy never ranks"
        if pool.hardware:
            return "timed only on other hardware"
        return "its runs were emulated, or disturbed by the machine"


def profile_scores(pools: Iterable[Pool], measure: RankBy, terms: Terms) -> dict[Algorithm, float]:
    """AlgoPerf's score on one board, max(0, (4 − r)/3), for each algorithm's best entry.

    Empty when nothing reached the target, as the board then says nothing.
    """
    costs: dict[Algorithm, float] = {}
    for pool in pools:
        if sample := pool.sample(measure, terms):
            # As in AlgoPerf, the median seed decides whether the target was reached.
            cost = sample.mean if 2 * sample.failures < len(sample.values) else math.inf
            algorithm = pool.runs[0].algorithm
            costs[algorithm] = min(cost, costs.get(algorithm, math.inf))
    best = min(costs.values(), default=math.inf)
    if not 0 < best < math.inf:
        return {}
    return {algorithm: max(0.0, (4 - cost / best) / 3) for algorithm, cost in costs.items()}


def mean_profile(boards: Sequence[dict[Algorithm, float]]) -> list[tuple[Algorithm, float, int]]:
    """Algorithm, score and boards entered, best first. A board not entered scores 0."""
    scores = defaultdict(list)
    for board in boards:
        for algorithm, score in board.items():
            scores[algorithm].append(score)
    counted = sum(map(bool, boards))
    rows = [(algorithm, sum(each) / counted, len(each)) for algorithm, each in scores.items()]
    return sorted(rows, key=lambda row: (-row[1], str(row[0])))
