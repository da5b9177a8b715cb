"""Keeps our pipes and sockets from the forks that a user's program makes, as for a `Pool`.

Children end when such a pipe closes, which it would not do while a fork still held it.
"""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any
from weakref import WeakSet

_kept: WeakSet[Any] = WeakSet()
_lock = threading.RLock()


@contextmanager
def kept_from_forks() -> Iterator[Callable[[Any], None]]:
    """Hold off forks, and give a function that marks a file or a socket as this process's alone."""
    with _lock:
        yield _kept.add


def _let_go() -> None:
    # Their numbers stay taken, so that closing one later cannot close another file.
    null = os.open(os.devnull, os.O_RDWR)
    for each in list(_kept):
        with suppress(OSError, ValueError):  # it is closed
            os.dup2(null, each.fileno(), inheritable=False)
    os.close(null)
    _kept.clear()
    _lock.release()


os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_let_go)
