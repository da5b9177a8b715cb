"""The service that a client starts where none is running, and the workers for its work."""

import os
import threading
from contextlib import ExitStack, suppress
from typing import Any

from optbench import hosting
from optbench.client.connection import Connection
from optbench.client.objects import checked_title
from optbench.client.records import is_active, name_of
from optbench.errors import OptbenchError, StartError
from optbench.views.wording import Json


class OwnService:
    """A client's own service. Its workers run only the work that the client starts or waits for."""

    def __init__(self, workers: int | None, keep_warm: bool) -> None:
        self._cleanup, self._keep_warm = ExitStack(), keep_warm
        self._service = self._cleanup.enter_context(hosting.temporary_service(workers))
        self.url, self.device = self._service.url, self._service.device
        self._connection = self._cleanup.enter_context(Connection(self.url))
        self._cleanup.callback(self._service.prune_objects)
        self._cleanup.callback(self.pause)
        self._crews: dict[str, hosting.Workers] = {}  # by device
        self._work: dict[str, str] = {}  # the device of each unfinished job or study, by its path
        self._lock = threading.Lock()
        self._is_closed = False
        self._pid, self._relayed = os.getpid(), set[tuple[int, str]]()
        # A fork of this process names its work here, so that one set of workers serves them all.
        heard, self._relay = os.pipe()
        threading.Thread(target=self._run_for_forks, args=(heard,), daemon=True).start()
        self._cleanup.callback(os.close, self._relay)
        self._cleanup.callback(os.write, self._relay, b"\n")

    def name_of(self, kind: str, value: Any) -> tuple[str, str | None]:
        """Hand an object to the workers, or what only this process has registered under a name."""
        if isinstance(value, str):
            given = self._service.registered_only_here(kind, value)
        else:
            given = hosting.given_object(kind, checked_title(kind, value), value)
        return (self._service.store(given), given.title) if given else (value, None)

    def run(self, path: str, work: Json) -> None:
        """See that workers are running for this job or study."""
        if self._is_fork:
            if (os.getpid(), path) not in self._relayed:
                self._relayed.add((os.getpid(), path))
                os.write(self._relay, f"{path}\n".encode())
            return
        with self._lock:
            if path in self._work or self._is_closed:
                return
            device = work.get("spec", work)["device"]
            device = self.device if device == "any" else device
            if device not in self._crews:
                try:
                    # Warm workers must outlast a Ctrl-C that is meant for other code.
                    self._crews[device] = self._service.start_crew(device, self._keep_warm)
                except StartError as error:
                    raise StartError(f"{name_of(work)} stays queued: {error}") from None
            ids = (work["id"], work["study_id"]) if "spec" in work else (None, work["id"])
            self._crews[device].assign(*(each and int(each) for each in ids))
            self._work[path] = device

    def release(self, path: str) -> None:
        """Note that this work has ended, and stop the workers that are no longer wanted."""
        if self._is_fork:
            self._relayed.discard((os.getpid(), path))
            return
        with self._lock:
            if not (device := self._work.pop(path, None)) or self._keep_warm:
                return
            for other in [each for each, theirs in self._work.items() if theirs == device]:
                if is_active(self._connection.get(other)):
                    return
                del self._work[other]
            self._crews.pop(device).stop()

    def pause(self) -> None:
        if self._is_fork:
            return
        with self._lock:
            self._work.clear()
            while self._crews:
                self._crews.popitem()[1].stop()

    def close(self) -> None:
        self._is_closed = True
        if not self._is_fork:
            self._cleanup.close()

    @property
    def _is_fork(self) -> bool:
        return os.getpid() != self._pid

    def _run_for_forks(self, heard: int) -> None:
        with os.fdopen(heard) as lines:
            while path := lines.readline().strip():
                with suppress(OptbenchError):  # the fork's own wait shows what it is waiting for
                    self.run(path, self._connection.get(path))
