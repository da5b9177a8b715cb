"""Diagnoses each upload in a process of its own, which has a limit on its time and memory.

Reading a log holds Python's lock for seconds, so in the API's process it would stall all requests.
"""

import resource
import threading
from typing import Any

import psutil

from app.children import Child, Message, Parent, connect
from app.logs.files import LogDiagnosis, LogOptions, diagnose_log
from app.logs.table import LogError

MAX_SECONDS = 60
MAX_MEMORY_BYTES = 1 << 30
MAX_CHOICES = 200  # of columns, in a list to choose from
ADVICE = "Use `optbench diagnose` for it"


class Upload(Message):
    content: bytes
    options: dict[str, Any]


class Answer(Message):
    diagnosis: dict[str, Any] | None
    refusal: str
    columns: list[str]


class Reader:
    """Keeps one process that has imported the readers, and has it fork for each upload."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._warm: Child | None = None

    def diagnose(self, content: bytes, options: LogOptions) -> LogDiagnosis:
        with self._lock:
            if not (self._warm and self._warm.alive):
                self._warm = Child.start(__name__)
            child = self._warm.fork()
        try:
            child.send(Upload(content, options.model_dump()))
            answer = child.receive(MAX_SECONDS)
        finally:
            child.kill()
        if answer is None:
            raise LogError(f"reading it takes over {MAX_SECONDS} s, which is the limit. {ADVICE}")
        if not isinstance(answer, Answer):
            raise LogError(f"the process that read it ended early. {ADVICE}")
        if answer.diagnosis is None:
            error = LogError(answer.refusal)
            error.columns = answer.columns
            raise error
        return LogDiagnosis(**answer.diagnosis, available=answer.columns)


def _answer(parent: Parent) -> None:
    limit = psutil.Process().memory_info().vms + MAX_MEMORY_BYTES
    resource.setrlimit(resource.RLIMIT_AS, (limit, resource.getrlimit(resource.RLIMIT_AS)[1]))
    upload = parent.receive()
    assert isinstance(upload, Upload)
    try:
        log = diagnose_log(upload.content, **upload.options)
        answer = Answer(log.model_dump(mode="json"), "", log.available[:MAX_CHOICES])
    except LogError as error:
        answer = Answer(None, str(error), list(error.columns[:MAX_CHOICES]))
    except MemoryError:
        answer = Answer(None, f"reading it takes over 1 GiB, which is the limit. {ADVICE}", [])
    parent.send(answer)


def serve() -> None:
    connect()[0].serve_forks(_answer)


if __name__ == "__main__":
    from app.web import log_reader  # messages are named by their module, so not this copy of it

    log_reader.serve()
