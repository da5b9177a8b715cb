"""Frees an SQLite database from a worker that was frozen in the middle of a write.

PostgreSQL ends such a transaction itself. SQLite's lock lasts as long as its holder.
"""

import sqlite3
from contextlib import closing
from pathlib import Path

import psutil

LOCK_WAIT_SECONDS = 2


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
