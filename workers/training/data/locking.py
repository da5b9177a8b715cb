"""Lets one process at a time fetch or decode a data set."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from app.catalog.kinds import Tick

TICK_SECONDS = 0.1

OnStage = Callable[[str], None]


@contextmanager
def locked(path: Path, on_stage: OnStage, tick: Tick) -> Iterator[None]:
    """Hold a file lock. A job that waits for it says so, and can be cancelled."""
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path)
    announced = False
    while not lock.is_locked:
        try:
            lock.acquire(timeout=TICK_SECONDS, poll_interval=0.01)
        except Timeout:
            if not announced:
                on_stage("waiting for data")
                announced = True
            tick()
    try:
        yield
    finally:
        lock.release()
