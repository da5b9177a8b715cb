"""A study's course: tune, choose, repeat on fresh seeds.

It moves on inside the transaction that ends one of its jobs, so it survives any restart, holds no
worker, and does not depend on the order in which jobs finish.
"""

import logging
from collections.abc import Iterable, Sequence
from typing import Any

import sqlalchemy as sa

from app.analysis.summary import SUMMARY
from app.lifecycle.routing import Router
from app.spec.search import with_values
from app.spec.study import StudyPlan
from app.store import jobs, studies
from app.store.database import Row
from app.store.tables import jobs as job_table

log = logging.getLogger("optbench")


def first_jobs(plan: StudyPlan, study_id: int) -> list[dict[str, Any]]:
    rows = []
    for index, entry in enumerate(plan.entries):
        if entry.trials:
            rows += _trial_jobs(plan, study_id, index, 0, range(len(entry.trials)))
        else:
            rows += _seed_jobs(plan, study_id, index, None)
    return rows


def advance(router: Router, ended: Row) -> None:
    """Queue whatever the end of this job allows, and end the study after its last."""
    connection, study_id = router.connection, ended.study_id
    active, of_entry = job_table.c.status.in_(jobs.ACTIVE), job_table.c.entry == ended.entry
    if ended.rung is not None and not studies.has_job(connection, study_id, of_entry, active):
        _promote(connection, ended)
    if studies.has_job(connection, study_id, active):
        router.feed_study(study_id)
        return
    ranked = studies.has_job(connection, study_id, job_table.c.board_key.is_not(None))
    status = "succeeded" if ranked else "failed"
    studies.end(connection, study_id, status)
    log.info("study %d %s", study_id, status)


def best_trials(rung: Iterable[Row]) -> list[int]:
    """The trials that finished, best first, by validation accuracy if there is one, then loss."""
    scores = []
    for job in rung:
        if job.status == "succeeded":
            run = SUMMARY.validate_json(job.summary)
            loss = float("inf") if run.val_loss is None else run.val_loss
            scores.append((-(run.val_accuracy or 0), loss, job.trial))
    return [trial for *_, trial in sorted(scores)]


def _promote(connection: sa.Connection, ended: Row) -> None:
    plan = StudyPlan.model_validate(studies.get(connection, ended.study_id).plan)
    query = sa.select(job_table.c.status, job_table.c.summary, job_table.c.trial).filter_by(
        study_id=ended.study_id, entry=ended.entry, rung=ended.rung
    )
    best = best_trials(connection.execute(query))
    if not best:
        return
    rung = ended.rung + 1
    if rung < len(plan.rungs):
        rows = _trial_jobs(plan, ended.study_id, ended.entry, rung, best[: plan.rungs[rung].trials])
    else:
        rows = _seed_jobs(plan, ended.study_id, ended.entry, best[0])
    jobs.insert_many(connection, rows)


def _trial_jobs(
    plan: StudyPlan, study_id: int, index: int, rung: int, trials: Sequence[int]
) -> list[dict[str, Any]]:
    spec = plan.entries[index].spec
    epochs = plan.rungs[rung].epochs
    return [
        _job(plan, study_id, index, trial, seed=spec.seed, keep_weights=False)
        | {"rung": rung, "stop_after": epochs if epochs < spec.epochs else None}
        for trial in trials
    ]


def _seed_jobs(
    plan: StudyPlan, study_id: int, index: int, winner: int | None
) -> list[dict[str, Any]]:
    return [_job(plan, study_id, index, winner, seed=seed) for seed in plan.seeds]


def _job(
    plan: StudyPlan, study_id: int, index: int, trial: int | None, **changes: Any
) -> dict[str, Any]:
    entry = plan.entries[index]
    values = {} if trial is None else entry.trials[trial]
    changes["hyperparameters"] = with_values(entry.spec.hyperparameters, values)
    return jobs.new_row(
        entry.spec.model_copy(update=changes),
        study_id=study_id,
        entry=index,
        trial=trial,
        rung=None,
        stop_after=None,
        tuning_trials=len(entry.trials),
    )
