"""Reads and writes the rows of workers, with their heartbeats."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from app.database.engine import Now, Row, upsert
from app.database.tables import workers

_IS_LIVE = workers.c.heartbeat_at > Now() - sa.bindparam("timeout")
_EVERY = sa.select(workers, _IS_LIVE.label("live")).order_by(workers.c.started_at)


def beat(connection: sa.Connection, row: dict[str, Any]) -> None:
    """Record a worker's heartbeat and state, adding its row if it has none."""
    changing = {name: row.get(name) for name in ("state", "problem", "eager", "lacks")}
    changing["heartbeat_at"] = Now()
    statement = upsert(connection, workers).values(row | changing | {"started_at": Now()})
    connection.execute(statement.on_conflict_do_update(index_elements=["id"], set_=changing))


def every(connection: sa.Connection, timeout: float) -> Sequence[Row]:
    """List the workers, each with `live`: whether its last heartbeat was within `timeout`."""
    return connection.execute(_EVERY, {"timeout": timeout}).all()


def remove(connection: sa.Connection, worker_id: str) -> None:
    connection.execute(workers.delete().where(workers.c.id == worker_id))


def remove_silent(connection: sa.Connection, timeout: float) -> None:
    connection.execute(workers.delete().where(workers.c.heartbeat_at <= Now() - timeout))
