"""Studies."""

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Annotated, Any, Literal, NamedTuple

import sqlalchemy as sa
from pydantic import BaseModel, Field

from app.analysis.ranking.comparisons import alpha_of_look
from app.analysis.summary import Problem
from app.lifecycle.backend import Backend
from app.lifecycle.routing import Router
from app.lifecycle.searches import by_search, latest_runs, present_code
from app.naming import distinct_names
from app.queries import labels
from app.queries.common import Id, Paging, study_jobs
from app.queries.leaderboard import Scoring
from app.queries.study_entries import EntryJobs, Progress, add_up
from app.queries.study_tables import RankedProblem, StudyTable, SuiteTable, overall
from app.queries.time_left import seconds_left
from app.queries.verdict import Judge, too_few_seeds
from app.spec import JobSpec
from app.spec.epoch import Environment
from app.spec.fields import IgnoreCase, Text
from app.spec.identity import NOT_WORK
from app.spec.metrics import METRICS
from app.spec.plan import StudyPlan, Tuning
from app.store import jobs, studies, tables
from app.store.database import Now, Row

StudyStatus = Literal["running", "succeeded", "failed", "cancelled"]


class StudyHeader(BaseModel):
    id: Id
    status: StudyStatus
    label: str | None = None
    dataset: str
    optimizers: list[str]
    epochs: int
    batch_size: int
    trials: int
    seeds: int
    halving: bool
    tuning: Tuning
    created_at: datetime
    finished_at: datetime | None


class StudyProgress(Progress):
    seconds_left: float | None = Field(description="An estimate, once a job has run.")


class Study(StudyTable, StudyHeader):
    """A suite's `entries` and `pairs` are overall, and the fields of a problem are its first's."""

    request: dict[str, Any] = Field(description="Posting it repeats the study.")
    device: str
    progress: StudyProgress
    waiting: str | None = Field(description="Why its jobs cannot start, if no worker fits.")
    problems: list[SuiteTable] = Field(description="Empty unless it is a suite.")
    spread: int = Field(description="The trials of a search's first round.")
    looks: int = Field(description="How often it has been tested: once, and again as it grew.")
    error_rate: float = Field(description="This look's share of the 5%, for all pairs together.")
    verdict: str
    winner: str | None = Field(description="The entry that the verdict says wins.")
    warnings: list[str]


class StudyList(BaseModel):
    studies: list[StudyHeader]
    next_offset: int | None


class StudyFilter(Paging):
    status: Annotated[StudyStatus | None, IgnoreCase] = None
    label_contains: Text | None = Field(None, description="Part of its label, in any case.")


def list_studies(backend: Backend, wanted: StudyFilter) -> StudyList:
    table = tables.studies
    query = sa.select(*(column for column in table.c if column is not table.c.plan))
    if wanted.status:
        query = query.filter_by(status=wanted.status)
    with backend.database.read() as connection:
        if part := wanted.label_contains:
            query = query.where(labels.containing(connection, labels.OF_STUDIES, part))
        rows, next_offset = wanted.fetch(connection, query.order_by(table.c.id.desc()))
    return StudyList(studies=[_header(row) for row in rows], next_offset=next_offset)


class StoredStudy(NamedTuple):
    """Reading its jobs is most of what a large study costs, so a page does that once."""

    study: Row
    plan: StudyPlan
    jobs: list[Row]
    checks: list[Row]
    problems: dict[int, Problem]  # those on which a job has ended
    waiting: str | None
    now: float


def load_study(backend: Backend, study_id: int) -> StoredStudy:
    with backend.database.read() as connection:
        study, rows = studies.get(connection, study_id), study_jobs(connection, study_id)
        plan, now = StudyPlan(**study.plan), connection.execute(sa.select(Now())).scalar_one()
        known = {i: _problem(connection, job.id) for i, job in latest_runs(plan, rows).items()}
        waiting = Router(backend, connection).why_study_waits(study_id)
        checks = studies.checks_of(connection, study_id)
    return StoredStudy(study, plan, rows, checks, known, waiting, now)


