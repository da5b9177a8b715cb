"""Moves data that the first release stored in the wrong place to where it belongs."""

import glob
import logging
import sqlite3
from contextlib import closing
from pathlib import Path

import sqlalchemy as sa

from app.errors import SetupError
from app.settings import DATABASE_NAME

log = logging.getLogger("optbench")
FIRST_REVISION = "0001"
OUR_TABLES = ["alembic_version", "boards", "epochs", "jobs", "studies"]  # in every revision
FIRST_TABLES = [*OUR_TABLES, "checkpoint_parts", "service_plugins", "workers"]


def recover_file(target: Path, home: Path) -> None:
    """Move a home's SQLite file to `target`, or copy it if another home has used it too.

    The first release read the home's path as a URL, so `?` ended it and `%20` became a space.
    """
    stray = _path_in_first_release(home)
    if target.exists() or not _is_first_release(stray):
        return
    rivals = _other_users(stray, home)
    if rivals and not any(home.glob("cache/dataset-*")):  # nothing was ever trained here
        return
    try:
        with closing(sqlite3.connect(stray, timeout=1)) as source:
            if not rivals:
                source.execute("PRAGMA locking_mode=EXCLUSIVE")
                source.executescript("BEGIN EXCLUSIVE; COMMIT")  # fails if anyone has it open
            copy = target.with_name(f"{target.name}.part")
            copy.unlink(missing_ok=True)
            with closing(sqlite3.connect(copy)) as destination:
                source.backup(destination)
            copy.replace(target)
    except sqlite3.Error as error:
        raise SetupError(
            f"this home's database is in {stray}, and cannot be moved to {target}: {error}. "
            "Stop any optbench that still uses it."
        ) from None
    if rivals:
        log.warning("copied the database from %s, which %s has used too", stray, rivals[0])
        return
    for suffix in ("", "-wal", "-shm", ".lock"):
        Path(f"{stray}{suffix}").unlink(missing_ok=True)
    log.warning("moved the database from %s to %s", stray, target)


def recover_tables(connection: sa.Connection) -> None:
    """Move the tables to the PostgreSQL schema that the URL asks for.

    The first release ignored the URL's `options`, and so any `search_path` in them.
    """
    holders = sa.text(
        "SELECT schemaname, schemaname = ANY(current_schemas(false)) FROM pg_tables "
        "WHERE tablename = ANY(:names) GROUP BY 1 HAVING count(*) = :count ORDER BY 2 DESC"
    )
    found = connection.execute(holders, {"names": OUR_TABLES, "count": len(OUR_TABLES)}).first()
    if found is None or found[1]:
        return
    quote = connection.dialect.identifier_preparer.quote
    schema, wanted = found[0], connection.scalar(sa.select(sa.func.current_schema()))
    version = sa.table("alembic_version", sa.column("version_num"), schema=schema)
    could_be_ignored = wanted and "options" in connection.engine.url.query
    if not (could_be_ignored and connection.scalar(sa.select(version)) == FIRST_REVISION):
        raise SetupError(
            f"this database already holds optbench's tables in the schema {schema}, and has only "
            f"one queue. Put {schema} on the search_path, or use another database."
        )
    for table in FIRST_TABLES:
        connection.exec_driver_sql(
            f"ALTER TABLE {quote(schema)}.{table} SET SCHEMA {quote(wanted)}"
        )
    log.warning("moved the tables from the schema %s to %s, as the URL asks", schema, wanted)


def _path_in_first_release(home: Path) -> Path:
    """Return the path at which the first release put this home's database."""
    return Path(str(sa.make_url(f"sqlite:///{home / DATABASE_NAME}").database)).resolve()


def _is_first_release(file: Path) -> bool:
    try:
        with closing(sqlite3.connect(f"{file.as_uri()}?mode=rw", uri=True)) as connection:
            tables = {name for (name,) in connection.execute("SELECT name FROM sqlite_master")}
            revisions = connection.execute("SELECT version_num FROM alembic_version").fetchall()
    except sqlite3.Error:
        return False
    return tables.issuperset(FIRST_TABLES) and revisions == [(FIRST_REVISION,)]


def _other_users(stray: Path, home: Path) -> list[Path]:
    """Find the other homes that have been in use, and whose database that file still is."""
    candidates = [stray.parent]
    for depth in range(len(home.parts) - len(stray.parts) + 2):
        candidates += stray.parent.glob(f"{glob.escape(stray.name)}[?]*" + "/*" * depth)
    return [
        other
        for other in candidates
        if other.resolve() != home.resolve()
        and ((other / "cache").is_dir() or (other / "data").is_dir())
        and _path_in_first_release(other) == stray
        and (other / DATABASE_NAME == stray or not (other / DATABASE_NAME).exists())
    ]
