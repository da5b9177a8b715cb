"""Gives each of the API's requests a catalog, from what inspectors have found in the plug-ins.

A request waits only for the names that it uses, so a broken module holds up nobody else.
"""

import threading
from collections.abc import Collection, Iterable, Mapping
from concurrent.futures import FIRST_COMPLETED, wait
from dataclasses import dataclass, replace
from typing import Any

from app.catalog import Catalog
from app.catalog.info import STANDARD_MODELS, STANDARD_TASKS
from app.catalog.kinds.plugin import PluginData
from app.catalog.plugins import Key
from app.plugins.inspection import Inspection, Outcome
from app.plugins.inspectors import Launcher
from app.plugins.loader import find_clash, is_built_in
from app.plugins.objects import Objects
from app.settings import Settings
from optbench.schema.catalog import DatasetInfo
from optim import registry

EDIT_POLL_SECONDS = 0.25


@dataclass
class InspectedData(PluginData):
    """A plug-in's data set, whose loader runs in an inspector."""

    inspection: Inspection
    is_urgent: bool

    def describe(self) -> DatasetInfo:
        return self.inspection.describe(self.name, is_urgent=self.is_urgent)


class InspectedPlugins:
    def __init__(self, settings: Settings, objects: Objects | None = None) -> None:
        """Only a client's own service has `objects`, and it inspects each when it is named."""
        self._data_dir, self._objects = settings.data, objects
        self._modules = registry.plugin_modules()
        self._launcher = Launcher(settings.plugin_seconds, objects.environment if objects else {})
        self._of_objects: dict[str, Inspection] = {}  # by the object's name
        self._inspections: dict[str, Inspection] = {}
        self._lock = threading.Lock()
        self._refresh()

    def catalog(self, needs: Iterable[Key] = ()) -> Catalog:
        """Return the catalog once it is known what these names mean. No other import is awaited."""
        wanted = {(kind, name.lower()) for kind, name in needs}
        objects = self._inspect_objects({name for _, name in wanted})
        while True:
            catalog, pending, sources = self._gather(objects)
            awaited = {
                inspection.task.future
                for need in wanted
                for inspection in _could_bring(need, catalog, pending, sources.get(need))
            }
            if not awaited:
                return catalog
            wait(awaited, EDIT_POLL_SECONDS, FIRST_COMPLETED)

    def listing(self) -> Catalog:
        """Return a catalog to show. Imports and loaders get a few seconds, then count as errors."""
        for inspection in self._refresh():
            if not inspection.is_retry:
                inspection.task.wait_briefly()
        catalog, pending, sources = self._gather(self._inspect_objects(()), is_urgent=True)
        for (kind, name), inspection in sources.items():
            if kind == "dataset":
                inspection.description(name)  # so that all loaders run at once
        unfinished = {
            inspection.module: "it is still being imported"
            for inspection in pending
            if not (inspection.is_retry and inspection.module in catalog.errors)
        }
        return replace(catalog, errors={**catalog.errors, **unfinished})

    def close(self) -> None:
        with self._lock:
            for inspection in *self._inspections.values(), *self._of_objects.values():
                inspection.cancel()
                inspection.checker.close()
        self._launcher.close()

    def _refresh(self) -> list[Inspection]:
        """Return each module's inspection, and start a new one where that is stale."""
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

    def _inspect_objects(self, names: Collection[str]) -> dict[str, Inspection]:
        """Wait for the stored objects of these names, and add the optimizers named before."""
        found = self._objects.module_of if self._objects else lambda _: None
        modules = {name: module for name in names if (module := found(name))}
        with self._lock:
            for name, module in modules.items():
                last = self._of_objects.get(name)
                if not last or last.task.latest.error or last.is_stale:
                    self._of_objects[name] = Inspection(self._launcher, module, [], None)
                    if last:
                        last.checker.close()
            known = dict(self._of_objects)
        wait([known[name].task.future for name in modules])
        for name in known.keys() - modules.keys() if modules else ():
            known[name].checker.close()  # or each edit would leave a process behind
        return {
            name: inspection
            for name, inspection in known.items()
            if name in modules or ("optimizer", name) in inspection.task.latest.offers
        }

    def _gather(
        self, objects: Mapping[str, Inspection], *, is_urgent: bool = False
    ) -> tuple[Catalog, list[Inspection], dict[Key, Inspection]]:
        """Return the catalog as it stands, the unfinished imports, and each plug-in's import."""
        if not (inspections := self._refresh()) and not objects:
            return Catalog.of_this_process(self._data_dir), [], {}
        # Noted first, or one that ends meanwhile would pass for finished with its last outcome.
        pending = [inspection for inspection in inspections if inspection.is_pending]
        found, errors, sources = Outcome(), {}, {}
        for inspection in inspections:
            outcome = inspection.task.latest
            if error := outcome.error or find_clash(found.origins, outcome.origins):
                errors[inspection.module] = error
                continue
            for key, offer in outcome.offers.items():
                if key not in sources:  # one module may import another
                    found.offers[key], found.infos[key] = offer, outcome.infos[key]
                    sources[key] = inspection
        for name, inspection in objects.items():
            outcome = inspection.task.latest
            errors |= {name: outcome.error} if outcome.error else {}
            for key in (key for key in outcome.offers if key[1] == name):
                found.offers[key], found.infos[key] = outcome.offers[key], outcome.infos[key]
                sources[key] = inspection

        def of_kind(wanted: str) -> dict[str, Any]:
            return {name: info for (kind, name), info in found.infos.items() if kind == wanted}

        catalog = Catalog(
            self._data_dir,
            optimizers=registry.recipes() | of_kind("optimizer"),
            models=STANDARD_MODELS | of_kind("model"),
            tasks=STANDARD_TASKS | of_kind("task"),
            plugin_datasets=[
                InspectedData(name, self._data_dir, sources["dataset", name], is_urgent)
                for name in of_kind("dataset")
            ],
            fingerprints={key: offer.fingerprint for key, offer in found.offers.items()},
            errors=errors,
            outdated=frozenset(key for key, source in sources.items() if source in pending),
        )
        return catalog, pending, sources


def _could_bring(
    need: Key, catalog: Catalog, pending: list[Inspection], source: Inspection | None
) -> list[Inspection]:
    """Pick the unfinished imports that could define this name. `source` defined it last time."""
    kind, name = need
    if source:
        return [source] if source in pending else []
    if not pending or is_built_in(kind, name):
        return []
    if kind == "dataset" and name in map(str.lower, catalog.dataset_names()):
        # Files of that name may only be what a plug-in's loader reads.
        return [each for each in pending if each.is_first and each.task.is_young]
    return pending
