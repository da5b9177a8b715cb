"""Who is working, and which plug-ins the service expects of them."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from app.store.database import Now, Row, upsert
from app.store.tables import service_plugins, workers


def beat(connection: sa.Connection, row: dict[str, Any]) -> None:
    changing = {name: row.get(name) for name in ("state", "problem", "eager")}
    changing["heartbeat_at"] = Now()
    statement = upsert(connection, workers).values(row | changing | {"started_at": Now()})
    connection.execute(statement.on_conflict_do_update(index_elements=["id"], set_=changing))


def every(connection: sa.Connection, timeout: float) -> Sequence[Row]:
    live = (workers.c.heartbeat_at > Now() - timeout).label("live")
    return connection.execute(sa.select(workers, live).order_by(workers.c.started_at)).all()


def remove(connection: sa.Connection, worker_id: str) -> None:
    connection.execute(workers.delete().where(workers.c.id == worker_id))


def remove_silent(connection: sa.Connection, timeout: float) -> None:
    connection.execute(workers.delete().where(workers.c.heartbeat_at <= Now() - timeout))


def expected_plugins(connection: sa.Connection) -> set[str]:
    return set(connection.scalars(sa.select(service_plugins.c.name)))


def expect_plugins(connection: sa.Connection, names: list[str]) -> None:
    connection.execute(service_plugins.delete())
    for name in names:
        connection.execute(
            upsert(connection, service_plugins).on_conflict_do_nothing(), {"name": name}
        )
