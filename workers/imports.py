"""Watches a child's imports of plug-ins, so that a hang or a crash there is not repeated."""

import time
from typing import NamedTuple

from app.children import Message
from app.plugins.loader import RETRY_FATAL_SECONDS, Importing, describe_hang
from app.plugins.sources import Stamps, is_edited
from workers import messages
from workers.child_process import TrainingProcess


class FailedImport(NamedTuple):
    error: str
    stamps: Stamps
    retry_at: float
    pause: float


class FailedImports:
    """The modules whose import has hung or crashed one of this worker's children."""

    def __init__(self, limit_seconds: float) -> None:
        self.limit_seconds = limit_seconds
        self._by_module: dict[str, FailedImport] = {}

    def add(self, module: str, stamps: Stamps, error: str) -> None:
        last = self._by_module.get(module)
        # The pause doubles, since each try holds up this worker's other jobs.
        pause = 2 * last.pause if last and last.stamps == stamps else RETRY_FATAL_SECONDS
        self._by_module[module] = FailedImport(error, stamps, time.monotonic() + pause, pause)

    def to_skip(self) -> dict[str, str]:
        """Give the error of each module that is neither edited nor due for another try."""
        return {
            module: failed.error
            for module, failed in self._by_module.items()
            if time.monotonic() < failed.retry_at and not is_edited(failed.stamps)
        }


class WatchedChild:
    """Receives a child's answers to one request, and holds its imports to the time limit."""

    def __init__(self, child: TrainingProcess, failed: FailedImports) -> None:
        self._child, self._failed = child, failed
        self._importing = Importing(None, {})
        self._waited = 0.0  # counted in polls, in case this process is frozen meanwhile

    @property
    def is_importing(self) -> bool:
        return self._importing.module is not None

    def receive(self, timeout: float) -> Message | None:
        while isinstance(message := self._child.receive(timeout), Importing):
            self._importing, self._waited = message, 0
        if not (module := self._importing.module):
            return message
        if isinstance(message, messages.Failed):
            error = message.error.rstrip(".")
        else:
            self._waited += timeout
            if self._waited <= self._failed.limit_seconds:
                return None
            error = describe_hang(self._failed.limit_seconds)
        self._child.kill()
        self._failed.add(module, self._importing.stamps, error)
        return messages.Failed(error, is_blameless=True)
