"""What a worker knows about itself: what its children have shown, and whether it can take jobs.

A worker checks itself before each job, so that a fault of its machine does not fail the queue.
"""

import shutil
import threading

from app.database.backend import Backend
from app.settings import Settings
from workers import messages
from workers.child_process import TrainingProcess
from workers.imports import FailedImports, WatchedChild
from workers.lacks import Lacks

POLL_SECONDS = 0.2
ANSWER_SECONDS = 600  # a first start compiles kernels


class WorkerState:
    """What a worker keeps when it replaces its training process."""

    def __init__(self, settings: Settings) -> None:
        self.eager: dict[str, str] = {}  # for a kind of job, why it is not replayed
        self.cohort_limits: dict[int, int] = {}  # by study
        self.lacks = Lacks()
        self.imports = FailedImports(settings.plugin_seconds)


def disk_problem(backend: Backend) -> str | None:
    """Say what is wrong with the cache's disk, if anything."""
    cache, least = backend.settings.cache, backend.settings.min_free_disk_mb
    try:
        cache.mkdir(parents=True, exist_ok=True)
        free = shutil.disk_usage(cache).free >> 20
    except OSError as error:
        return f"cannot use {cache}: {error.strerror}"
    if free < least:
        return f"the disk of {cache} is full: {free} MB free, and it needs {least} MB"
    return None


def child_problem(
    backend: Backend, child: TrainingProcess, state: WorkerState, stopping: threading.Event
) -> str | None:
    """Wait until the child is ready, and have it look again for what the worker lacks.

    A child that fails is killed. If a plug-in's import was the cause, the worker has no problem.
    """
    needs, skipped = state.lacks.to_look_for(backend), state.imports.to_skip()
    child.send(messages.Recheck(needs, backend.settings.data, skipped))
    watched, answer = WatchedChild(child, state.imports), None
    for _ in range(int(ANSWER_SECONDS / POLL_SECONDS)):
        if stopping.is_set() or (answer := watched.receive(POLL_SECONDS)):
            break
    if isinstance(answer, messages.Missing):
        state.lacks.update(answer.reasons)
        return None
    child.kill()
    if not isinstance(answer, messages.Failed):
        return "the training process cannot start: it does not answer"
    return None if answer.is_blameless else f"the training process cannot start: {answer.error}"
