"""A worker's own check: a fault of its machine must not fail the whole queue."""

import shutil
import threading

from app.database.backend import Backend
from workers import messages
from workers.child_process import ChildProcess
from workers.lessons import Lessons

POLL_SECONDS = 0.2
ANSWER_SECONDS = 600  # a first start compiles kernels


def disk_problem(backend: Backend) -> str | None:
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
    backend: Backend, child: ChildProcess, lessons: Lessons, stopping: threading.Event
) -> str | None:
    """Waits for the child to be ready, and has it look again for what the worker lacks.

    One that cannot use its device is killed. So is one that a plug-in's import has cost, but that
    is no problem of the worker's.
    """
    needs, fatal = lessons.lacks.to_look_for(backend), lessons.imports.fatal_modules()
    child.send(messages.Recheck(needs, backend.settings.data, fatal))
    watched, answer = lessons.imports.watch(child), None
    for _ in range(int(ANSWER_SECONDS / POLL_SECONDS)):
        if stopping.is_set() or (answer := watched.receive(POLL_SECONDS)):
            break
    if isinstance(answer, messages.Missing):
        lessons.lacks.update(answer.reasons)
        return None
    child.kill()
    if not isinstance(answer, messages.Failed):
        return "the training process cannot start: it does not answer"
    return None if answer.is_blameless else f"the training process cannot start: {answer.error}"
