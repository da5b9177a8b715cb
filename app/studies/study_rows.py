"""Reads and writes the rows of studies, and finds their jobs."""

from collections import namedtuple
from collections.abc import Sequence
from operator import attrgetter
from typing import Any, cast

import sqlalchemy as sa
from pydantic_core import from_json

from app.database.engine import Now, Row
from app.database.tables import jobs, studies
from app.errors import NotFoundError
from app.studies.plan import StudyPlan
from optbench.schema.job_results import ACTIVE


class QuickJson(sa.TypeDecorator[Any]):
    """Reads JSON several times as fast as the json module, since a study may have 10,000 jobs."""

    impl, cache_ok = sa.Text, True

    def process_result_value(self, value: str | None, dialect: sa.Dialect) -> Any:
        return value and from_json(value)


CODE = sa.cast(jobs.c.environment["fingerprints"], QuickJson).label("code")
JOB_COLUMNS = (
    *jobs.c["id", "status", "entry", "search", "rung", "trial", "summary", "error", "board_key"],
    *jobs.c["own_fault", "reused_from", "started_at", "finished_at"],
    sa.cast(jobs.c.searched, QuickJson).label("searched"),
    sa.cast(jobs.c.spec["seed"], QuickJson).label("seed"),
    CODE,
)
# Its fields are much quicker to read than a row's.
StudyJob = namedtuple("StudyJob", [column.name for column in JOB_COLUMNS])  # type: ignore[misc]

_IS_STUDY = studies.c.id == sa.bindparam("study_id")
_GET = studies.select().where(_IS_STUDY)
_LOCK = sa.select(studies.c.status).where(_IS_STUDY).with_for_update(key_share=True)
_PLAN = sa.select(sa.cast(studies.c.plan, sa.Text)).where(_IS_STUDY)
_OF_SEARCH = {
    name: sa.bindparam(name, type_=sa.Integer) for name in ("study_id", "entry", "search")
}
_ANY_ACTIVE = sa.select(jobs.c.id).where(jobs.c.status.in_(ACTIVE)).limit(1)
_ACTIVE_IN_STUDY = _ANY_ACTIVE.filter_by(study_id=_OF_SEARCH["study_id"])
_ACTIVE_IN_SEARCH = _ANY_ACTIVE.filter_by(**_OF_SEARCH)
_TUNED_ON = (
    sa.select(CODE).select_from(jobs).filter_by(**_OF_SEARCH, trial=sa.bindparam("trial"), rung=0)
)


def get(connection: sa.Connection, study_id: int) -> Row:
    if study := connection.execute(_GET, {"study_id": study_id}).first():
        return study
    raise NotFoundError(f"there is no study {study_id}")


def lock(connection: sa.Connection, study_id: int) -> str | None:
    """Lock a study and return its status. Do so before locking its jobs, to avoid deadlocks."""
    return connection.scalar(_LOCK, {"study_id": study_id})  # type: ignore[no-any-return]


def end(connection: sa.Connection, study_id: int, status: str) -> None:
    update(connection, study_id, status=status, finished_at=Now())


def update(connection: sa.Connection, study_id: int, **columns: Any) -> None:
    connection.execute(studies.update().where(studies.c.id == study_id).values(columns))


def plan_of(connection: sa.Connection, study_id: int) -> StudyPlan:
    text = connection.execute(_PLAN, {"study_id": study_id}).scalar_one()
    return StudyPlan.model_validate_json(text)


def jobs_of(
    connection: sa.Connection, study_id: int, *conditions: sa.ColumnElement[bool]
) -> list[Row]:
    """List a study's jobs, oldest first, without checks and those that were set aside."""
    query = sa.select(*JOB_COLUMNS).where(jobs.c.study_id == study_id, jobs.c.search.is_not(None))
    rows = map(StudyJob._make, connection.execute(query.where(*conditions)).all())
    return cast(list[Row], sorted(rows, key=attrgetter("id")))


def set_aside(connection: sa.Connection, job_ids: Sequence[int]) -> None:
    """Take jobs out of their searches, so that others replace them. They can still be read."""
    connection.execute(jobs.update().where(jobs.c.id.in_(job_ids)).values(search=None))


def checks_of(connection: sa.Connection, study_id: int) -> list[Row]:
    """Find the jobs that repeat a stored run. They have no place in any search."""
    query = sa.select(*JOB_COLUMNS).where(jobs.c.study_id == study_id, jobs.c.checks.is_not(None))
    return list(connection.execute(query))


def tuned_on(connection: sa.Connection, job: Row) -> dict[str, str] | None:
    """Return the fingerprints of the trial whose settings a fresh seed repeats."""
    place = {name: job._mapping[name] for name in ("study_id", "entry", "search", "trial")}
    return connection.scalar(_TUNED_ON, place)  # type: ignore[no-any-return]


def has_active_job(connection: sa.Connection, study_id: int) -> bool:
    return bool(connection.scalar(_ACTIVE_IN_STUDY, {"study_id": study_id}))


def search_goes_on(connection: sa.Connection, job: Row) -> bool:
    """Tell whether any job of this one's search has yet to end."""
    search = {name: job._mapping[name] for name in _OF_SEARCH}
    return bool(connection.scalar(_ACTIVE_IN_SEARCH, search))


def has_job(connection: sa.Connection, study_id: int, *conditions: sa.ColumnElement[bool]) -> bool:
    return bool(
        connection.scalar(sa.select(sa.exists().where(jobs.c.study_id == study_id, *conditions)))
    )


def without_tickets(connection: sa.Connection) -> list[int]:
    """Find the running studies that have queued jobs, none of which holds a ticket."""
    queued = sa.exists().where(jobs.c.study_id == studies.c.id, jobs.c.status == "queued")
    query = sa.select(studies.c.id).where(studies.c.status == "running", queued)
    return list(connection.scalars(query.where(~queued.where(jobs.c.ticket > 0))))
