"""The training child's line to its supervisor, on which a `Stop` may arrive at any time."""

import io
import itertools
import queue
import threading
import time
from collections.abc import Callable
from typing import IO, Any, cast

from app.children import Message, Parent
from app.settings import PART_BYTES
from workers import messages
from workers.messages import SavePart

ALIVE_SECONDS = 0.25


class Stopped(BaseException):
    """Ends a cancelled job. It is no `Exception`, so that a plug-in's `except` lets it through."""


class Parts(io.RawIOBase):
    """A file that passes its bytes on in parts of one size, and never holds more than one."""

    def __init__(self, take: Callable[[bytes], object]) -> None:
        self._take, self._part = take, bytearray()

    def write(self, data: Any) -> int:
        rest = memoryview(data)
        size = len(rest)
        while rest:
            room = PART_BYTES - len(self._part)
            self._part += rest[:room]
            rest = rest[room:]
            if len(self._part) == PART_BYTES:
                self.send()
        return size

    def send(self) -> None:
        if self._part:
            self._take(bytes(self._part))
            self._part.clear()


class Link:
    def __init__(self, parent: Parent) -> None:
        self._parent, self.send = parent, parent.send
        self._inbox: queue.SimpleQueue[Message] = queue.SimpleQueue()
        self._next_alive = 0.0
        self._stopped: set[int] = set()  # jobs of the present cohort
        threading.Thread(target=self._listen, daemon=True).start()

    def receive(self) -> Message:
        return self._inbox.get()

    def ask_store(self, request: messages.StoreRequest) -> bytes | None:
        """Have the supervisor save or load, and wait until it has."""
        self.send(request)
        answer = self.receive()
        assert isinstance(answer, messages.Stored)
        return answer.data

    def save(self, job_id: int, epoch: int | None, write: Callable[[IO[bytes]], None]) -> None:
        """Store what `write` writes, as this epoch's checkpoint or else as the final weights."""
        numbers = itertools.count()
        parts = Parts(lambda data: self.ask_store(SavePart(job_id, epoch, next(numbers), data)))
        write(cast(IO[bytes], parts))
        parts.send()
        if epoch is not None:
            self.ask_store(messages.KeepCheckpoint(job_id, epoch))

    def load_checkpoint(self, job_id: int) -> bytes:
        """Fetch the job's last checkpoint, which is empty if it has none."""
        whole, numbers = io.BytesIO(), itertools.count()
        while data := self.ask_store(messages.LoadPart(job_id, next(numbers))):
            whole.write(data)
        return whole.getvalue()

    def tick(self, job_id: int) -> None:
        """Show that training goes on. Raises `Stopped` if this job must not."""
        if job_id in self._stopped:
            raise Stopped
        if (now := time.monotonic()) > self._next_alive:
            self._next_alive = now + ALIVE_SECONDS
            self.send(messages.Alive())

    def _listen(self) -> None:
        try:
            while True:
                message = self._parent.receive()
                if isinstance(message, messages.Stop):
                    self._stopped.add(message.job_id)
                    continue
                if isinstance(message, messages.Train):
                    self._stopped.clear()
                self._inbox.put(message)
        finally:  # as when a checkpoint does not fit in memory
            self._parent.leave()
