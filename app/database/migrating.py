"""Brings a database up to this release's schema, safely when several processes start at once."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from filelock import FileLock

from app.database import misplaced, sessions, space
from app.database.engine import Database
from app.errors import SetupError

ADVISORY_LOCK = int.from_bytes(b"optbench")


def alembic_config(connection: sa.Connection | None = None) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "migrations:.")
    return config


def migrate(
    database: Database, migrate_queue: Callable[[], None], home: Path | None = None
) -> None:
    """Upgrade the tables and the queue. Give `home` if the database is that home's own file."""
    scripts = ScriptDirectory.from_config(alembic_config())
    with _migration_lock(database):
        if home:
            misplaced.recover_file(database.file, home)
        elif not database.is_sqlite:
            with database.write() as connection:
                misplaced.recover_tables(connection)
        with database.read() as connection:
            current = MigrationContext.configure(connection).get_current_revision()
        if current and current not in {script.revision for script in scripts.walk_revisions()}:
            raise SetupError(
                f"this database is from a newer optbench (schema {current}) and was left "
                "untouched. Upgrade optbench, or point OPTBENCH_DATABASE_URL elsewhere."
            )
        if database.is_sqlite:
            with database.engine.connect() as connection:
                if not current:  # an empty file needs no rewriting for it
                    connection.exec_driver_sql(f"PRAGMA auto_vacuum={space.INCREMENTAL}")
                connection.exec_driver_sql("PRAGMA journal_mode=WAL")
        migrate_queue()
        if current != scripts.get_current_head():
            with database.write() as connection:
                command.upgrade(alembic_config(connection), "head")
        if database.is_sqlite:
            space.make_shrinkable(database)


@contextmanager
def _migration_lock(database: Database) -> Iterator[None]:
    """Hold a lock that lets one process migrate at a time."""
    if database.is_sqlite:
        with FileLock(f"{database.file}.lock"):
            yield
        return
    # The lock belongs to a transaction, since a pooler may share our session with others. DBOS
    # builds an index concurrently, which waits for every transaction that holds a snapshot, so
    # blocking on the lock would deadlock. Poll instead: each try has a transaction of its own, and
    # is sent unprepared, which keeps no snapshot.
    with database.engine.connect() as connection, sessions.no_prepared_statements():
        connection.execution_options(isolation_level="READ COMMITTED")
        while not _try_lock(connection):
            connection.rollback()
            time.sleep(0.1)
        yield


def _try_lock(connection: sa.Connection) -> bool:
    connection.exec_driver_sql(f"SET LOCAL {sessions.IDLE_LIMIT} = 0")
    driver: Any = connection.connection.driver_connection
    take = f"SELECT pg_try_advisory_xact_lock({ADVISORY_LOCK})"
    return bool(driver.execute(take, prepare=False).fetchone()[0])
