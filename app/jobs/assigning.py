"""Gives a job or a study to a client's own workers, which take nothing else.

An assignment counts only while those workers live. Otherwise the work waits on the usual queues.
"""

import secrets
from contextlib import suppress

from app.database.backend import Backend
from app.database.engine import UNAVAILABLE
from app.database.tables import assignments, jobs
from app.jobs.routing import CLIENT_PREFIX, QUEUES, Router


def new_queue() -> str:
    return CLIENT_PREFIX + secrets.token_hex(6)


def assign(backend: Backend, queue: str, job_id: int | None, study_id: int | None) -> None:
    """Assign a study, or else a job that is in none."""
    row = {"queue": queue, "job_id": None if study_id else job_id, "study_id": study_id}
    with backend.database.write() as connection:
        connection.execute(assignments.insert(), row)
    gather(backend, queue)


def gather(backend: Backend, queue: str) -> None:
    """Move the assigned jobs that wait on the usual queues to this one, if its workers are live."""
    waiting = jobs.select().filter_by(status="queued").where(jobs.c.queue.in_(QUEUES["any"]))
    with suppress(*UNAVAILABLE):
        with backend.database.read() as connection:
            router = Router(backend, connection)
            waiting = waiting.where(router.may_serve(queue))
            if queue not in router.clients or not connection.execute(waiting.limit(1)).first():
                return
        with backend.database.write() as connection:
            router, query = Router(backend, connection), waiting.order_by(jobs.c.id)
            for job in (moved := connection.execute(query.with_for_update(skip_locked=True)).all()):
                router.issue(job, queue=queue)
        backend.queue.withdraw(moved)


def forget(backend: Backend, queue: str) -> None:
    with suppress(*UNAVAILABLE), backend.database.write() as connection:
        connection.execute(assignments.delete().filter_by(queue=queue))
