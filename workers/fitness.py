"""A worker's own check: a fault of its machine must not fail the whole queue."""

import shutil
import threading

from app.lifecycle.backend import Backend
from app.store import workers
from workers import messages
from workers.child_process import ChildProcess
from workers.lease import persist

POLL_SECONDS = 0.2
ANSWER_SECONDS = 600  # a first start compiles kernels and imports plug-ins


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


def child_problem(backend: Backend, child: ChildProcess, stopping: threading.Event) -> str | None:
    """Waits for the child to be ready. One that cannot use its device is killed."""
    child.send(messages.Check())
    answer = None
    for _ in range(int(ANSWER_SECONDS / POLL_SECONDS)):
        if stopping.is_set() or (answer := child.receive(POLL_SECONDS)):
            break
    if not isinstance(answer, messages.Ready):
        child.kill()
        reason = answer.error if isinstance(answer, messages.Failed) else "it does not answer"
        return f"the training process cannot start: {reason}"
    if missing := persist(backend, workers.expected_plugins) - set(answer.plugins):
        errors = "".join(f" ({name}: {error})" for name, error in answer.plugin_errors.items())
        return (
            f"it lacks plug-ins that the service has: {', '.join(sorted(missing))}. "
            f"Give it the same OPTBENCH_PLUGINS{errors}."
        )
    return None
