"""Ends, retries, cancels and deletes jobs and studies."""

import logging
import time

import sqlalchemy as sa

from app.boards import board_rows
from app.database import space, tables
from app.database.backend import Backend
from app.database.engine import Now, Row
from app.errors import ConflictError
from app.jobs import job_rows
from app.jobs.judging import close
from app.jobs.routing import Router
from app.studies import study_rows
from app.studies.advancing import advance
from optbench.schema.job_results import ACTIVE

log = logging.getLogger("optbench")
MAX_FAILURES = 3  # in a row, with no checkpoint that can be loaded between them
_STUDY_OF = sa.select(tables.jobs.c.study_id).filter_by(id=sa.bindparam("job_id"))
TIDY_SECONDS = 20  # for which a deletion waits; a janitor frees the rest


def lock_job(connection: sa.Connection, job_id: int) -> Row | None:
    """Lock a job's study and then the job, as ending it requires, and return the job."""
    if study_id := connection.scalar(_STUDY_OF, {"job_id": job_id}):
        study_rows.lock(connection, study_id)
    return job_rows.find(connection, job_id, lock=True)


def end_job(
    backend: Backend, connection: sa.Connection, job: Row, status: str, error: str | None = None
) -> None:
    close(connection, job, status, error)
    if job.study_id:
        advance(Router(backend, connection), job)
    log.info("job %d %s%s", job.id, status, f": {error}" if error else "")


def fail_job(backend: Backend, connection: sa.Connection, job: Row, error: str, own: bool) -> None:
    """End a job as failed. If that is its `own` code's fault, it counts against its entry."""
    job_rows.update(connection, job.id, own_fault=own)
    end_job(backend, connection, job_rows.get(connection, job.id), "failed", error)


def retry_or_fail(
    backend: Backend, connection: sa.Connection, job: Row, error: str, own: bool = False
) -> None:
    """Queue a job again after a failure, or fail it if it has had `MAX_FAILURES` in a row."""
    failures = job.failures + 1
    if failures >= MAX_FAILURES:
        fail_job(backend, connection, job, f"{error} (gave up after {failures} tries)", own)
    else:
        Router(backend, connection).issue(job, first=True, failures=failures, error=error)
        log.warning("job %d will be tried again: %s", job.id, error)


def cancel_job(backend: Backend, job_id: int) -> None:
    with backend.database.write() as connection:
        job = lock_job(connection, job_id) or job_rows.get(connection, job_id)
        if job.status in ACTIVE:
            end_job(backend, connection, job, "cancelled")
        elif job.status != "cancelled":
            raise ConflictError(f"job {job_id} has already ended: it is {job.status}")
    if job.status == "queued":
        backend.queue.withdraw([job])


def cancel_study(backend: Backend, study_id: int) -> None:
    table = tables.jobs
    with backend.database.write() as connection:
        status = (
            study_rows.lock(connection, study_id) or study_rows.get(connection, study_id).status
        )
        if status == "cancelled":
            return
        if status != "running":
            raise ConflictError(f"study {study_id} has already ended: it is {status}")
        active = (table.c.study_id == study_id) & table.c.status.in_(ACTIVE)
        queued = connection.execute(_tickets(study_id).filter_by(status="queued")).all()
        unstarted = table.update().where(active, table.c.attempt == 0)
        connection.execute(unstarted.values(status="cancelled", stage=None, finished_at=Now()))
        for job in connection.execute(table.select().where(active).with_for_update()).all():
            close(connection, job, "cancelled")
        study_rows.end(connection, study_id, "cancelled")
    backend.queue.withdraw(queued)


def delete_job(backend: Backend, job_id: int) -> None:
    with backend.database.write() as connection:
        job = lock_job(connection, job_id) or job_rows.get(connection, job_id)
        if job.status in ACTIVE:
            raise ConflictError(f"job {job_id} is {job.status}; cancel it first")
        if job.study_id:
            raise ConflictError(f"job {job_id} is part of study {job.study_id}; delete the study")
        connection.execute(tables.jobs.delete().filter_by(id=job_id))
        board_rows.remove_jobs(connection, [job.board_key])
    backend.queue.withdraw([job])
    _give_space_back(backend)


def delete_study(backend: Backend, study_id: int) -> None:
    with backend.database.write() as connection:
        status = (
            study_rows.lock(connection, study_id) or study_rows.get(connection, study_id).status
        )
        if status == "running":
            raise ConflictError(f"study {study_id} is running; cancel it first")
        keys = connection.scalars(sa.select(tables.jobs.c.board_key).filter_by(study_id=study_id))
        board_rows.remove_jobs(connection, keys.all())
        cancelled = connection.execute(_tickets(study_id).filter_by(status="cancelled")).all()
        connection.execute(tables.studies.delete().filter_by(id=study_id))
    backend.queue.withdraw(cancelled)
    _give_space_back(backend)


def _give_space_back(backend: Backend) -> None:
    deadline = time.monotonic() + TIDY_SECONDS
    space.tidy(backend.database, lambda: time.monotonic() > deadline)


def _tickets(study_id: int) -> sa.Select[int, int]:
    return sa.select(tables.jobs.c.id, tables.jobs.c.ticket).filter_by(study_id=study_id)
