"""Lets a study take the results of finished runs in place of repeating them.

It takes a copy and shares the weights, so deleting either study leaves the other whole. Only a
worker knows its hardware and its data, so it is offered the runs of the same work, and takes one
that matches.
"""

from collections import defaultdict
from collections.abc import Container, Sequence
from typing import Any

import sqlalchemy as sa

from app.database.engine import Row
from app.database.tables import jobs as table
from app.identity import work_key
from app.jobs import checkpoints, inside, job_rows
from app.jobs.repeats import users_code
from app.studies import study_rows
from app.studies.plan import StudyPlan
from optbench.schema.job import JobSpec


def offers(connection: sa.Connection, claimed: Sequence[Row]) -> dict[int, dict[int, Any]]:
    """Find the finished runs that each job could reuse, as their environments by their ids."""
    keys = {
        job.id: work_key(JobSpec(**job.spec), job.stop_after)
        for job in claimed
        if job.study_id and not job.checks
    }
    if not keys:
        return {}
    columns = table.c["id", "study_id", "rung", "work_key", "spec", "environment"]
    query = sa.select(*columns).order_by(table.c.id.desc())
    finished = defaultdict(list)
    for run in connection.execute(query.where(table.c.work_key.in_(keys.values()))):
        finished[run.work_key].append(run)
    if (
        not finished
        or not (study := study_rows.get(connection, claimed[0].study_id)).request["reuse"]
    ):
        return {}
    entries = StudyPlan(**study.plan).entries
    return {
        job.id: {
            run.id: run.environment
            for run in finished[keys[job.id]]
            if _can_stand_in(run, job, entries[job.entry].trusted)
        }
        for job in claimed
    }


def _can_stand_in(run: Row, job: Row, trusted: Container[int]) -> bool:
    """Tell whether a finished run can stand in for a job.

    A seed needs test scores, times and a whole run, which a trial may lack. A run of a user's code
    must also be from a `trusted` study.
    """
    is_partial = job.rung is None and run.rung is not None
    wanted, stored = JobSpec(**job.spec), JobSpec(**run.spec)
    lacks_weights = wanted.keep_weights > stored.keep_weights
    lacks_trace = wanted.trace_every not in (None, stored.trace_every)
    may_be_stale = users_code(run.environment["fingerprints"]) and run.study_id not in trusted
    return not (is_partial or lacks_weights or lacks_trace or may_be_stale)


def take(connection: sa.Connection, job: Row, source_id: int) -> str | None:
    """Copy the source's results to `job`, and return its status, or None if it was deleted."""
    source = job_rows.find(connection, source_id)
    if not source:
        return None
    job_rows.drop_epochs(connection, job.id, after=0)
    checkpoints.drop(connection, job.id)
    if JobSpec(**job.spec).keep_weights:
        checkpoints.share_weights(connection, source_id, job.id)
    inside.copy_log(connection, source_id, job.id)
    copied = job_rows.copy_epochs(connection, source_id, job.id)
    results = {name: source._mapping[name] for name in ("environment", "diagnosis", "timed_from")}
    if copied != source.epochs_done:  # deleted since it was read
        job_rows.update(connection, job.id, epochs_done=copied, checkpoint_key=None)
        return None
    job_rows.update(connection, job.id, **results, epochs_done=copied, reused_from=source_id)
    return str(source.status)
