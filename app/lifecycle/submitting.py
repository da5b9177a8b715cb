"""Accepting a job or a study: its rows and its tickets, in one transaction."""

from collections.abc import Callable
from typing import Any, TypeVar

import sqlalchemy as sa

from app.digest import digest
from app.errors import ConflictError, QueueFullError
from app.lifecycle.backend import Backend
from app.lifecycle.routing import Router
from app.lifecycle.studies import first_jobs
from app.plugins.loader import Plugins
from app.spec import JobRequest, JobSpec
from app.spec.identity import without_neutral
from app.spec.job import TrainingRequest
from app.spec.study import StudyPlan, StudyRequest
from app.store import jobs, tables
from app.store.database import Now

Resolved = TypeVar("Resolved")


def submit_job(backend: Backend, plugins: Plugins, request: JobRequest, key: str | None) -> int:
    def store(router: Router, spec: JobSpec, identity: dict[str, Any]) -> int:
        _check_room(backend, router.connection, 1)
        job = jobs.insert(router.connection, jobs.new_row(spec, **identity))
        router.issue(job)
        return int(job.id)

    return _submit_once(backend, plugins, tables.jobs, request, key, request.resolve, store)


def submit_study(backend: Backend, plugins: Plugins, request: StudyRequest, key: str | None) -> int:
    def store(router: Router, plan: StudyPlan, identity: dict[str, Any]) -> int:
        statement = tables.studies.insert().values(
            status="running",
            request=request.model_dump(),
            plan=plan.model_dump(),
            created_at=Now(),
            **identity,
        )
        study_id = router.connection.execute(statement.returning(tables.studies.c.id)).scalar_one()
        rows = first_jobs(plan, study_id)
        _check_room(backend, router.connection, len(rows))
        jobs.insert_many(router.connection, rows)
        router.feed_study(study_id)
        return int(study_id)

    return _submit_once(backend, plugins, tables.studies, request, key, request.resolve, store)


def _submit_once(
    backend: Backend,
    plugins: Plugins,
    table: sa.Table,
    request: TrainingRequest,
    key: str | None,
    resolve: Callable[..., Resolved],
    store: Callable[[Router, Resolved, dict[str, Any]], int],
) -> int:
    """The id of the new row, or of the one that an earlier request with this key made."""
    asked = key and digest(without_neutral(request.model_dump()))
    identity = {"idempotency_key": key, "request_digest": asked}

    def earlier(connection: sa.Connection) -> int | None:
        query = sa.select(table.c.id, table.c.request_digest).filter_by(idempotency_key=key)
        row = connection.execute(query).first() if key else None
        if row and row.request_digest != identity["request_digest"]:
            raise ConflictError("this Idempotency-Key was already used for a different request")
        return row.id if row else None

    with backend.database.read() as connection:
        if found := earlier(connection):
            return found
        gpu_is_live = Router(backend, connection).gpu_is_live
    with plugins.current():
        resolved = resolve(backend.settings.data, gpu_is_live=gpu_is_live)
    try:
        with backend.database.write() as connection:
            return store(Router(backend, connection), resolved, identity)
    except sa.exc.IntegrityError:  # a twin request won the race
        with backend.database.read() as connection:
            if found := earlier(connection):
                return found
        raise


def _check_room(backend: Backend, connection: sa.Connection, wanted: int) -> None:
    queued, limit = jobs.count_queued(connection), backend.settings.max_queued_jobs
    if queued + wanted > limit:
        raise QueueFullError(
            f"the queue holds {queued} jobs and {wanted} more would pass its limit of {limit}. "
            "Wait, cancel some, or raise OPTBENCH_MAX_QUEUED_JOBS."
        )