def read_study(backend: Backend, study_id: int, scoring: Scoring) -> Study:
    return describe_study(load_study(backend, study_id), scoring)


def describe_study(stored: StoredStudy, scoring: Scoring) -> Study:
    study, plan, rows, checks, known, waiting, now = stored
    objectives = {problem.own_objective for problem in plan.problems}
    scoring.check(objectives)
    is_running, alpha = study.status == "running", alpha_of_look(plan.looks)
    parts = plan.entry_names(), by_search(plan, rows), present_code(plan, rows), plan.entries
    entries = [
        EntryJobs(name, searches, checks, code, known.get(entry.problem), is_running)
        for name, searches, code, entry in zip(*parts, strict=True)
    ]
    ranked = [
        RankedProblem(
            problem,
            [entry for entry in entries if entry.plan.problem == index],
            known.get(index),
            scoring.on(problem.own_objective, objectives),
            alpha,
        )
        for index, problem in enumerate(plan.problems)
    ]
    results = [problem.table() for problem in ranked]
    top, suite = results[0], []
    if study.request.get("problems"):
        suite = [
            SuiteTable(**dict(table), name=name, counted=not each.left_out, left_out=each.left_out)
            for table, name, each in zip(results, _problem_names(plan), ranked, strict=True)
        ]
        gains = [problem.gains for problem in ranked if not problem.left_out]
        top = top.model_copy(update=overall(suite, gains, alpha))
    verdict = Judge(study, plan, top, list(zip(suite or results, ranked, strict=True))).verdict()
    return Study(
        **dict(_header(study)) | dict(top),
        request=study.request,
        device=plan.entries[0].spec.device,
        progress=StudyProgress(
            **dict(add_up([entry.progress for entry in top.entries])),
            seconds_left=seconds_left(plan, rows, now) if is_running else 0,
        ),
        waiting=waiting,
        problems=suite,
        spread=plan.spread,
        looks=plan.looks,
        error_rate=alpha,
        verdict=verdict.sentence,
        winner=verdict.winner,
        warnings=[
            *_warnings(plan, suite or results),
            *too_few_seeds(len(plan.seeds), top.pairs if study.status == "succeeded" else []),
        ],
    )


def _problem(connection: sa.Connection, job_id: int) -> Problem:
    job = jobs.get(connection, job_id)
    return Problem.of(JobSpec(**job.spec), Environment(**job.environment))


def _problem_names(plan: StudyPlan) -> list[str]:
    specs = plan.problem_specs()
    return distinct_names(
        [
            (problem.label or f"{spec.model} on {spec.dataset}", spec.model_dump(exclude=NOT_WORK))
            for problem, spec in zip(plan.problems, specs, strict=True)
        ]
    )


def _warnings(plan: StudyPlan, results: Sequence[StudyTable]) -> Iterator[str]:
    if plan.repeats:
        yield "Code or data changed during the study, so the jobs from before were run again."
    if plan.restarted:
        yield (
            "Earlier runs were set aside and run again, since the data has changed in size, or a "
            "plug-in no longer gives the results that it gave."
        )
    for table in results:
        where = f" ({table.name})" if isinstance(table, SuiteTable) else ""
        yield from (f"{e.name}{where}: {text}" for e in table.entries for text in e.warnings)
    mistuned = [t for t in results if t.rank_by != t.objective and any(e.ranges for e in t.entries)]
    if mistuned:
        objective, rank_by = METRICS[mistuned[0].objective], METRICS[mistuned[0].rank_by]
        advice = f' For that, run it with "objective": "{rank_by.name}".'
        yield (
            f"These settings were tuned for {objective.label}, and may not be the best for "
            f"{rank_by.label}.{advice if rank_by.unit in ('loss', 'fraction') else ''}"
        )


def _header(study: Row) -> StudyHeader:
    request = study.request
    first = request.get("problems", [{}])[0]
    optimizers = [contender["name"].lower() for contender in request["optimizers"]]
    own = {"optimizers": optimizers, "label": request.get("label")}
    return StudyHeader(**request | first | study._asdict() | own)
