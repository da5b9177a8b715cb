"""What a client shares with its jobs and studies: the service, and the waiting."""

import atexit
import threading
import time
import weakref
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING

from optbench.client.connection import Connection, configured_url, default_service_is_up
from optbench.client.objects import shared_namer, with_names
from optbench.client.records import is_active, name_of
from optbench.errors import StartError, StillRunningError, UnsendableError
from optbench.views.wording import Json

if TYPE_CHECKING:
    from optbench.client.own_service import OwnService
    from optbench.client.progress import Progress

POLL_SECONDS = 0.1
MAX_POLL_SECONDS = 5
POLL_SHARE = 0.03  # of the time spent asking: a large study is costly to read


@dataclass(frozen=True)
class Options:
    url: str | None
    token: str | None
    workers: int | None
    keep_warm: bool


class Session:
    def __init__(self, options: Options, shows_progress: bool) -> None:
        self._options, self.shows_progress = options, shows_progress
        self._cleanup, self._is_closed = ExitStack(), False
        self.own: OwnService | None = None
        if not (options.url or configured_url() or default_service_is_up()):
            _check_imports()
            from optbench.client import own_service

            self.own = own_service.OwnService(options.workers, options.keep_warm)
            self._cleanup.callback(self.own.close)
            self._close_when_forgotten()
        elif shows_progress:
            _check_imports()
        url = self.own.url if self.own else options.url
        self.connection = self._cleanup.enter_context(Connection(url, options.token))

    def close(self) -> None:
        self._is_closed = True
        self._cleanup.close()

    @contextmanager
    def opened(self) -> Iterator["Session"]:
        """Give an open session. Results outlive their client, so a closed one opens another."""
        if self._is_closed:
            with closing(Session(self._options, self.shows_progress)) as brief:
                yield brief
        else:
            yield self

    @contextmanager
    def connected(self) -> Iterator[Connection]:
        with self.opened() as session:
            yield session.connection

    def get(self, path: str, **query: object) -> Json:
        with self.connected() as connection:
            return connection.get(path, **query)

    def sendable(self, request: Json, taken: Collection[str] = ()) -> Json:
        """Put names in place of a new request's objects, which only our own workers can get."""
        self._check_open()
        namer = self.own.name_of if self.own else shared_namer(self.connection.url)
        return with_names(request, namer, taken)

    def run(self, path: str, work: Json) -> None:
        """Keep the client's own workers, if it has any, running until this work has ended."""
        if self.own and is_active(work):
            self.own.run(path, work)
        elif self.own:
            self.own.release(path)

    def follow(
        self,
        path: str,
        work: Json,
        read: Callable[[Connection], Json],
        progress: "Progress | None",
        timeout: float | None,
    ) -> None:
        """Read the job or the study again and again, until it has ended."""
        deadline = time.monotonic() + (float("inf") if timeout is None else timeout)
        try:
            while True:
                self._check_open()  # by another thread
                began = time.monotonic()
                work = self.connection.retry_while_down(lambda: read(self.connection))
                pause = min(
                    max((time.monotonic() - began) / POLL_SHARE, POLL_SECONDS), MAX_POLL_SECONDS
                )
                if progress:
                    progress.update(work, self._why_waiting(work))
                self.run(path, work)
                if not is_active(work):
                    return
                if (left := deadline - time.monotonic()) <= 0:
                    raise StillRunningError(f"{name_of(work)} is still {work['status']}")
                time.sleep(min(pause, left))
        except KeyboardInterrupt as interrupt:
            if self.own:
                self.own.pause()
            kind, id = name_of(work).split()
            state = "is paused" if self.own else "carries on"
            interrupt.add_note(f"The {kind} {state}. To follow it: client.{kind}({id}).wait()")
            raise

    def _check_open(self) -> None:
        if self._is_closed:
            raise UnsendableError("this client is closed; make a new one")

    def _why_waiting(self, work: Json) -> str | None:
        waiting: str | None = work["waiting"]
        advises_starting_one = "`optbench worker" in (waiting or "")
        return "the workers are starting" if self.own and advises_starting_one else waiting

    def _close_when_forgotten(self) -> None:
        close = self._cleanup.close
        atexit.register(close)
        # The collector may run on the service's own thread, which cannot wait for itself.
        finalizer = weakref.finalize(self, lambda: threading.Thread(target=close).start())
        finalizer.atexit = False
        self._cleanup.callback(finalizer.detach)


def _check_imports() -> None:
    """Refuse a user's `app.py` or `optim.py` that Python would import in place of ours."""
    for name in ("app", "optim"):
        origin = getattr(find_spec(name), "origin", None)
        if origin and not Path(origin).resolve().is_relative_to(
            Path(__file__).resolve().parents[2] / name
        ):
            raise StartError(f"{origin} hides optbench's package `{name}`; give it another name")
