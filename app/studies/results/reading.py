"""Reads a study, its trials and the environments in which it ran."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, get_args

import sqlalchemy as sa

from app.boards.leaderboard import check_scoring
from app.database import lookups, tables
from app.database.backend import Backend
from app.database.engine import Now, Row
from app.database.lookups import fetch_page
from app.database.tables import jobs
from app.jobs import job_rows
from app.jobs.routing import Router
from app.ranking.comparisons import alpha_of_look
from app.ranking.summary import SUMMARY, Problem
from app.studies import study_rows
from app.studies.plan import StudyPlan
from app.studies.results.entries import EntryJobs, add_up
from app.studies.results.rankings import RankedProblem, overall
from app.studies.results.speedups import add_speedups
from app.studies.results.swept import common_target, describe_sweep
from app.studies.results.time_left import seconds_left
from app.studies.results.verdict import Judge, too_few_seeds
from app.studies.searches import Search, by_search, latest_runs, present_code
from optbench.schema.job import BOOKKEEPING, JobSpec, flat
from optbench.schema.job_results import ACTIVE, Environment
from optbench.schema.leaderboard import Scoring
from optbench.schema.measures import METRICS, Learnt, can_rank
from optbench.schema.names import distinct_names
from optbench.schema.study import HORIZONS
from optbench.schema.study_results import (
    EnvironmentList,
    Study,
    StudyFilter,
    StudyHeader,
    StudyList,
    StudyProgress,
    StudyTable,
    SuiteTable,
    Sweep,
    Trial,
    TrialList,
)


def list_studies(backend: Backend, wanted: StudyFilter) -> StudyList:
    table = tables.studies
    query = sa.select(*(column for column in table.c if column is not table.c.plan))
    if wanted.status:
        query = query.filter_by(status=wanted.status)
    with backend.database.read() as connection:
        if part := wanted.label_contains:
            query = query.where(lookups.containing(connection, lookups.OF_STUDIES, part))
        rows, next_offset = fetch_page(connection, query.order_by(table.c.id.desc()), wanted)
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
        return stored_study(backend, connection, study_id)


def stored_study(backend: Backend, connection: sa.Connection, study_id: int) -> StoredStudy:
    study, rows = study_rows.get(connection, study_id), study_rows.jobs_of(connection, study_id)
    plan, now = StudyPlan(**study.plan), connection.execute(sa.select(Now())).scalar_one()
    known = {i: _problem(connection, job.id) for i, job in latest_runs(plan, rows).items()}
    waiting = Router(backend, connection).why_study_waits(study_id)
    checks = study_rows.checks_of(connection, study_id)
    return StoredStudy(study, plan, rows, checks, known, waiting, now)


def read_study(backend: Backend, study_id: int, scoring: Scoring) -> Study:
    return describe_study(load_study(backend, study_id), scoring)


def describe_study(stored: StoredStudy, scoring: Scoring) -> Study:
    study, plan, rows, checks, known, waiting, now = stored
    objectives = [problem.own_objective for problem in plan.problems]
    check_scoring(scoring, objectives, [problem.own_metrics for problem in plan.problems])
    is_running, alpha = study.status == "running", alpha_of_look(plan.looks)
    parts = plan.entry_names(), by_search(plan, rows), present_code(plan, rows), plan.entries
    entries = [
        EntryJobs(name, searches, checks, code, known.get(entry.problem), is_running)
        for name, searches, code, entry in zip(*parts, strict=True)
    ]
    [(swept, values)] = study.request.get("sweep", {"": []}).items()
    if swept == "batch_size" and not scoring.on(plan.problems[0].own_objective, objectives).target:
        scoring = scoring.model_copy(update={"target": common_target(entries)})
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
    if swept or study.request.get("problems"):
        suite = [
            SuiteTable(**dict(table), name=name, counted=not each.left_out, left_out=each.left_out)
            for table, name, each in zip(results, _problem_names(plan), ranked, strict=True)
        ]
        gains = [problem.gains for problem in ranked if not problem.left_out]
        top = top.model_copy(update=overall(suite, gains, alpha))
    problems = list(zip(suite or results, ranked, strict=True))
    if baseline := plan.baseline_name():
        add_speedups(
            top, problems, baseline, alpha, by_horizon=swept in HORIZONS and len(values) > 1
        )
    verdict = Judge(study, plan, top, problems).verdict()
    for table in (top, *suite) if baseline else ():
        table.pairs = [pair for pair in table.pairs if baseline in (pair.first, pair.second)]
    along = describe_sweep(swept, ranked, [e.name for e in top.entries], alpha) if swept else []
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
        sweep=Sweep(field=swept, values=values, entries=along) if swept else None,
        spread=plan.spread,
        looks=plan.looks,
        error_rate=alpha,
        missing_shards=plan.shards.missing if plan.shards else [],
        verdict=verdict.sentence,
        winner=verdict.winner,
        warnings=[
            *_warnings(plan, suite or results),
            *too_few_seeds(len(plan.seeds), top.pairs if study.status == "succeeded" else []),
        ],
    )


def _problem(connection: sa.Connection, job_id: int) -> Problem:
    job = job_rows.get(connection, job_id)
    return Problem.of(JobSpec(**job.spec), Environment(**job.environment))


def _problem_names(plan: StudyPlan) -> list[str]:
    specs = plan.problem_specs()
    return distinct_names(
        [
            (
                problem.label or " on ".join(dict.fromkeys([spec.model, spec.dataset])),
                flat(spec.model_dump(exclude=BOOKKEEPING)),
            )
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
        advice = f' For that, set "objective": "{rank_by.name}" and run it again.'
        yield (
            f"These settings were tuned for {objective.label}, and may not be the best for "
            f"{rank_by.label}.{advice if rank_by.unit in ('loss', 'fraction', 'score') else ''}"
        )


def _header(study: Row) -> StudyHeader:
    request = study.request
    first = request.get("problems", [{}])[0]
    first |= {field: values[0] for field, values in request.get("sweep", {}).items() if values[0]}
    optimizers = [contender["name"].lower() for contender in request["optimizers"]]
    own = {"optimizers": optimizers, "label": request.get("label")}
    return StudyHeader(**request | first | study._asdict() | own)


def read_trials(backend: Backend, study_id: int) -> TrialList:
    with backend.database.read() as connection:
        plan = StudyPlan(**study_rows.get(connection, study_id).plan)
        jobs = study_rows.jobs_of(connection, study_id)
    return TrialList(trials=describe_trials(plan, jobs))


def describe_trials(plan: StudyPlan, jobs: Sequence[Row]) -> list[Trial]:
    names = plan.entry_names()
    winners = {(job.entry, job.search, job.trial) for job in jobs if job.rung is None}
    trials = []
    for job in jobs:
        if job.rung is None:
            continue
        entry, run = plan.entries[job.entry], job.summary and SUMMARY.validate_json(job.summary)
        own = plan.problems[entry.problem].own_metrics
        scores = (*get_args(Learnt), *filter(can_rank, own.scores if own else ()))
        trials.append(
            Trial(
                job_id=job.id,
                entry=names[job.entry],
                optimizer=entry.spec.optimizer,
                problem=entry.problem,
                search=job.search,
                seed=job.seed,
                values=job.searched,
                epochs=plan.rungs(entry)[job.rung].epochs,
                status=job.status,
                winner=(job.entry, job.search, job.trial) in winners,
                **{name: run.score(name) if run else None for name in scores},
            )
        )
    return trials


def count_untaken(plan: StudyPlan, rows: Sequence[Row]) -> int:
    """Count the most jobs that an extension to this plan would run, given the jobs that it keeps.

    An entry whose every trial diverged has no winner to repeat, and so runs none.
    """
    total = 0
    for searches, code in zip(by_search(plan, rows), present_code(plan, rows), strict=True):
        entry = searches[0].entry
        for search in searches:
            dropped = search.given_up() + (search.outdated(code) if plan.may_repeat else [])
            ids = {job.id for job in dropped}
            search.jobs = [job for job in search.jobs if job.id not in ids]
        if not entry.version and _can_go_on(searches):
            total += plan.count_jobs(entry) - sum(len(search.jobs) for search in searches)
    return total


def _can_go_on(searches: Sequence[Search]) -> bool:
    has_winner = any(search.at(None) for search in searches)
    is_active = any(job.status in ACTIVE for search in searches for job in search.jobs)
    return is_active or any(search.next_jobs(even_if_lost=has_winner) for search in searches)


def seconds_at_work(backend: Backend, study_id: int) -> float:
    """Add up the time in which a study had unfinished jobs, and so not a wait for an extension."""
    query = sa.select(jobs.c.created_at, jobs.c.finished_at).filter_by(study_id=study_id)
    with backend.database.read() as connection:
        spans = sorted(map(tuple, connection.execute(query.where(jobs.c.finished_at > 0))))
    total = counted_until = 0.0
    for start, end in spans:
        total += max(0, end - max(start, counted_until))
        counted_until = max(counted_until, end)
    return total


def read_environments(backend: Backend, study_id: int) -> EnvironmentList:
    """Each different one once. Jobs that were set aside, or recorded nothing, do not count."""
    query = sa.select(sa.cast(jobs.c.environment, sa.Text)).distinct()
    query = query.where(jobs.c.study_id == study_id, jobs.c.search.is_not(None))
    with backend.database.read() as connection:
        study_rows.get(connection, study_id)
        texts = sorted(connection.scalars(query.where(jobs.c.epochs_done > 0)))
    return EnvironmentList(environments=list(map(Environment.model_validate_json, texts)))
