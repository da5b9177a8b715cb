"""Accepts a job once: its row and its ticket are written in one transaction."""

from collections.abc import Callable
from typing import Any, TypeVar

import sqlalchemy as sa
from pydantic import BaseModel

from app.database import tables
from app.database.backend import Backend
from app.errors import ConflictError, QueueFullError
from app.identity import request_key
from app.jobs import job_rows
from app.jobs.resolving import names_in, resolve
from app.jobs.routing import Router
from app.plugins.inspected import InspectedPlugins
from optbench.schema.job import JobRequest, JobSpec

Resolved = TypeVar("Resolved")


def submit_job(
    backend: Backend, plugins: InspectedPlugins, request: JobRequest, key: str | None
) -> int:
    def prepare(gpu_is_live: bool) -> JobSpec:
        return resolve(request, plugins.catalog(names_in(request)), gpu_is_live=gpu_is_live)

    def store(router: Router, spec: JobSpec, identity: dict[str, Any]) -> int:
        check_room(backend, router.connection, 1)
        job = job_rows.insert(router.connection, job_rows.new_row(spec, **identity))
        router.issue(job)
        return int(job.id)

    return submit_once(backend, tables.jobs, identity_of(key, request), prepare, store)


def submit_once(
    backend: Backend,
    table: sa.Table,
    identity: dict[str, Any],
    prepare: Callable[[bool], Resolved],
    store: Callable[[Router, Resolved, dict[str, Any]], int],
) -> int:
    """Return the id of the new row, or of the one that an earlier request with this key made."""
    with backend.database.read() as connection:
        if found := earlier(connection, table, identity):
            return found
        gpu_is_live = Router(backend, connection).gpu_is_live
    resolved = prepare(gpu_is_live)  # outside any transaction, since it may wait for a plug-in
    try:
        with backend.database.write() as connection:
            return store(Router(backend, connection), resolved, identity)
    except sa.exc.IntegrityError:  # a request with the same key came first
        with backend.database.read() as connection:
            if found := earlier(connection, table, identity):
                return found
        raise


def check_room(backend: Backend, connection: sa.Connection, wanted: int) -> None:
    queued, limit = job_rows.count_queued(connection), backend.settings.max_queued_jobs
    if queued + wanted > limit:
        raise QueueFullError(
            f"the queue holds {queued} jobs and {wanted} more would pass its limit of {limit}. "
            "Wait, cancel some, or raise OPTBENCH_MAX_QUEUED_JOBS."
        )


def identity_of(key: str | None, request: BaseModel) -> dict[str, Any]:
    """Give the columns by which a repeat of this request finds its row."""
    return {"idempotency_key": key, "request_digest": key and request_key(request)}


def earlier(connection: sa.Connection, table: sa.Table, identity: dict[str, Any]) -> int | None:
    """Find the row that has this key. Raises if the key came with another request."""
    key = identity["idempotency_key"]
    query = sa.select(table.c.id, table.c.request_digest).filter_by(idempotency_key=key)
    row = connection.execute(query).first() if key else None
    if row and row.request_digest != identity["request_digest"]:
        raise ConflictError("this Idempotency-Key was already used for a different request")
    return row.id if row else None
