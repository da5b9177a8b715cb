"""The service that a client starts where none is running, and the workers for its work."""

import threading
from contextlib import ExitStack
from typing import Any, NamedTuple

from optbench import hosting
from optbench.client.connection import Connection
from optbench.client.records import is_active, name_of
from optbench.errors import StartError, UnsendableError
from optbench.schema.job import MAX_PRIORITY
from optbench.views.wording import Json


class Crew(NamedTuple):
    device: str
    study_id: str | None  # None if it takes whatever is queued


class OwnService:
    """A client's own service. Its workers stay warm between jobs, if nothing else is queued.

    What else is queued was paused by someone, so a study then gets workers that take only its jobs.
    """

    def __init__(self, workers: int | None, keep_warm: bool) -> None:
        self._cleanup, self._keep_warm = ExitStack(), keep_warm
        self._service = self._cleanup.enter_context(hosting.temporary_service(workers))
        self.url, self.device = self._service.url, self._service.device
        self._connection = self._cleanup.enter_context(Connection(self.url))
        self._cleanup.callback(self.pause)
        self._crews: dict[Crew, hosting.Workers] = {}
        self._work: dict[str, Crew] = {}  # by the path of each unfinished job or study
        self._priority: int | None = None
        self._lock = threading.Lock()
        self._is_closed = False

    def check(self, optimizers: Any) -> None:
        """Refuse an optimizer that only this process has registered, since no worker has it."""
        given = optimizers if isinstance(optimizers, list) else [optimizers]
        names = {
            str(each.get("name") if isinstance(each, dict) else each).lower() for each in given
        }
        local = self._service.registered_here() & names
        for each in self._connection.get("/catalog")["optimizers"] if local else ():
            if each["name"] in local and not each["fingerprint"]:
                raise UnsendableError(
                    f"{each['name']} is registered only in this process, and workers are others. "
                    "Register it in a module, and name that in OPTBENCH_PLUGINS before Client()."
                )

    def priority_ahead_of_paused(self) -> int:
        """Give a priority that puts a new job ahead of the work that Ctrl-C has paused."""
        with self._lock:
            if self._priority is None or not self._work:  # so a batch of jobs asks once
                paused = [
                    job["spec"]["priority"]
                    for job in self._connection.listed("jobs", None, status="queued")
                    if not self._work.keys() & {f"/jobs/{job['id']}", f"/studies/{job['study_id']}"}
                ]
                self._priority = min(max([-1, *paused]) + 1, MAX_PRIORITY)
            return self._priority

    def run(self, path: str, work: Json) -> None:
        """See that workers are running for this job or study."""
        with self._lock:
            if path in self._work or self._is_closed:
                return
            crew = self._crew_for(work)
            if crew not in self._crews:
                try:
                    # Warm workers must outlast a Ctrl-C that is meant for other code.
                    self._crews[crew] = self._service.start_workers(*crew, self._keep_warm)
                except StartError as error:
                    raise StartError(f"{name_of(work)} stays queued: {error}") from None
            self._work[path] = crew

    def release(self, path: str) -> None:
        """Note that this work has ended, and stop the workers that are no longer wanted."""
        with self._lock:
            if not (crew := self._work.pop(path, None)):
                return
            for other in [each for each, theirs in self._work.items() if theirs == crew]:
                if is_active(self._connection.get(other)):
                    return
                del self._work[other]
            if crew.study_id or not self._keep_warm or self._count_queued():
                self._crews.pop(crew).stop()

    def pause(self) -> None:
        with self._lock:
            self._work.clear()
            self._priority = None
            while self._crews:
                self._crews.popitem()[1].stop()

    def close(self) -> None:
        self._is_closed = True
        self._cleanup.close()

    def _crew_for(self, work: Json) -> Crew:
        device = work.get("spec", work)["device"]
        shared = Crew(self.device if device == "any" else device, None)
        if "spec" in work or shared in self._crews:
            return shared
        is_alone = self._count_queued() <= work["progress"]["by_status"].get("queued", 0)
        return shared if self._keep_warm and is_alone else Crew(device, work["id"])

    def _count_queued(self) -> int:
        return int(self._connection.get("/workers")["queued_jobs"])
