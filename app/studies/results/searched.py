"""Sums up a tuned entry's searches: the setting to use, and how much the tuning matters."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from functools import cache, cached_property, partial
from typing import Any, NamedTuple

import numpy as np
import sqlalchemy as sa

from app.database import tables
from app.database.engine import Row
from app.jobs import job_rows
from app.ranking.statistics import Sample
from app.ranking.summary import Problem
from app.studies import study_rows
from app.studies.rounds import Outcome
from app.studies.searches import Search, by_search, is_lost
from optbench.schema.measures import Metric
from optbench.schema.ranges import Range, rate_first
from optbench.schema.study_results import BudgetPoint, SensitivityPoint, TuningCurves

MAX_SLICES = 12
MAX_BUDGETS = 16
MAX_CANDIDATES = 100
Values = Mapping[str, Any]


class Tried(NamedTuple):
    search: int
    number: int  # its place in its search
    values: Values
    score: float  # one that diverged gets the worst of the others' and an untrained model's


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
    # Make the kernel wide enough to hold about one trial of each search.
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
    """Give the expected best score after n trials, over the searches that have all their trials.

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
    return {s: sorted(own, reverse=metric.sign > 0) for s, own in scores.items()}


def _band(by_search: Mapping[int, float], metric: Metric) -> dict[str, Any]:
    band = Sample(by_search).interval().clipped(metric.low, metric.high or np.inf)
    return dict(band, searches=len(by_search))


class Searched:
    """Sums up one entry's `searches`, which must exclude any that ran on other code or data."""

    def __init__(self, searches: Sequence[Search], problem: Problem) -> None:
        self._searches, self._problem = searches, problem
        plan, self._entry = searches[0].plan, searches[0].entry
        self._rungs = plan.rungs(self._entry)
        self._metric = plan.problems[self._entry.problem].tuned_for
        self._spread = plan.spread
        self._won = [seeds[0] for search in searches if (seeds := search.at(None))]

    @property
    def winners(self) -> list[dict[str, Any]]:
        """List the winning values for each seed whose search has ended."""
        return [job.searched for search in self._searches for job in search.at(None)]

    @cached_property
    def chosen(self) -> dict[str, Any]:
        scores = self._scores(self._won)
        winners = [Won(job.searched, scores.get(job.id)) for job in self._won]
        is_halved = len(self._rungs) > 1
        tried = self._trials(len(self._rungs) - 1) if is_halved else self._first_trials
        return dict(recommend(winners, tried, self._entry.ranges, self._metric))

    @property
    def varied(self) -> list[str]:
        """List the settings of which the finished trials have tried several values."""
        paths = [path for path, _ in self._entry.start] or rate_first(self._entry.ranges)
        return [p for p in paths if len({repr(each.values[p]) for each in self._first_trials}) > 1]

    def curves(self) -> TuningCurves:
        tried, ranges = self._first_trials, self._entry.ranges
        return TuningCurves(
            epochs=self._rungs[0].epochs,
            sensitivity={n: sensitivity(tried, n, ranges, self._metric) for n in ranges},
            budget=budget_curve(tried, self._spread, self._metric),
        )

    @cached_property
    def edges(self) -> dict[str, str]:
        """Write a clause for each value whose best lay at one edge in most searches."""
        searches = [own for search in self._searches if (own := _outcomes(search))]
        return {
            path: f"its best {path} lies at the {side} edge of what was tried"
            + (f" in {count} of {len(searches)} searches" if len(searches) > 1 else "")
            for (path, side), count in self._searches[0].space.edges(searches).items()
        }

    @cached_property
    def _first_trials(self) -> list[Tried]:
        return self._trials(0)

    def _trials(self, rung: int) -> list[Tried]:
        rows = [job for search in self._searches for job in search.at(rung)]
        scores = self._scores(rows)
        return [Tried(j.search, j.trial, j.searched, scores[j.id]) for j in rows if j.id in scores]

    def _scores(self, rows: Sequence[Row]) -> dict[int, float]:
        """Map jobs to scores. One that diverged or failed scores as untrained, or as the worst."""
        metric = self._metric
        runs = {job_id: run for search in self._searches for job_id, run in search.runs.items()}
        found = {job.id: runs[job.id].score(metric.name) for job in rows if job.summary}
        scores = {job_id: score for job_id, score in found.items() if score is not None}
        lost = self._problem.lost_score(metric, scores.values())
        return {job.id: lost for job in rows if is_lost(job)} | scores


def _outcomes(search: Search) -> list[Outcome]:
    """List a search's trials with its winner first, unless none of them ever trained."""
    trials, winner = search.at(0), next((job.trial for job in search.at(None)), None)
    ranked = search.ranked(trials) if any(job.code for job in trials) else []
    return [outcome for job, outcome in sorted(ranked, key=lambda each: each[0].trial != winner)]


def searched_fields(
    connection: sa.Connection, job_ids: Sequence[int], problem: Problem
) -> dict[int, dict[str, Any]]:
    """Give the settings that a board shows for seeds that each had their own search."""
    plan_of, found = cache(partial(study_rows.plan_of, connection)), {}
    for job in map(partial(job_rows.get, connection), job_ids):
        plan, code = plan_of(job.study_id), job.environment["fingerprints"]
        entry = plan.entries[job.entry]
        rows = study_rows.jobs_of(connection, job.study_id, tables.jobs.c.entry == job.entry)
        searches = [each for each in by_search(plan, rows)[job.entry] if not each.outdated(code)]
        # Once the study has gone on with edited code, only this job's winner is known.
        chosen = (Searched(searches, problem).chosen if searches else {}) or job.searched
        tuned = {"tuning": "each-seed", "ranges": entry.ranges, "chosen": chosen}
        found[job.id] = dict(entry.spec_with(chosen)) | tuned
    return found
