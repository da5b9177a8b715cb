"""Imports one version of one module in the background, and keeps what it offers."""

import logging
import math
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

from app.catalog import ProblemError
from app.catalog.plugins import Key
from app.plugins.inspectors import (
    Checker,
    Describe,
    Inspector,
    InspectorLostError,
    Launcher,
    Load,
    Loaded,
    PluginError,
    Values,
)
from app.plugins.loader import RETRY_FAILED_SECONDS, RETRY_FATAL_SECONDS, describe_error
from app.plugins.offers import Offer
from app.plugins.sources import Stamps, is_edited
from optbench.schema.catalog import DatasetInfo, ModelInfo, ProblemInfo, TaskInfo

log = logging.getLogger("optbench")
PATIENCE_SECONDS = 4  # how long a request waits for an import or a loader that it can do without
# Nothing tells when the files behind a loader change, so its description expires.
DESCRIPTION_SECONDS = 60
Result = TypeVar("Result")
Description = DatasetInfo | ProblemError | None  # None until the loader has first returned


@dataclass
class Outcome:
    offers: dict[Key, Offer] = field(default_factory=dict)
    infos: dict[Key, Any] = field(default_factory=dict)  # a `Recipe`, `ModelInfo` or `TaskInfo`
    error: str | None = None
    is_fatal: bool = False  # if the import hung or crashed

    @property
    def origins(self) -> dict[Key, str]:
        return {key: offer.origin for key, offer in self.offers.items()}


class BackgroundTask(Generic[Result]):
    """Work on a thread of its own, which any number of requests may wait for or pass by."""

    def __init__(self, work: Callable[["BackgroundTask[Result]"], Result], last: Result) -> None:
        self.future: Future[Result] = Future()
        self._last = last
        self._began = self.ended = math.inf
        threading.Thread(target=self._run, args=(work,), daemon=True).start()

    @property
    def latest(self) -> Result:
        """Its result, or the last one until it has its own."""
        return self.future.result() if self.future.done() else self._last

    @property
    def is_young(self) -> bool:
        return not self.future.done() and time.monotonic() < self._began + PATIENCE_SECONDS

    def begin(self) -> None:
        """Start the clock, now that the plug-in's own code runs."""
        self._began = time.monotonic()

    def wait_briefly(self) -> None:
        while self.is_young:
            wait([self.future], 0.1)

    def _run(self, work: Callable[["BackgroundTask[Result]"], Result]) -> None:
        try:
            self.future.set_result(work(self))
        except Exception as error:
            self.future.set_exception(error)
        self.ended = time.monotonic()


class Inspection:
    """One import of a module. An edit or a retry makes a new one."""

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
        # It outlasts an edit, so that a request that is under way still has a warm inspector.
        self.checker: Checker = last.checker if last else Checker(launcher)
        self._importing: Inspector | None = None
        self._descriptions: dict[str, BackgroundTask[Description]] = {}
        self._lock = threading.Lock()
        self._is_cancelled = False
        self.is_first = not last
        self.is_retry = bool(last and not is_edited(last._stamps))
        self._last: Outcome = last.task.latest if last else Outcome()
        self.task: BackgroundTask[Outcome] = BackgroundTask(self._inspect, self._last)

    @property
    def is_pending(self) -> bool:
        """Whether to wait for its import. Do not wait for a module that hung last time."""
        return not self.task.future.done() and not (self.is_retry and self.task.latest.is_fatal)

    @property
    def is_stale(self) -> bool:
        """Whether the module has been edited, or has failed and is due for another try."""
        outcome = self.task.latest
        pause = RETRY_FATAL_SECONDS if outcome.is_fatal else RETRY_FAILED_SECONDS
        retry_is_due = bool(outcome.error) and time.monotonic() > self.task.ended + pause
        return retry_is_due or is_edited(self._stamps)

    def description(self, name: str) -> BackgroundTask[Description]:
        """Start a call of a data set's loader, unless a recent one has described it."""

        def describe(task: BackgroundTask[Description]) -> Description:
            # In a process of its own, so that it holds up no other call and keeps no memory.
            inspector = self._launcher.launch()
            try:
                inspector.ask(Load(self._modules), Loaded, lambda _: task.begin())
                found = inspector.ask(Describe(name), Values).values
                return (ProblemInfo if found["kind"] == "problem" else DatasetInfo)(**found)
            except PluginError as error:
                if getattr(self.task.latest.infos.get(("model", name)), "task", "") == "problem":
                    return ProblemError(f"The problem {name} cannot be used: {error}")
                return ProblemError(f"The plug-in data set {name} cannot be loaded: {error}")
            finally:
                inspector.child.kill()

        with self._lock:
            known = self._descriptions.get(name)
            last = known.latest if known else None
            life = DESCRIPTION_SECONDS if isinstance(last, DatasetInfo) else RETRY_FAILED_SECONDS
            if not known or time.monotonic() > known.ended + life:
                self._descriptions[name] = BackgroundTask(describe, last)
            return self._descriptions[name]

    def describe(self, name: str, *, is_urgent: bool) -> DatasetInfo:
        """Describe a data set. An urgent call takes an old description, and waits only briefly."""
        task = self.description(name)
        if not is_urgent:
            task.future.result()
        elif not task.latest:
            task.wait_briefly()
        if isinstance(found := task.latest, DatasetInfo):
            return found
        raise ProblemError(str(found or f"The plug-in data set {name} is still being loaded."))

    def cancel(self) -> None:
        """Stop its import, if that still goes on."""
        with self._lock:
            self._is_cancelled = True
            if self._importing:
                self._importing.child.kill()

    def _inspect(self, task: BackgroundTask[Outcome]) -> Outcome:
        outcome = self._load(task)
        if outcome.error and not outcome.is_fatal and not outcome.error.startswith("SyntaxError"):
            # It may count on an earlier module, such as for a task, as it can in a worker.
            for other in self._earlier:
                other.task.wait_briefly()
            ended = [other for other in self._earlier if other.task.future.done()]
            if sound := [other.module for other in ended if other.task.latest.offers]:
                self._modules = [*sound, self.module]
                outcome = self._load(task)
        self._earlier = ()
        if outcome.error not in (None, self._last.error) and not self._is_cancelled:
            log.warning("plug-in %s failed to import: %s", self.module, outcome.error)
        return outcome

    def _load(self, task: BackgroundTask[Outcome]) -> Outcome:
        def on_import(stamps: Stamps) -> None:
            self._stamps = stamps | self._stamps
            task.begin()

        with self._lock:
            self._importing = inspector = self._launcher.launch()
            if self._is_cancelled:
                inspector.child.kill()
        try:
            loaded = inspector.ask(Load(self._modules), Loaded, on_import)
            offers = {offer.key: offer for offer in loaded.offers}
            outcome = Outcome(offers, {key: self._info(offer) for key, offer in offers.items()})
        except Exception as error:
            text = str(error) if isinstance(error, PluginError) else describe_error(error)
            outcome = Outcome(error=text, is_fatal=isinstance(error, InspectorLostError))
        has_optimizers = any(kind == "optimizer" for kind, _ in outcome.offers)
        with self._lock:
            self._importing = None
            if not self._is_cancelled:
                self.checker.reset(self._modules, inspector if has_optimizers else None)
            if self._is_cancelled or not has_optimizers:
                inspector.child.kill()
        return outcome

    def _info(self, offer: Offer) -> object:
        if offer.kind == "optimizer":
            return offer.recipe(self.checker)
        model = {"model": ModelInfo, "task": TaskInfo}.get(offer.kind)
        return model(**offer.details) if model else None
