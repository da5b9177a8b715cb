"""One module as its source is now: imported in the background, then asked about its plug-ins."""

import logging
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from contextlib import closing
from dataclasses import dataclass, field
from typing import Any

from app.catalog import ProblemError
from app.plugins.checker import Checker
from app.plugins.inspectors import Inspector, InspectorLostError, Launcher, PluginError
from app.plugins.loader import RETRY_FAILED_SECONDS, RETRY_FATAL_SECONDS, Key, describe_error
from app.plugins.offers import Entry, StandIn
from app.plugins.stamps import Stamps, is_edited
from optbench.schema.catalog import DatasetInfo

log = logging.getLogger("optbench")
PATIENCE_SECONDS = 4  # from the start of an import, for whoever can do without it
# Nothing tells when the files behind a loader change, so its description expires.
DESCRIPTION_SECONDS = 60


@dataclass
class Outcome:
    stand_ins: dict[Key, StandIn] = field(default_factory=dict)
    error: str | None = None
    is_fatal: bool = False


class Errand:
    """Work on a thread of its own, which any number of requests may wait for or pass by."""

    def __init__(self, work: Callable[["Errand"], Any], last: Any = None) -> None:
        self.future: Future[Any] = Future()
        self._last = last
        self._began = self.ended = float("inf")
        threading.Thread(target=self._run, args=(work,), daemon=True).start()

    @property
    def latest(self) -> Any:
        """Its result, or until then that of the errand which it repeats."""
        return self.future.result() if self.future.done() else self._last

    @property
    def is_young(self) -> bool:
        return not self.future.done() and time.monotonic() < self._began + PATIENCE_SECONDS

    def begin(self) -> None:
        """Starts the clock, now that the plug-in's own code runs."""
        self._began = time.monotonic()

    def wait_briefly(self) -> None:
        while self.is_young:
            wait([self.future], 0.1)

    def _run(self, work: Callable[["Errand"], Any]) -> None:
        try:
            self.future.set_result(work(self))
        except Exception as error:
            self.future.set_exception(error)
        self.ended = time.monotonic()


class Inspection:
    def __init__(
        self,
        launcher: Launcher,
        module: str,
        earlier: Sequence["Inspection"],
        last: "Inspection | None",
    ) -> None:
        """`earlier` are of the modules listed before this one, and `last` is what it replaces."""
        self.module, self._launcher, self._earlier = module, launcher, earlier
        self._modules = [module]
        self._stamps: Stamps = {}
        self.checker: Checker = last.checker if last else Checker(launcher)
        self._importing: Inspector | None = None
        self._descriptions: dict[str, Errand] = {}
        self._lock = threading.Lock()
        self._is_cancelled = False
        self.is_first = not last
        self.is_retry = bool(last and not is_edited(last._stamps))
        self._last = last.outcome if last else Outcome()
        self.errand = Errand(self._inspect, self._last)

    @property
    def outcome(self) -> Outcome:
        outcome: Outcome = self.errand.latest
        return outcome

    @property
    def is_pending(self) -> bool:
        """Whether to wait for a name that it might bring. A retry of a hang will hardly do so."""
        return not self.errand.future.done() and not (self.is_retry and self.outcome.is_fatal)

    @property
    def is_stale(self) -> bool:
        pause = RETRY_FATAL_SECONDS if self.outcome.is_fatal else RETRY_FAILED_SECONDS
        retry_is_due = bool(self.outcome.error) and time.monotonic() > self.errand.ended + pause
        return retry_is_due or is_edited(self._stamps)

    def description(self, name: str) -> Errand:
        """Gives a `DatasetInfo` or a `ProblemError`."""

        def describe(errand: Errand) -> DatasetInfo | ProblemError:
            try:
                # In a process of its own, so that it holds up no other call and keeps no memory.
                with closing(self._launcher.launch()) as inspector:
                    inspector.load(self._modules, lambda _: errand.begin())
                    return DatasetInfo(**inspector.ask("describe", name))
            except PluginError as error:
                return ProblemError(f"The plug-in data set {name} cannot be loaded: {error}")

        with self._lock:
            known = self._descriptions.get(name)
            last = known.latest if known else None
            life = DESCRIPTION_SECONDS if isinstance(last, DatasetInfo) else RETRY_FAILED_SECONDS
            if not known or time.monotonic() > known.ended + life:
                self._descriptions[name] = Errand(describe, last)
            return self._descriptions[name]

    def cancel(self) -> None:
        """Stops its import, if that still goes on."""
        with self._lock:
            self._is_cancelled = True
            if self._importing:
                self._importing.close()

    def _inspect(self, errand: Errand) -> Outcome:
        outcome = self._load(errand)
        if outcome.error and not outcome.is_fatal and not outcome.error.startswith("SyntaxError"):
            # It may count on an earlier module, such as for a task, as it can in a worker.
            for other in self._earlier:
                other.errand.wait_briefly()
            ended = [other for other in self._earlier if other.errand.future.done()]
            if sound := [other.module for other in ended if other.outcome.stand_ins]:
                self._modules = [*sound, self.module]
                outcome = self._load(errand)
        self._earlier = ()
        if outcome.error not in (None, self._last.error) and not self._is_cancelled:
            log.warning("plug-in %s failed to import: %s", self.module, outcome.error)
        return outcome

    def _load(self, errand: Errand) -> Outcome:
        def on_import(stamps: Stamps) -> None:
            self._stamps = stamps | self._stamps
            errand.begin()

        with self._lock:
            self._importing = inspector = self._launcher.launch()
            if self._is_cancelled:
                inspector.close()
        try:
            entries = [Entry(**entry) for entry in inspector.load(self._modules, on_import)]
            outcome = Outcome({each.key: each.stand_in(self.checker.resolve) for each in entries})
        except Exception as error:
            text = str(error) if isinstance(error, PluginError) else describe_error(error)
            outcome = Outcome(error=text, is_fatal=isinstance(error, InspectorLostError))
        is_needed = any(kind == "optimizer" for kind, _ in outcome.stand_ins)
        with self._lock:
            self._importing = None
            if not self._is_cancelled:
                self.checker.reset(self._modules, inspector if is_needed else None)
            if self._is_cancelled or not is_needed:
                inspector.close()
        return outcome
