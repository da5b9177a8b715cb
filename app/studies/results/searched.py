"""What a tuned entry's searches found."""

from collections.abc import Sequence
from functools import cache, cached_property, partial
from typing import Any

import sqlalchemy as sa

from app.database import tables
from app.database.engine import Row
from app.jobs import job_rows
from app.ranking.summary import SUMMARY, Problem
from app.studies import study_rows
from app.studies.results import tuning
from app.studies.results.tuning import Tried, Won
from app.studies.rounds import Outcome
from app.studies.searches import Search, by_search, is_lost
from optbench.schema.measures import METRICS
from optbench.schema.study_results import TuningCurves


class Searched:
    """`searches` are one entry's, less any that ran on other code or data."""

    def __init__(self, searches: Sequence[Search], problem: Problem) -> None:
        self._searches, self._problem = searches, problem
        plan, self._entry = searches[0].plan, searches[0].entry
        self._rungs = plan.rungs(self._entry)
        self._metric = METRICS[plan.problems[self._entry.problem].objective]
        self._spread = plan.spread
        self._won = [seeds[0] for search in searches if (seeds := search.at(None))]

    @property
    def winners(self) -> list[dict[str, Any]]:
        """One for each seed whose search has ended."""
        return [job.searched for search in self._searches for job in search.at(None)]

    @cached_property
    def chosen(self) -> dict[str, Any]:
        scores = self._scores(self._won)
        winners = [Won(job.searched, scores.get(job.id)) for job in self._won]
        is_halved = len(self._rungs) > 1
        tried = self._trials(len(self._rungs) - 1) if is_halved else self._first_trials
        return dict(tuning.recommend(winners, tried, self._entry.ranges, self._metric))

    def curves(self) -> TuningCurves:
        tried, ranges = self._first_trials, self._entry.ranges
        return TuningCurves(
            epochs=self._rungs[0].epochs,
            sensitivity={n: tuning.sensitivity(tried, n, ranges, self._metric) for n in ranges},
            budget=tuning.budget_curve(tried, self._spread, self._metric),
        )

    @cached_property
    def edges(self) -> dict[str, str]:
        """For each value that most searches left at one edge, a clause that says so."""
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
        """By job. One without a score counts as untrained, or as the worst of the others."""
        metric, ran = self._metric, [job for job in rows if job.summary]
        found = {job.id: getattr(SUMMARY.validate_json(job.summary), metric.name) for job in ran}
        scores = {job_id: score for job_id, score in found.items() if score is not None}
        lost = self._problem.untrained_score(metric)
        if metric.unit == "loss":
            lost = max([lost, *scores.values()])
        return {job.id: lost for job in rows if is_lost(job)} | scores


def _outcomes(search: Search) -> list[Outcome]:
    """List a search's trials with its winner first, unless none of them ever trained."""
    trials, winner = search.at(0), next((job.trial for job in search.at(None)), None)
    ranked = search.ranked(trials) if any(job.code for job in trials) else []
    return [outcome for job, outcome in sorted(ranked, key=lambda each: each[0].trial != winner)]


def searched_fields(
    connection: sa.Connection, job_ids: Sequence[int], problem: Problem
) -> dict[int, dict[str, Any]]:
    """For seeds that each had a search, the settings of their entries on a board."""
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
