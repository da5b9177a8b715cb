"""Studies and their trials."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from datetime import datetime
from typing import Annotated, Any, Literal

import sqlalchemy as sa
from pydantic import BaseModel, Field

from app.analysis.ranking.entrants import Entrants
from app.analysis.ranking.scores import Pool
from app.analysis.summary import SUMMARY, Problem
from app.lifecycle.backend import Backend
from app.lifecycle.routing import Router
from app.queries.common import Id, Paging
from app.queries.entries import describe_entry
from app.queries.leaderboard import Scoring, rank
from app.queries.study_entries import (
    EntryJobs,
    Pair,
    Progress,
    StudyEntry,
    compare_pairs,
    entry_names,
)
from app.spec.fields import IgnoreCase
from app.spec.metrics import MetricName, Objective, RankBy, metrics_of
from app.spec.study import Rung, StudyPlan
from app.store import studies, tables
from app.store.database import Row
from app.store.jobs import Status

StudyStatus = Literal["running", "succeeded", "failed", "cancelled"]


class StudyHeader(BaseModel):
    id: Id
    status: StudyStatus
    label: str | None
    dataset: str
    optimizers: list[str]
    epochs: int
    batch_size: int
    trials: int
    seeds: int
    halving: bool
    created_at: datetime
    finished_at: datetime | None


class Study(StudyHeader):
    model: str
    device: str
    rungs: list[Rung]
    progress: Progress
    waiting: str | None = Field(description="Why its jobs cannot start, if no worker fits.")
    board_key: str | None
    objective: Objective
    metrics: list[MetricName] = Field(description="Those that its entries have.")
    rank_by: RankBy
    target: float | None
    hardware: str | None
    hardware_choices: list[str]
    entries: list[StudyEntry]
    pairs: list[Pair]
    warnings: list[str]


class StudyList(BaseModel):
    studies: list[StudyHeader]
    next_offset: int | None


class StudyFilter(Paging):
    status: Annotated[StudyStatus | None, IgnoreCase] = None


class Trial(BaseModel):
    job_id: Id
    entry: str
    optimizer: str
    values: dict[str, Any]
    epochs: int = Field(description="Fewer than the study's where halving cut the trial short.")
    status: Status
    val_accuracy: float | None
    val_loss: float | None
    winner: bool


class TrialList(BaseModel):
    trials: list[Trial]


def list_studies(backend: Backend, wanted: StudyFilter) -> StudyList:
    table = tables.studies
    query = sa.select(*(column for column in table.c if column is not table.c.plan))
    if wanted.status:
        query = query.filter_by(status=wanted.status)
    with backend.database.read() as connection:
        rows, next_offset = wanted.fetch(connection, query.order_by(table.c.id.desc()))
    return StudyList(studies=[_header(row) for row in rows], next_offset=next_offset)


def read_study(backend: Backend, study_id: int, scoring: Scoring) -> Study:
    with backend.database.read() as connection:
        study, plan, jobs = _load(connection, study_id)
        on_boards = (job for job in jobs if job.board_key)
        latest = max(on_boards, key=lambda job: job.finished_at, default=None)
        board_key = latest.board_key if latest else None
        problem = connection.scalar(sa.select(tables.boards.c.problem).filter_by(key=board_key))
        queued = next((job for job in jobs if job.status == "queued"), None)
        waiting = Router(backend, connection).why_waiting(queued) if queued else None

    scoring.check([plan.objective])
    by_entry = defaultdict(list)
    for job in jobs:
        by_entry[job.entry].append(job)
    entries = [EntryJobs(plan, i, name, by_entry[i]) for i, name in enumerate(entry_names(plan))]
    owners = {Pool(Problem(**problem), runs): e for e in entries if (runs := e.runs_on(board_key))}
    ranking = rank(Entrants(owners), scoring, plan.objective)
    described = [
        owners[standing.pool].describe(
            describe_entry(standing, owners[standing.pool].spec, ranking.conditions)
        )
        for standing in ranking.standings()
    ] + [entry.describe(None) for entry in entries if entry not in owners.values()]
    spec = plan.entries[0].spec
    return Study(
        **dict(_header(study)) | {"dataset": spec.dataset},
        **ranking.conditions._asdict(),
        hardware_choices=ranking.entrants.hardware_by_use(),
        model=spec.model,
        device=spec.device,
        rungs=plan.rungs,
        progress=Progress(
            total=sum(entry.progress.total for entry in described),
            ended=sum(entry.progress.ended for entry in described),
            by_status=Counter(job.status for job in jobs),
        ),
        waiting=waiting,
        board_key=board_key,
        objective=plan.objective,
        metrics=metrics_of(plan.objective),
        rank_by=ranking.rank_by,
        entries=described,
        pairs=compare_pairs(ranking, {pool: entry.name for pool, entry in owners.items()}),
        warnings=[f"{entry.name}: {text}" for entry in described for text in entry.warnings],
    )


def read_trials(backend: Backend, study_id: int) -> TrialList:
    with backend.database.read() as connection:
        _, plan, jobs = _load(connection, study_id)
    names = entry_names(plan)
    runs = {job.id: SUMMARY.validate_json(job.summary) for job in jobs if job.summary}
    winners = {(job.entry, job.trial) for job in jobs if job.rung is None}
    return TrialList(
        trials=[
            Trial(
                job_id=job.id,
                entry=names[job.entry],
                optimizer=plan.entries[job.entry].spec.optimizer,
                values=plan.entries[job.entry].trials[job.trial],
                epochs=plan.rungs[job.rung].epochs,
                status=job.status,
                val_accuracy=runs[job.id].val_accuracy if job.summary else None,
                val_loss=runs[job.id].val_loss if job.summary else None,
                winner=(job.entry, job.trial) in winners,
            )
            for job in jobs
            if job.rung is not None
        ]
    )


def _load(connection: sa.Connection, study_id: int) -> tuple[Row, StudyPlan, Sequence[Row]]:
    study = studies.get(connection, study_id)
    columns = tables.jobs.c[
        *("id", "status", "device", "study_id", "entry", "rung", "trial"),
        *("board_key", "summary", "error", "finished_at"),
    ]
    jobs = connection.execute(sa.select(*columns).filter_by(study_id=study_id)).all()
    return study, StudyPlan.model_validate(study.plan), sorted(jobs, key=lambda job: job.id)


def _header(study: Row) -> StudyHeader:
    optimizers = [contender["name"].lower() for contender in study.request["optimizers"]]
    return StudyHeader(**study.request | study._asdict() | {"optimizers": optimizers})
