"""Carries what a training child prints to its supervisor, and tells whose it is.

The child's stdout and stderr are one pipe, so C code and a crash's last words arrive too. Before
it runs a job's code, the child writes a label into that pipe.
"""

import ctypes
import os
import re
import sys
import threading
import warnings
import weakref
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from app.children.messages import wait

LABEL = re.compile(rb"\x00\x01job (\d+) (\w+)\x00")
UNFINISHED_LABEL = re.compile(rb"\x00(\x01[\w ]{0,40})?\Z")
HEADINGS = {
    b"imports": b"[optbench] Importing the plug-ins:\n",
    b"rehearsal": b"[optbench] A rehearsal, on a throwaway model:\n",
    b"run": b"[optbench] The run itself:\n",
}
PIPE_BYTES = 1 << 16
MOST_READS = 16  # at a time, which empties any pipe but does not wait for a flood to end


def label(job_id: int, part: str = "run") -> None:
    """In the child, give what is printed from now on to this job, or with 0, to none."""
    with suppress(OSError):  # a plug-in may have closed it
        os.write(2, f"\x00\x01job {job_id} {part}\x00".encode())


@contextmanager
def muted() -> Iterator[None]:
    """Hide prints and warnings, and skip breakpoints, in steps that are not the run's own."""
    hook, sys.breakpointhook = sys.breakpointhook, lambda *_, **__: None
    try:
        with (
            warnings.catch_warnings(),  # or each would count as shown
            Path(os.devnull).open("r+b") as nothing,
            redirected([0, 1, 2], nothing.fileno()),
        ):
            yield
    finally:
        sys.breakpointhook = hook


@contextmanager
def redirected(descriptors: Iterable[int], target: int) -> Iterator[None]:
    """Point standard streams elsewhere, for C code as well as Python."""
    with ExitStack() as stack:
        _flush()
        for descriptor in descriptors:
            stack.callback(os.close, saved := os.dup(descriptor))
            stack.callback(os.dup2, saved, descriptor)
            os.dup2(target, descriptor)
        stack.callback(_flush)
        yield


def _flush() -> None:
    sys.stdout.flush()
    sys.stderr.flush()
    ctypes.CDLL(None).fflush(None)


class Output:
    """The supervisor's end of the pipe. All that comes is also passed on to its own stderr."""

    def __init__(self) -> None:
        self._pipe, end = os.pipe()
        self.child_end = os.fdopen(end, "wb")  # to be closed once the child has it
        os.set_blocking(self._pipe, False)
        weakref.finalize(self, os.close, self._pipe)
        self._lock = threading.Lock()
        self._job_id, self._part, self._rest = 0, b"run", b""
        self._texts: dict[int, bytes] = {}
        self._parts: dict[int, bytes] = {}  # in which each job last printed
        # The child must never wait for a supervisor that is busy with the database.
        threading.Thread(target=self._listen, daemon=True).start()

    def take(self) -> dict[int, bytes]:
        """Return what each job has printed since the last call."""
        self._read()
        with self._lock:
            texts, self._texts = self._texts, {}
        return texts

    def _listen(self) -> None:
        while wait([self._pipe], None) and self._read():
            pass

    def _read(self) -> bool:
        """Read what is in the pipe. Returns False once it has closed."""
        with self._lock, suppress(BlockingIOError):
            for _ in range(MOST_READS):
                if not (chunk := os.read(self._pipe, PIPE_BYTES)):
                    return False
                self._sort(self._rest + chunk)
        return True

    def _sort(self, data: bytes) -> None:
        start = 0
        for found in LABEL.finditer(data):
            self._add(data[start : found.start()])
            self._job_id, self._part, start = int(found[1]), found[2], found.end()
            if not self._job_id:
                self._parts.clear()
        cut = UNFINISHED_LABEL.search(data, start)
        end = cut.start() if cut else len(data)
        self._add(data[start:end])
        self._rest = data[end:]

    def _add(self, text: bytes) -> None:
        if not text:
            return
        if self._part != b"repeat":  # of another job's traceback
            with suppress(OSError):
                os.write(2, text)
        if job_id := self._job_id:
            from optbench.schema.inside import clip_log  # a worker starts its child before pydantic

            if self._parts.get(job_id, b"run") != self._part:
                text = HEADINGS.get(self._part, b"") + text
            self._parts[job_id] = self._part
            self._texts[job_id] = clip_log(self._texts.get(job_id, b"") + text)
