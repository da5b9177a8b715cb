"""AlgoPerf's performance-profile score, which compares algorithms across boards."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from app.analysis.ranking.entrants import Entrants
from app.analysis.ranking.scores import Conditions
from app.analysis.summary import Algorithm
from app.spec.metrics import RankBy


def profile_scores(
    entrants: Entrants, measure: RankBy, conditions: Conditions
) -> dict[Algorithm, float]:
    """The score on one board, max(0, (4 − r)/3), for each algorithm's best entry.

    Empty when nothing reached the target, as the board then says nothing.
    """
    scores = entrants.scores(measure, conditions)
    scores = scores[scores["seeds"] > 0]
    costs = np.full(len(entrants.algorithms), np.nan)
    # As in AlgoPerf, the median seed decides whether the target was reached.
    np.fmin.at(costs, scores["algorithm"], np.where(scores["failed"] < 0.5, scores["mean"], np.inf))
    best = np.fmin.reduce(costs, initial=np.inf)
    if not 0 < best < np.inf:
        return {}
    return {
        algorithm: max(0.0, float(4 - cost / best) / 3)
        for algorithm, cost in zip(entrants.algorithms, costs, strict=True)
        if not np.isnan(cost)
    }


def mean_profile(boards: Sequence[dict[Algorithm, float]]) -> list[tuple[Algorithm, float, int]]:
    """Algorithm, score and boards entered, best first. A board not entered scores 0."""
    scores = defaultdict(list)
    for board in boards:
        for algorithm, score in board.items():
            scores[algorithm].append(score)
    counted = sum(map(bool, boards))
    rows = [(algorithm, sum(each) / counted, len(each)) for algorithm, each in scores.items()]
    return sorted(rows, key=lambda row: (-row[1], str(row[0])))
