"""Stores checkpoints and weights, in parts so that no transaction delays a heartbeat.

A part names its bytes by their digest, so equal weights are stored once. Dropping a part leaves
its bytes for `app.database.space` to remove.
"""

import hashlib
from typing import TypeVarTuple

import sqlalchemy as sa

from app.database.engine import upsert
from app.database.tables import blobs
from app.database.tables import checkpoint_parts as parts

WEIGHTS = "weights"  # the key of the final weights, which outlive the job
STORED = parts.join(blobs)
Columns = TypeVarTuple("Columns")
_DROP = parts.delete().where(
    parts.c.job_id == sa.bindparam("job_id"), parts.c.key != sa.bindparam("keep")
)


def add_part(connection: sa.Connection, job_id: int, key: str, part: int, data: bytes) -> None:
    digest = hashlib.sha256(data).hexdigest()
    while not connection.scalar(_holding(sa.select(blobs.c.digest).filter_by(digest=digest))):
        blob = {"digest": digest, "data": data}
        connection.execute(upsert(connection, blobs).on_conflict_do_nothing(), blob)
    row = {"job_id": job_id, "key": key, "part": part, "digest": digest}
    connection.execute(upsert(connection, parts).on_conflict_do_nothing(), row)


def read_part(connection: sa.Connection, job_id: int, key: str, part: int) -> bytes | None:
    query = sa.select(blobs.c.data).select_from(STORED).where(_of(job_id, key))
    return connection.scalar(query.where(parts.c.part == part))  # type: ignore[no-any-return]


def size(connection: sa.Connection, job_id: int, key: str) -> int:
    total = sa.select(sa.func.sum(sa.func.length(blobs.c.data))).select_from(STORED)
    return int(connection.scalar(total.where(_of(job_id, key))) or 0)


def share_weights(connection: sa.Connection, source_id: int, job_id: int) -> None:
    rows = sa.select(sa.literal(job_id), parts.c.key, parts.c.part, parts.c.digest)
    rows = _holding(rows.select_from(STORED).where(_of(source_id, WEIGHTS)))
    connection.execute(parts.insert().from_select(list(parts.c), rows))


def drop(connection: sa.Connection, job_id: int, *, keep: str = "") -> None:
    connection.execute(_DROP, {"job_id": job_id, "keep": keep})


def _of(job_id: int, key: str) -> sa.ColumnElement[bool]:
    return (parts.c.job_id == job_id) & (parts.c.key == key)


def _holding(query: sa.Select[*Columns]) -> sa.Select[*Columns]:
    """Lock the blobs that a query finds, so that none is removed as unused before the commit."""
    return query.with_for_update(read=True, key_share=True, of=blobs)
