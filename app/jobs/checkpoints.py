"""Stores checkpoints and weights, in parts so that no transaction delays a heartbeat."""

import sqlalchemy as sa

from app.database.engine import upsert
from app.database.tables import checkpoint_parts as parts

PART_BYTES = 4 << 20
WEIGHTS = "weights"  # the key of the final weights, which outlive the job


def add_part(connection: sa.Connection, job_id: int, key: str, part: int, data: bytes) -> None:
    row = {"job_id": job_id, "key": key, "part": part, "data": data}
    connection.execute(upsert(connection, parts).on_conflict_do_nothing(), row)


def read_part(connection: sa.Connection, job_id: int, key: str, part: int) -> bytes | None:
    query = sa.select(parts.c.data).filter_by(job_id=job_id, key=key, part=part)
    return connection.scalar(query)  # type: ignore[no-any-return]


def read_whole(connection: sa.Connection, job_id: int, key: str) -> bytes:
    query = sa.select(parts.c.data).filter_by(job_id=job_id, key=key).order_by(parts.c.part)
    return b"".join(connection.scalars(query))


def copy_weights(connection: sa.Connection, source_id: int, job_id: int) -> None:
    rows = sa.select(sa.literal(job_id), parts.c.key, parts.c.part, parts.c.data)
    rows = rows.where(parts.c.job_id == source_id, parts.c.key == WEIGHTS)
    connection.execute(parts.insert().from_select(list(parts.c), rows))


def drop(connection: sa.Connection, job_id: int, *, keep: str = "") -> None:
    connection.execute(parts.delete().where(parts.c.job_id == job_id, parts.c.key != keep))
