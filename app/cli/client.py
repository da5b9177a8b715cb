"""The commands' connection to the service, which can wait for it to restart."""

import time
from collections.abc import Callable
from typing import TypeVar

from app.cli import terminal
from optbench.connection import RETRY_SECONDS, Connection
from optbench.errors import UnreachableError

OUTAGE_SECONDS = 300.0
Result = TypeVar("Result")


class Client(Connection):
    def retry_while_down(self, attempt: Callable[[], Result]) -> Result:
        """`attempt()`, tried again while the service restarts."""
        deadline = None
        while True:
            try:
                return attempt()
            except UnreachableError:
                if deadline is None:
                    deadline = time.monotonic() + OUTAGE_SECONDS
                    terminal.tell(f"Lost {self.url}; trying again for {OUTAGE_SECONDS:.0f} s.")
                if time.monotonic() >= deadline:
                    raise
            time.sleep(RETRY_SECONDS)
