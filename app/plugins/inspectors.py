"""Inspectors: the child processes that run plug-in code for the API."""

import sys
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any, TypeVar

from app.children import Child, Exited, Message
from app.plugins.loader import Importing, describe_hang
from app.plugins.offers import Offer
from app.plugins.sources import Stamps
from optim.registry import HyperparameterError

START_SECONDS = 300  # for importing torch, which is no plug-in's fault
BUSY_SECONDS = 1  # then a check gets another inspector, as the last one may never return
Reply = TypeVar("Reply", bound=Message)


class Load(Message):
    """Asks an inspector to import these modules. It answers with `Loaded`."""

    modules: list[str]


class Loaded(Message):
    offers: list[Offer]


class Resolve(Message):
    """Asks an optimizer to check its hyperparameters. The answer is `Values` or `Refused`."""

    optimizer: str
    values: dict[str, Any]
    implementation: str


class TryGroupRates(Message):
    """Asks whether an optimizer gives each group its own rate. The answer is `Values`."""

    optimizer: str
    values: dict[str, Any]


class Describe(Message):
    """Asks for a call of a data set's loader. The `Values` are those of a `DatasetInfo`."""

    dataset: str


class Values(Message):
    values: dict[str, Any]


class Refused(Message):
    hyperparameter: str
    reason: str


class Raised(Message):
    """Answers any request for which a plug-in's code raised an error."""

    error: str


class PluginError(Exception):
    """A plug-in's code raised an error, or did not return."""


class InspectorLostError(PluginError):
    """A plug-in's code hung or crashed, and its process has gone."""


class Inspector:
    """One process, for one caller at a time. Any thread may kill its `child`."""

    def __init__(self, child: Child, seconds: float) -> None:
        self.child, self._seconds = child, seconds
        self._patience: float = START_SECONDS

    def ask(
        self,
        request: Message,
        kind: type[Reply],
        on_import: Callable[[Stamps], None] = lambda _: None,
    ) -> Reply:
        """Return the answer, which is of this `kind`, or raise the plug-in's error."""
        self.child.send(request)
        while isinstance(answer := self.child.receive(self._patience), Importing):
            self._patience = self._seconds
            on_import(answer.stamps)
        if isinstance(answer, kind):
            return answer
        if isinstance(answer, Refused):
            raise HyperparameterError(answer.hyperparameter, answer.reason)
        if isinstance(answer, Raised):
            if isinstance(request, Load):  # the module may be half imported
                self.child.kill()
            raise PluginError(answer.error)
        self.child.kill()
        if isinstance(answer, Exited):
            raise InspectorLostError(f"its process {answer.how}")
        raise InspectorLostError(describe_hang(self._seconds))


class Launcher:
    """Forks inspectors from a process that has imported torch, and starts that when needed."""

    def __init__(self, seconds: float, environment: Mapping[str, str]) -> None:
        self._seconds = seconds
        self._environment = {"PYTHONUNBUFFERED": "1", **environment}  # or a kill would lose prints
        self._source: Child | None = None
        self._lock = threading.Lock()
        self._is_closed = False

    def launch(self) -> Inspector:
        with self._lock:
            if not (self._is_closed or (self._source and self._source.alive)):
                with suppress(OSError):
                    self._source = Child.start(
                        "app.plugins.inspecting_child",
                        defaults=self._environment,
                        output=sys.__stderr__,  # our stdout may be a command's JSON
                    )
            # Without a source it has no process, and the first question reports that.
            child = self._source.fork() if self._source else Child(lambda _: None)
        return Inspector(child, self._seconds)

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            if self._source:
                self._source.kill()


class Checker:
    """Has one module's optimizers check their values, in an inspector that is kept warm."""

    def __init__(self, launcher: Launcher) -> None:
        self._launcher = launcher
        self._modules: list[str] = []
        self._idle: Inspector | None = None
        self._version = self._busy = 0
        self._changed = threading.Condition()

    def reset(self, modules: list[str], inspector: Inspector | None) -> None:
        """Use these modules from now on. `inspector` has just imported them."""
        with self._changed:
            if self._idle:
                self._idle.child.kill()
            self._modules, self._idle = modules, inspector
            self._version += 1
            self._changed.notify()

    def close(self) -> None:
        self.reset(self._modules, None)

    def resolve(self, name: str, values: dict[str, Any], implementation: str) -> dict[str, Any]:
        try:
            return self._ask(Resolve(name, values, implementation))
        except PluginError as error:
            message = f"{name} cannot be built with these values: {error}"
            raise HyperparameterError("hyperparameters", message) from None

    def follows_group_rates(self, name: str, values: dict[str, Any]) -> bool:
        try:
            return bool(self._ask(TryGroupRates(name, values))["follows"])
        except PluginError:  # its jobs will fail too, and say why
            return True

    def _ask(self, request: Message) -> dict[str, Any]:
        with self._changed:
            self._changed.wait_for(lambda: self._idle or not self._busy, BUSY_SECONDS)
            inspector, version, self._idle = self._idle, self._version, None
            self._busy += 1
        try:
            if not (inspector and inspector.child.alive):
                inspector = self._launcher.launch()
                inspector.ask(Load(self._modules), Loaded)
            return inspector.ask(request, Values).values
        finally:
            with self._changed:
                self._busy -= 1
                is_wanted = version == self._version and not self._idle
                if inspector and inspector.child.alive and is_wanted:
                    self._idle = inspector
                elif inspector:
                    inspector.child.kill()
                self._changed.notify()
