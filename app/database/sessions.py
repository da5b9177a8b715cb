"""Sets up connections to PostgreSQL, direct or through a pooler such as PgBouncer."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import sqlalchemy as sa

CONNECTION_DEFAULTS = {
    "application_name": "optbench",
    "connect_timeout": 5,
    "keepalives_idle": 5,
    "keepalives_interval": 2,
    "keepalives_count": 3,
    "tcp_user_timeout": 15_000,
}
# This limit ends the transaction of a frozen process, which frees its row locks. It is set by a
# statement, since the URL's `options` belong to the user, and poolers refuse them.
IDLE_LIMIT = "idle_in_transaction_session_timeout"
IDLE_SECONDS = 10
# That limit does not run between the messages of one statement, where a process may also freeze.
_END_STALLED = sa.text(f"""
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity
    WHERE datname = current_database() AND usename = current_user
    AND application_name = current_setting('application_name')
    AND state = 'active' AND wait_event_type = 'Client'
    AND clock_timestamp() - state_change > nullif(current_setting('{IDLE_LIMIT}'), '0')::interval
    AND pid IN (
        SELECT unnest(pg_blocking_pids(pid)) FROM pg_stat_activity WHERE wait_event_type = 'Lock'
    )
""")


def connect_arguments(url: sa.URL) -> dict[str, Any]:
    return {name: value for name, value in CONNECTION_DEFAULTS.items() if name not in url.query}


def configure(engine: sa.Engine) -> None:
    sa.event.listen(engine, "connect", _start_session, insert=True)
    sa.event.listen(engine, "begin", _start_transaction)


def end_stalled(connection: sa.Connection) -> int:
    """End our sessions that hold others up while waiting for a silent client, and count them."""
    return sum(connection.scalars(_END_STALLED))


@contextmanager
def no_prepared_statements() -> Iterator[None]:
    """Turn off prepared statements on every new connection, since a pooler can lose them.

    This reaches the engine that DBOS makes for its migration, to which we cannot pass arguments.
    """

    def turn_off(connection: Any, _: Any) -> None:
        connection.prepare_threshold = None

    sa.event.listen(sa.Pool, "connect", turn_off)
    try:
        yield
    finally:
        sa.event.remove(sa.Pool, "connect", turn_off)


def _start_session(connection: Any, record: Any) -> None:
    """Set the idle limit on a direct connection, or mark the connection as pooled.

    A pooler may give each transaction another session, so neither settings nor prepared statements
    can be kept in one.
    """
    query = f"SELECT pg_backend_pid(), source FROM pg_settings WHERE name = '{IDLE_LIMIT}'"
    server_process, source = connection.execute(query).fetchone()
    if server_process != connection.info.backend_pid:  # a pooler reports a made-up process id
        connection.prepare_threshold = None
        record.info["is_pooled"] = True
    elif source != "client":
        connection.execute(f"SET {IDLE_LIMIT} = '{IDLE_SECONDS}s'")
    connection.commit()


def _start_transaction(connection: sa.Connection) -> None:
    if connection.info.get("is_pooled"):
        connection.exec_driver_sql(f"SET LOCAL {IDLE_LIMIT} = '{IDLE_SECONDS}s'")
