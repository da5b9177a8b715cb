"""Accepts a study, and queues its first jobs."""

from typing import Any

from app.database import tables
from app.database.backend import Backend
from app.database.engine import Now
from app.jobs import job_rows
from app.jobs.repeats import Fingerprints, present_fingerprints
from app.jobs.routing import Router
from app.jobs.submitting import check_room, identity_of, submit_once
from app.plugins.inspected import InspectedPlugins
from app.studies import study_rows
from app.studies.advancing import carry_on, missing_jobs
from app.studies.checks import first_checks
from app.studies.plan import StudyPlan
from app.studies.planning import Planner, names_in_study
from app.studies.versions import bring_in
from optbench.schema.study import StudyRequest


def submit_study(
    backend: Backend, plugins: InspectedPlugins, request: StudyRequest, key: str | None
) -> int:
    def prepare(gpu_is_live: bool) -> tuple[StudyPlan, Fingerprints]:
        catalog = plugins.catalog(names_in_study(request))
        plan = Planner(request, catalog, gpu_is_live=gpu_is_live).plan()
        return plan, catalog.current_fingerprints

    def store(
        router: Router, resolved: tuple[StudyPlan, Fingerprints], identity: dict[str, Any]
    ) -> int:
        row = {"status": "running", "request": {}, "plan": {}, "created_at": Now()} | identity
        statement = tables.studies.insert().values(row).returning(tables.studies.c.id)
        study_id: int = router.connection.execute(statement).scalar_one()
        plan, present = resolved[0], present_fingerprints(router.connection, resolved[1])
        start_study(backend, router, study_id, request.model_copy(deep=True), plan, present)
        return study_id

    return submit_once(backend, tables.studies, identity_of(key, request), prepare, store)


def start_study(
    backend: Backend,
    router: Router,
    study_id: int,
    request: StudyRequest,
    plan: StudyPlan,
    present: Fingerprints,
) -> None:
    """Store a new or extended plan, and queue the jobs that it lacks."""
    connection = router.connection
    bring_in(connection, study_id, request, plan, present)
    stored = {"request": request.stored(), "plan": plan.model_dump()}
    study_rows.update(connection, study_id, **stored, status="running", finished_at=None)
    rows = missing_jobs(connection, study_id, plan)
    check_room(backend, connection, len(rows))
    checks = rows and first_checks(connection, study_id, plan, rows, present, reuse=request.reuse)
    job_rows.insert_many(connection, checks or rows)
    carry_on(router, study_id)
