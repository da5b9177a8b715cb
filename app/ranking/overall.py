"""Scores entries across problems: over those of a suite, and over boards as AlgoPerf does."""

from collections.abc import Mapping, Sequence
from itertools import combinations_with_replacement
from statistics import fmean
from typing import TypeAlias

import numpy as np

from app.ranking.entrants import Entrants
from app.ranking.scores import Conditions
from app.ranking.statistics import Sample
from app.ranking.summary import Algorithm
from optbench.schema.measures import RankBy

MAX_BOARDS = 100

# Each entry's gains on one problem, or None where no run survived, which scores nothing.
Gains: TypeAlias = Mapping[str, Sample | None]


def overall_scores(problems: Sequence[Gains]) -> dict[str, Sample]:
    """Average each seed's gains over `problems`, as shares of the best entry's mean gain on each.

    Unlike ranks, such scores vary smoothly, so that a few seeds can be tested. An entry is scored
    on the seeds that it has on all the problems.
    """
    seeds = {}
    for name in problems[0] if problems else ():
        had = [set(sample.values) for gains in problems if (sample := gains[name])]
        if had and (shared := set.intersection(*had)):
            seeds[name] = sorted(shared)
    scores = {name: dict.fromkeys(own, 0.0) for name, own in seeds.items()}
    resolutions = dict.fromkeys(seeds, 0.0)
    for gains in problems:
        samples = {name: sample for name in seeds if (sample := gains[name])}
        means = (fmean(s.values[seed] for seed in seeds[name]) for name, s in samples.items())
        whole = len(problems) * (max(means, default=0) or 1)
        for name, sample in samples.items():
            resolutions[name] += sample.resolution / whole
            for seed in seeds[name]:
                scores[name][seed] += sample.values[seed] / whole
    return {name: Sample(scores[name], resolutions[name]) for name in seeds}


Costs: TypeAlias = dict[Algorithm, float]


def best_costs(entrants: Entrants, measure: RankBy, conditions: Conditions) -> Costs:
    """Return each algorithm's least cost to the target on one board, or infinity for a miss."""
    scores = entrants.scores(measure, conditions)
    scores = scores[scores["seeds"] > 0]
    costs = np.full(len(entrants.algorithms), np.nan)
    # As in AlgoPerf, the median seed decides whether the target was reached.
    np.fmin.at(costs, scores["algorithm"], np.where(scores["failed"] < 0.5, scores["mean"], np.inf))
    return {a: float(cost) for a, cost in zip(entrants.algorithms, costs, strict=True) if cost > 0}


def profile(boards: Mapping[str, Costs]) -> tuple[list[tuple[Algorithm, float]], list[str]]:
    """Return AlgoPerf's performance-profile scores, best first, and the boards that they cover.

    Every scored algorithm must have entered every one of those boards. Of all such choices the one
    with the most comparisons is taken, so that entering more boards earns nothing by itself.
    """
    boards = dict(list(boards.items())[:MAX_BOARDS])
    fields = list(dict.fromkeys(frozenset(costs) for costs in boards.values()))
    choices = {
        field: [key for key, costs in boards.items() if _is_contest(field, costs)]
        for field in dict.fromkeys(a & b for a, b in combinations_with_replacement(fields, 2))
        if len(field) > 1
    }
    field, keys = max(
        choices.items(),
        key=lambda choice: ((len(choice[0]) - 1) * len(choice[1]), len(choice[1])),
        default=(frozenset(), []),
    )
    best = {key: min(boards[key][algorithm] for algorithm in field) for key in keys}
    scores = [
        (algorithm, fmean(max(0, (4 - boards[key][algorithm] / best[key]) / 3) for key in keys))
        for algorithm in field
        if keys
    ]
    return sorted(scores, key=lambda row: (-row[1], str(row[0]))), keys


def _is_contest(field: frozenset[Algorithm], costs: Costs) -> bool:
    """Tell whether all these algorithms entered a board, and at least one reached its target."""
    return field <= costs.keys() and any(costs[algorithm] < np.inf for algorithm in field)
