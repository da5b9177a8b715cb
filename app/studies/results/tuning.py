"""What all of an entry's trials say together: the setting to use, and how much tuning matters."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from app.ranking.statistics import Sample
from optbench.schema.measures import Metric
from optbench.schema.ranges import Range
from optbench.schema.study_results import BudgetPoint, SensitivityPoint

MAX_SLICES = 12
MAX_BUDGETS = 16
MAX_CANDIDATES = 100
Values = Mapping[str, Any]


class Tried(NamedTuple):
    search: int
    number: int  # its place in its search
    values: Values
    score: float  # for one that diverged, no better than an untrained model's or any other's


class Won(NamedTuple):
    values: Values
    score: float | None  # on its fresh seed


def recommend(
    winners: Sequence[Won], trials: Sequence[Tried], ranges: Mapping[str, Range], metric: Metric
) -> Values:
    """Pick the setting to use, from the half of the winners that did best on their fresh seeds.

    It is the one near which the trials of all the searches came closest to their best. The best
    single run owes much to its seed, and often lies at the brink of diverging.
    """
    if scores := [metric.sign * each.score for each in winners if each.score is not None]:
        middle = np.median(scores)
        winners = [w for w in winners if w.score is not None and metric.sign * w.score >= middle]
    candidates = [each.values for each in winners[:MAX_CANDIDATES]]
    if len(candidates) < 2 or not trials:
        return candidates[0] if candidates else {}

    def positions(settings: Sequence[Values]) -> Any:
        return np.array(
            [[r.position(each[name]) for name, r in ranges.items()] for each in settings]
        )

    best = {search: scores[0] for search, scores in _best_first(trials, metric).items()}
    regrets = np.array([abs(best[trial.search] - trial.score) for trial in trials])
    regrets = regrets.argsort().argsort()  # as ranks, so that one explosion outweighs nothing
    offsets = positions(candidates)[:, None] - positions([trial.values for trial in trials])
    is_choice = np.array([bool(each.choices) for each in ranges.values()])
    distances = (np.where(is_choice, offsets != 0, offsets) ** 2).sum(2)
    # As wide as holds about one trial of each search.
    width = np.sort(distances)[:, min(len(best), len(trials) - 1)].mean() or 1e-12
    weights = np.exp(-(distances - distances.min(1, keepdims=True)) / width)
    return candidates[int(np.argmin(weights @ regrets / weights.sum(1)))]


def sensitivity(
    trials: Sequence[Tried], name: str, ranges: Mapping[str, Range], metric: Metric
) -> list[SensitivityPoint]:
    """Give the best score that each search found near some of the values that were tried."""
    searched, searches = ranges[name], _best_first(trials, metric)
    budget = max(map(len, searches.values()), default=0)
    slices = max(1, min(MAX_SLICES, budget if len(ranges) == 1 else budget // 2))
    if len(searches) == len(ranges) == 1:
        slices = MAX_CANDIDATES  # there is nothing to average, so each trial stands alone
    slices = len(searched.choices or ()) or min(searched.count or slices, max(slices, MAX_SLICES))
    inside: dict[int, dict[int, Tried]] = defaultdict(dict)
    for trial in sorted(trials, key=lambda trial: metric.sign * trial.score):
        place = searched.position(trial.values[name])
        inside[math.floor(slices * place) - (place == 1)][trial.search] = trial
    points = []
    for _, best in sorted(inside.items()):
        values = sorted((trial.values[name] for trial in best.values()), key=searched.position)
        band = _band({search: trial.score for search, trial in best.items()}, metric)
        points.append(SensitivityPoint(value=values[len(values) // 2], **band))
    return points


def budget_curve(trials: Sequence[Tried], spread: int, metric: Metric) -> list[BudgetPoint]:
    """Give the best score after n trials, over the whole searches.

    The first round of `spread` trials has no order, so n of those are drawn at random.
    """
    searches = defaultdict(list)
    for trial in sorted(trials, key=lambda trial: trial.number):
        searches[trial.search].append(metric.sign * trial.score)
    most = max(map(len, searches.values()), default=0)
    whole = [search for search, scores in searches.items() if len(scores) == most]
    scores, spread = np.array([searches[search] for search in whole]), min(spread, most)
    budgets = (
        np.geomspace(1, most, MAX_BUDGETS).round() if most > MAX_BUDGETS else range(1, most + 1)
    )
    points, better = [], np.arange(spread)
    for budget in dict.fromkeys(map(int, budgets)):
        expected = scores[:, :budget].max(1)
        if budget < spread:
            # The chance that the draw holds none of the trials down to each one.
            missed = np.cumprod(np.maximum(0, spread - budget - better) / (spread - better))
            expected = np.sort(-scores[:, :spread]) @ np.diff(missed, prepend=1)
        band = _band(dict(zip(whole, (metric.sign * expected).tolist(), strict=True)), metric)
        points.append(BudgetPoint(trials=budget, **band))
    return points


def _best_first(trials: Sequence[Tried], metric: Metric) -> dict[int, list[float]]:
    scores = defaultdict(list)
    for trial in trials:
        scores[trial.search].append(trial.score)
    return {s: sorted(own, reverse=metric.higher_is_better) for s, own in scores.items()}


def _band(by_search: Mapping[int, float], metric: Metric) -> dict[str, Any]:
    return dict(Sample(by_search).interval().clipped(metric.low, metric.high or np.inf))
