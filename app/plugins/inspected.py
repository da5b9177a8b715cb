"""Plug-ins as the API sees them: stand-ins in the registries, for the length of one request.

A request waits only for the names that it uses, so a broken module holds up nobody else.
"""

import threading
from collections.abc import Container, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, wait
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import cast

from app.catalog import ProblemError, dataset_names
from app.catalog.info import STANDARD_DATASETS, STANDARD_MODELS, STANDARD_TASKS
from app.catalog.plugins import Kind, Registered, in_effect
from app.plugins.inspection import Inspection
from app.plugins.inspectors import Launcher
from app.plugins.loader import Key, find_clash
from app.plugins.waiting import waiter
from app.settings import Settings
from optbench.schema.catalog import DatasetInfo
from optim import registry

EDIT_POLL_SECONDS = 0.25
STANDARD: dict[str, Container[str]] = {
    "dataset": STANDARD_DATASETS,
    "model": STANDARD_MODELS,
    "task": STANDARD_TASKS,
}
_view: ContextVar["View | None"] = ContextVar("view", default=None)


class InspectedPlugins:
    def __init__(self, settings: Settings) -> None:
        self.data_dir = settings.data
        self.fingerprints: Mapping[Key, str] = Fingerprints(self)
        self._modules = registry.plugin_modules()
        self._launcher = Launcher(settings.plugin_seconds)
        self._inspections: dict[str, Inspection] = {}
        self._lock = threading.Lock()
        self.inspections()

    @contextmanager
    def current(self) -> Iterator["View"]:
        """Puts the stand-ins in the registries, for this thread. It waits for nothing."""
        if view := _view.get():
            yield view
            return
        view = View(self)
        with ExitStack() as cleanup:
            if self._modules:
                cleanup.callback(_view.reset, _view.set(view))
                cleanup.callback(waiter.reset, waiter.set(view.wait_for))
                cleanup.callback(in_effect.reset, in_effect.set(view.registered))
                cleanup.callback(registry.stand_ins.reset, registry.stand_ins.set(view.recipes))
            yield view

    def inspections(self) -> list[Inspection]:
        """One for each module, begun again if it has been edited."""
        current: list[Inspection] = []
        with self._lock:
            for module in self._modules:
                last = self._inspections.get(module)
                if not last or last.is_stale:
                    self._inspections[module] = Inspection(self._launcher, module, [*current], last)
                    if last:
                        last.cancel()
                current.append(self._inspections[module])
        return current

    def close(self) -> None:
        with self._lock:
            for inspection in self._inspections.values():
                inspection.cancel()
                inspection.checker.close()
        self._launcher.close()


class View:
    """What one request sees. A module that is being imported again shows as it last was."""

    def __init__(self, plugins: InspectedPlugins) -> None:
        self.recipes: dict[str, registry.Recipe] = {}
        self.registered = Registered(describe=self._describe)
        self.errors: dict[str, str] = {}  # by module
        self.fingerprints: dict[Key, str] = {}
        self._plugins = plugins
        self._is_listing = False
        self._update()

    def is_settled(self, key: Key) -> bool:
        return self._sources[key] not in self._pending

    def wait_for(self, kind: str, name: str) -> Mapping[str, str]:
        """Until it is known whether there is such a plug-in, and what it is like now."""
        while not self._is_listing and (awaited := self._could_bring(kind, name.lower())):
            wait([each.errand.future for each in awaited], EDIT_POLL_SECONDS, FIRST_COMPLETED)
            self._update()
        return self.errors

    def wait_for_listing(self) -> None:
        """Gives every import and loader a few seconds. Slower ones then show as errors."""
        self._is_listing = True
        for inspection in self._pending:
            if not inspection.is_retry:
                inspection.errand.wait_briefly()
        self._update()
        for inspection in self._pending:
            if not (inspection.is_retry and inspection.module in self.errors):
                self.errors[inspection.module] = "it is still being imported"
        for (kind, name), source in self._sources.items():
            if kind == "dataset":
                source.description(name)  # all at once

    def _update(self) -> None:
        inspections = self._plugins.inspections()
        # Noted first: one that ends meanwhile must not pass for settled with its last outcome.
        self._pending = [inspection for inspection in inspections if inspection.is_pending]
        self._sources: dict[Key, Inspection] = {}
        for known in self.recipes, self.registered, self.errors, self.fingerprints:
            known.clear()
        taken: dict[Key, str] = {}
        for inspection in inspections:
            outcome = inspection.outcome
            origins = {key: each.entry.origin for key, each in outcome.stand_ins.items()}
            if error := outcome.error or find_clash(taken, origins):
                self.errors[inspection.module] = error
                continue
            for (kind, name), stand_in in outcome.stand_ins.items():
                if (kind, name) in taken:  # one module imports another
                    continue
                self._sources[kind, name] = inspection
                self.fingerprints[kind, name] = stand_in.entry.fingerprint
                if kind == "optimizer":
                    self.recipes[name] = stand_in.info
                else:
                    self.registered.add(cast(Kind, kind), name, stand_in.placeholder, stand_in.info)
            taken |= origins

    def _could_bring(self, kind: str, name: str) -> list[Inspection]:
        if source := self._sources.get((kind, name)):
            return [source] if source in self._pending else []
        if not self._pending or name in STANDARD.get(kind, registry.recipes()):
            return []
        if kind == "dataset" and name in map(str.lower, dataset_names(self._plugins.data_dir)):
            # Files of that name may only be what a plug-in's loader reads.
            return [each for each in self._pending if each.is_first and each.errand.is_young]
        return self._pending

    def _describe(self, name: str) -> DatasetInfo:
        errand = self._sources["dataset", name].description(name)
        if not self._is_listing:
            errand.future.result()
        elif not errand.latest:
            errand.wait_briefly()
        if isinstance(found := errand.latest, DatasetInfo):
            return found
        raise ProblemError(str(found or f"The plug-in data set {name} is still being loaded."))


class Fingerprints(Mapping[Key, str]):
    """Of each plug-in's source as it is now, as a worker would record it.

    Looking one up waits for its module. Listing them waits for none, and leaves out any that is
    being imported again.
    """

    def __init__(self, plugins: InspectedPlugins) -> None:
        self._plugins = plugins

    def __getitem__(self, key: Key) -> str:
        with self._plugins.current() as view:
            view.wait_for(*key)
            return view.fingerprints[key]

    def __iter__(self) -> Iterator[Key]:
        with self._plugins.current() as view:
            return filter(view.is_settled, list(view.fingerprints))

    def __len__(self) -> int:
        return sum(1 for _ in self)
