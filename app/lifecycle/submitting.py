"""Accepting a job or a study: its rows and its tickets, in one transaction."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import sqlalchemy as sa

from app.errors import QueueFullError
from app.lifecycle.backend import Backend
from app.lifecycle.checks import first_checks
from app.lifecycle.idempotency import earlier, identity_of
from app.lifecycle.repeats import Fingerprints, present_fingerprints
from app.lifecycle.routing import Router
from app.lifecycle.studies import carry_on, missing_jobs
from app.lifecycle.versions import bring_in
from app.plugins.inspected import InspectedPlugins
from app.spec import JobRequest, JobSpec
from app.spec.identity import without_neutral
from app.spec.plan import StudyPlan
from app.spec.planning import Planner
from app.spec.study import StudyRequest
from app.store import jobs, studies, tables
from app.store.database import Now

Resolved = TypeVar("Resolved")


def submit_job(
    backend: Backend, plugins: InspectedPlugins, request: JobRequest, key: str | None
) -> int:
    def store(router: Router, spec: JobSpec, identity: dict[str, Any]) -> int:
        _check_room(backend, router.connection, 1)
        job = jobs.insert(router.connection, jobs.new_row(spec, **identity))
        router.issue(job)
        return int(job.id)

    asked = without_neutral(request.model_dump())
    return _submit_once(backend, plugins, tables.jobs, asked, key, request.resolve, store)


def submit_study(
    backend: Backend, plugins: InspectedPlugins, request: StudyRequest, key: str | None
) -> int:
    def resolve(data_dir: Path, *, gpu_is_live: bool) -> tuple[StudyPlan, Fingerprints]:
        plan = Planner(request, data_dir, gpu_is_live=gpu_is_live).plan()
        return plan, dict(plugins.fingerprints)

    def store(
        router: Router, resolved: tuple[StudyPlan, Fingerprints], identity: dict[str, Any]
    ) -> int:
        row = {"status": "running", "request": {}, "plan": {}, "created_at": Now()} | identity
        statement = tables.studies.insert().values(row).returning(tables.studies.c.id)
        study_id: int = router.connection.execute(statement).scalar_one()
        plan, present = resolved[0], present_fingerprints(router.connection, resolved[1])
        start_study(backend, router, study_id, request.model_copy(deep=True), plan, present)
        return study_id

    return _submit_once(backend, plugins, tables.studies, request.identity(), key, resolve, store)


def start_study(
    backend: Backend,
    router: Router,
    study_id: int,
    request: StudyRequest,
    plan: StudyPlan,
    present: Fingerprints,
) -> None:
    """Stores a new or extended plan, and queues what it lacks."""
    connection = router.connection
    bring_in(connection, study_id, request, plan, present)
    stored = {"request": request.stored(), "plan": plan.model_dump()}
    studies.update(connection, study_id, **stored, status="running", finished_at=None)
    rows = missing_jobs(connection, study_id, plan)
    _check_room(backend, connection, len(rows))
    checks = rows and first_checks(connection, study_id, plan, rows, present, reuse=request.reuse)
    jobs.insert_many(connection, checks or rows)
    carry_on(router, study_id)


def _submit_once(
    backend: Backend,
    plugins: InspectedPlugins,
    table: sa.Table,
    asked: dict[str, Any],
    key: str | None,
    resolve: Callable[..., Resolved],
    store: Callable[[Router, Resolved, dict[str, Any]], int],
) -> int:
    """The id of the new row, or of the one that an earlier request with this key made."""
    identity = identity_of(key, asked)
    with backend.database.read() as connection:
        if found := earlier(connection, table, identity):
            return found
        gpu_is_live = Router(backend, connection).gpu_is_live
    with plugins.current():
        resolved = resolve(backend.settings.data, gpu_is_live=gpu_is_live)
    try:
        with backend.database.write() as connection:
            return store(Router(backend, connection), resolved, identity)
    except sa.exc.IntegrityError:  # a twin request won the race
        with backend.database.read() as connection:
            if found := earlier(connection, table, identity):
                return found
        raise


def _check_room(backend: Backend, connection: sa.Connection, wanted: int) -> None:
    queued, limit = jobs.count_queued(connection), backend.settings.max_queued_jobs
    if queued + wanted > limit:
        raise QueueFullError(
            f"the queue holds {queued} jobs and {wanted} more would pass its limit of {limit}. "
            "Wait, cancel some, or raise OPTBENCH_MAX_QUEUED_JOBS."
        )
