"""The training child's line to its supervisor, on which a `Stop` may arrive at any time."""

import queue
import threading
import time

from app.children import Message, Parent
from workers import messages

ALIVE_SECONDS = 0.25


class Stopped(BaseException):
    """Ends a cancelled job. It is no `Exception`, so that a plug-in's `except` lets it through."""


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
        return answer.checkpoint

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
