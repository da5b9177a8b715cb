"""Frees an SQLite database from a worker that was frozen in the middle of a write.

PostgreSQL ends such a transaction itself. SQLite's lock lasts as long as its holder.
"""

import logging
import sqlite3
import threading
from contextlib import closing, suppress
from pathlib import Path

import psutil

from app.store import workers
from app.store.database import UNAVAILABLE, Database

log = logging.getLogger("optbench")
LOCK_WAIT_SECONDS = 2


def watch_for_frozen_writers(database: Database, silence: float, stop: threading.Event) -> None:
    """Needs a thread of its own, as any that writes may be waiting for that very lock."""
    while not stop.wait(silence):
        with suppress(*UNAVAILABLE):
            with database.read() as connection:
                silent = [
                    worker for worker in workers.every(connection, silence) if not worker.live
                ]
            for worker in silent:
                if kill_if_blocking(worker.pid, database.file):
                    log.warning("killed worker %s, which was frozen with the write lock", worker.id)
                    with database.write() as connection:
                        workers.remove(connection, worker.id)


def kill_if_blocking(pid: int, database: Path) -> bool:
    """Kill the process only if it is stopped, has this database open, and nobody can write."""
    try:
        process = psutil.Process(pid)
        if process.status() != psutil.STATUS_STOPPED:
            return False
        if str(database) not in {file.path for file in process.open_files()}:
            return False
        with closing(sqlite3.connect(database, timeout=LOCK_WAIT_SECONDS)) as connection:
            try:
                connection.execute("BEGIN IMMEDIATE")
            except sqlite3.OperationalError:
                process.kill()
                return True
    except psutil.Error:
        pass
    return False
