"""Removes the bytes that no job uses any more, and gives their space back to the disk."""

import logging
import sqlite3
import time
from collections.abc import Callable
from contextlib import closing

import sqlalchemy as sa

from app.database.engine import Database
from app.database.tables import blobs
from app.database.tables import checkpoint_parts as parts

log = logging.getLogger("optbench")
FAILURES = (sa.exc.SQLAlchemyError, sqlite3.Error)
INCREMENTAL = 2  # SQLite's `auto_vacuum`, under which a file can shrink a little at a time
BLOBS_AT_ONCE = 8
PAGES_AT_ONCE = 4096
SLACK_BYTES = 8 << 20  # less than this is left for the next rows
REWRITE_BYTES = 1 << 30  # the most that PostgreSQL copies, while the table's users wait
UNUSED = ~sa.exists().where(parts.c.digest == blobs.c.digest)


def tidy(database: Database, interrupted: Callable[[], bool], *, shrink: bool = True) -> None:
    """Remove unused bytes and shrink the files, in short steps. A later call finishes the rest.

    Without `shrink`, the space is only made ready for the next checkpoint.
    """
    try:
        while not interrupted() and _remove_some(database):
            pass
        if not database.is_sqlite:
            _vacuum_postgresql(database, rewrite=shrink and not interrupted())
        elif shrink:
            _shrink_sqlite(database, interrupted)
    except FAILURES as error:
        log.warning("unused space stays for now: %s", database.explain(error))


def make_shrinkable(database: Database) -> None:
    """Rewrite an SQLite file that an earlier release made, which could never shrink."""
    try:
        with closing(sqlite3.connect(database.file, timeout=30)) as connection:
            if connection.execute("PRAGMA auto_vacuum").fetchone() != (INCREMENTAL,):
                connection.executescript(
                    f"PRAGMA auto_vacuum={INCREMENTAL}; VACUUM; PRAGMA wal_checkpoint(TRUNCATE)"
                )
    except sqlite3.Error as error:
        log.warning("%s cannot shrink until it has been rewritten: %s", database.file, error)


def _remove_some(database: Database) -> bool:
    unused = sa.select(blobs.c.digest).where(UNUSED).limit(BLOBS_AT_ONCE)
    with database.read() as connection:  # usually there are none, and no writer need wait
        if not connection.scalar(unused):
            return False
    began = time.monotonic()
    with database.write() as connection:
        found = connection.scalars(unused.with_for_update(skip_locked=True)).all()
        # A job may have taken one up just before it was locked.
        connection.execute(blobs.delete().where(blobs.c.digest.in_(found), UNUSED))
    database.leave_gap(began)
    return bool(found)


def _shrink_sqlite(database: Database, interrupted: Callable[[], bool]) -> None:
    with closing(sqlite3.connect(database.file, timeout=5)) as connection:

        def read(name: str) -> int:
            return int(connection.execute(f"PRAGMA {name}").fetchone()[0])

        free = read("freelist_count")
        if read("auto_vacuum") != INCREMENTAL or free * read("page_size") < SLACK_BYTES:
            return
        for _ in range(0, free, PAGES_AT_ONCE):
            if interrupted():
                break
            began = time.monotonic()
            connection.executescript(f"PRAGMA incremental_vacuum({PAGES_AT_ONCE})")
            database.leave_gap(began)
        # Writers would wait as long as this waits for readers.
        connection.executescript("PRAGMA busy_timeout=200; PRAGMA wal_checkpoint(TRUNCATE)")


def _vacuum_postgresql(database: Database, rewrite: bool) -> None:
    """Vacuum the blobs. That frees only the table's end, so one that is half empty is rewritten."""
    with database.engine.connect() as connection:
        connection.execution_options(isolation_level="AUTOCOMMIT")

        def measure() -> tuple[int, int]:
            """Return the bytes in use, and those that are wasted."""
            stored = sa.func.coalesce(sa.func.sum(sa.func.pg_column_size(blobs.c.data)), 0)
            query = sa.select(stored, sa.func.pg_total_relation_size(blobs.name))
            used, size = connection.execute(query).one()
            return used, size - used

        used, wasted = measure()
        if wasted < SLACK_BYTES + used / 10:  # rows and their index take a few percent
            return
        is_full = rewrite and used < min(wasted, REWRITE_BYTES)
        options = f"SKIP_LOCKED, FULL {is_full}, TRUNCATE {rewrite}"
        connection.exec_driver_sql(f"VACUUM ({options}) {blobs.name}")
