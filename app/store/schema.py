"""Brings a database up to this release's schema, safely when several processes start at once."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import sqlalchemy as sa
from alembic import command
from alembic.config import Config
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory
from filelock import FileLock

from app.errors import SetupError
from app.store.database import Database

ADVISORY_LOCK = int.from_bytes(b"optbench")


def alembic_config(connection: sa.Connection | None = None) -> Config:
    config = Config(attributes={"connection": connection})
    config.set_main_option("script_location", "migrations:.")
    return config


def migrate(database: Database, migrate_queue: Callable[[], None]) -> None:
    scripts = ScriptDirectory.from_config(alembic_config())
    with _alone(database):
        with database.read() as connection:
            current = MigrationContext.configure(connection).get_current_revision()
        if current and current not in {script.revision for script in scripts.walk_revisions()}:
            raise SetupError(
                f"this database is from a newer optbench (schema {current}) and was left "
                "untouched. Upgrade optbench, or point OPTBENCH_DATABASE_URL elsewhere."
            )
        if database.is_sqlite:
            with database.engine.connect() as connection:
                connection.exec_driver_sql("PRAGMA journal_mode=WAL")
        migrate_queue()
        if current != scripts.get_current_head():
            with database.write() as connection:
                command.upgrade(alembic_config(connection), "head")


@contextmanager
def _alone(database: Database) -> Iterator[None]:
    if database.is_sqlite:
        with FileLock(f"{database.file}.lock"):
            yield
        return
    with database.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        # Polled: DBOS builds indexes concurrently, which would wait for a blocked statement.
        while not connection.scalar(sa.select(sa.func.pg_try_advisory_lock(ADVISORY_LOCK))):
            time.sleep(0.1)
        try:
            yield
        finally:
            connection.invalidate()  # ending the session releases the lock
