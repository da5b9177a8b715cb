"""A study's tuning trials."""

from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel, Field

from app.analysis.summary import SUMMARY
from app.lifecycle.backend import Backend
from app.queries.common import Id, study_jobs
from app.spec.plan import StudyPlan
from app.store import studies
from app.store.database import Row
from app.store.jobs import Status


class Trial(BaseModel):
    job_id: Id
    entry: str
    optimizer: str
    problem: int = Field(description="Its place among a suite's `problems`.")
    search: int = Field(description="Counted from 0; with `each-seed`, one for each seed.")
    seed: int
    values: dict[str, Any]
    epochs: int = Field(description="Fewer than the study's where halving cut the trial short.")
    status: Status
    val_accuracy: float | None = None
    val_loss: float | None = None
    train_loss: float | None = None
    winner: bool


class TrialList(BaseModel):
    trials: list[Trial]


def read_trials(backend: Backend, study_id: int) -> TrialList:
    with backend.database.read() as connection:
        plan = StudyPlan(**studies.get(connection, study_id).plan)
        jobs = study_jobs(connection, study_id)
    return TrialList(trials=describe_trials(plan, jobs))


def describe_trials(plan: StudyPlan, jobs: Sequence[Row]) -> list[Trial]:
    names = plan.entry_names()
    winners = {(job.entry, job.search, job.trial) for job in jobs if job.rung is None}
    trials = []
    for job in jobs:
        if job.rung is None:
            continue
        entry, run = plan.entries[job.entry], job.summary and SUMMARY.validate_json(job.summary)
        scores = ("val_accuracy", "val_loss", "train_loss") if run else ()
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
                **{name: getattr(run, name) for name in scores},
            )
        )
    return trials
