"""Provides connections and transactions that behave alike on SQLite and PostgreSQL."""

import threading
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from pathlib import Path
from typing import Any

import psutil
import sqlalchemy as sa
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.sql.functions import FunctionElement

from app.database import sessions
from app.errors import SetupError

Row = sa.Row[*tuple[Any, ...]]
# These errors mean that the database is out of reach, and not that a statement is wrong.
UNAVAILABLE = (sa.exc.OperationalError, sa.exc.InterfaceError, sa.exc.TimeoutError)
NETWORK_FILE_SYSTEMS = {
    *("nfs", "nfs4", "cifs", "smb3", "smbfs", "afs", "afpfs", "9p", "webdav", "davfs", "sshfs"),
    *("lustre", "gpfs", "beegfs", "ceph", "ceph-fuse", "glusterfs", "panfs", "wekafs"),
    *("gcsfuse", "s3fs", "rclone", "juicefs"),
}


class Now(FunctionElement[float]):
    """Reads the database's clock, which is the only one that all machines share."""

    type = sa.Double()
    inherit_cache = True


@compiles(Now, "sqlite")
def _sqlite_now(*_: Any, **__: Any) -> str:
    return "((julianday('now') - 2440587.5) * 86400.0)"


@compiles(Now, "postgresql")
def _postgresql_now(*_: Any, **__: Any) -> str:
    return "date_part('epoch', clock_timestamp())"


class Database:
    def __init__(self, url: str) -> None:
        self.url = _parse(url)
        self.is_sqlite = self.url.get_backend_name() == "sqlite"
        self._turn: AbstractContextManager[object] = nullcontext()
        if self.is_sqlite:
            _prepare_folder(self.file.parent)
            # SQLite's writers poll for its lock, which can starve one. So this process's writers
            # queue on a lock of their own first.
            self._turn = threading.Lock()
        self.engine = sa.create_engine(
            self.url,
            connect_args={"timeout": 30}
            if self.is_sqlite
            else sessions.connect_arguments(self.url),
            pool_pre_ping=not self.is_sqlite,
            pool_size=5,
            max_overflow=5,
            hide_parameters=True,
        )
        if self.is_sqlite:
            sa.event.listen(self.engine, "connect", _configure_sqlite)
        else:
            sessions.configure(self.engine)

    @property
    def file(self) -> Path:
        return Path(str(self.url.database))

    @contextmanager
    def read(self) -> Iterator[sa.Connection]:
        """Open a consistent snapshot for reading."""
        with self.engine.connect() as connection:
            if self.is_sqlite:
                connection.exec_driver_sql("BEGIN")
            else:
                connection.execution_options(isolation_level="REPEATABLE READ")
            yield connection

    @contextmanager
    def write(self) -> Iterator[sa.Connection]:
        with self._turn, self.engine.begin() as connection:
            if self.is_sqlite:
                # Take the write lock now: upgrading later fails if another writer came first.
                connection.exec_driver_sql("BEGIN IMMEDIATE")
            yield connection

    def leave_gap(self, began: float) -> None:
        """Pause between the steps of a long write, since SQLite's other writers poll for a gap."""
        if self.is_sqlite:
            time.sleep((time.monotonic() - began) / 2)

    def explain(self, error: Exception) -> str:
        """Return the first line of a database error, without the password."""
        line = str(getattr(error, "orig", error)).strip().partition("\n")[0]
        return line.replace(str(self.url.password), "***") if self.url.password else line


def upsert(connection: sa.Connection, table: sa.Table) -> postgresql.Insert | sqlite.Insert:
    """Begin an INSERT that can take an ON CONFLICT clause, in the connection's dialect."""
    return (sqlite if connection.dialect.name == "sqlite" else postgresql).insert(table)  # type: ignore[no-any-return]


def network_file_system(folder: Path, mounts: dict[str, str]) -> str | None:
    """Name `folder`'s file system if it is a network one. `mounts` has the types by path."""
    nearest = max((m for m in mounts if folder.is_relative_to(m)), key=len, default="")
    kind = mounts.get(nearest, "").removeprefix("fuse.")
    return kind if kind in NETWORK_FILE_SYSTEMS else None


def _parse(text: str) -> sa.URL:
    advice = "OPTBENCH_DATABASE_URL must be sqlite:///FILE or postgresql://USER:PASSWORD@HOST/NAME"
    try:
        url = sa.make_url(text)
    except (sa.exc.ArgumentError, ValueError):
        raise SetupError(advice) from None
    if url.get_backend_name() in ("postgresql", "postgres"):
        if "@" in (url.host or ""):
            raise SetupError(f"{advice}, with any @ in the password written as %40")
        return url.set(drivername="postgresql+psycopg")
    if url.get_backend_name() != "sqlite" or url.database in (None, "", ":memory:"):
        raise SetupError(advice)
    return sa.URL.create("sqlite", database=str(Path(str(url.database)).expanduser().resolve()))


def _prepare_folder(folder: Path) -> None:
    mounts = {mount.mountpoint: mount.fstype for mount in psutil.disk_partitions(all=True)}
    if kind := network_file_system(folder, mounts):
        raise SetupError(
            f"{folder} is on a network file system ({kind}), where SQLite can corrupt its data. "
            "Set OPTBENCH_HOME to a folder on a local disk, or OPTBENCH_DATABASE_URL to PostgreSQL."
        )
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise SetupError(f"cannot create {folder}: {error.strerror}. Set OPTBENCH_HOME.") from None


def _configure_sqlite(connection: Any, _: Any) -> None:
    connection.isolation_level = "IMMEDIATE"  # for DBOS, which begins transactions implicitly
    connection.execute("PRAGMA foreign_keys=ON")
    connection.execute("PRAGMA secure_delete=FAST")  # some builds would write over deleted weights
    connection.execute("PRAGMA journal_size_limit=67108864")
