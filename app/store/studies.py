"""Reading and writing studies."""

import sqlalchemy as sa

from app.errors import NotFoundError
from app.store.database import Now, Row
from app.store.tables import jobs, studies


def get(connection: sa.Connection, study_id: int) -> Row:
    if study := connection.execute(studies.select().where(studies.c.id == study_id)).first():
        return study
    raise NotFoundError(f"there is no study {study_id}")


def lock(connection: sa.Connection, study_id: int) -> str | None:
    """The study's status. Lock a study before any of its jobs, so that nobody deadlocks."""
    query = sa.select(studies.c.status).where(studies.c.id == study_id)
    return connection.scalar(query.with_for_update(key_share=True))  # type: ignore[no-any-return]


def end(connection: sa.Connection, study_id: int, status: str) -> None:
    statement = studies.update().where(studies.c.id == study_id)
    connection.execute(statement.values(status=status, finished_at=Now()))


def has_job(connection: sa.Connection, study_id: int, *conditions: sa.ColumnElement[bool]) -> bool:
    return bool(
        connection.scalar(sa.select(sa.exists().where(jobs.c.study_id == study_id, *conditions)))
    )


def without_tickets(connection: sa.Connection) -> list[int]:
    """Running studies that have queued jobs, none of which holds a ticket."""
    queued = sa.exists().where(jobs.c.study_id == studies.c.id, jobs.c.status == "queued")
    query = sa.select(studies.c.id).where(studies.c.status == "running", queued)
    return list(connection.scalars(query.where(~queued.where(jobs.c.ticket > 0))))
