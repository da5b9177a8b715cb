"""Imports plug-in modules into this process, which must be one that can be thrown away."""

import importlib
import sys
import time
from collections.abc import Callable, Container, Mapping, Sequence
from functools import partial
from pathlib import Path

from app import catalog
from app.catalog.info import STANDARD_DATASETS, STANDARD_MODELS, STANDARD_TASKS
from app.catalog.plugins import Key, registered
from app.children import Message
from app.plugins.fingerprints import fingerprint
from app.plugins.objects import PREFIX, Objects, restore_path
from app.plugins.sources import Code, Sources, Stamps, defining, is_edited, take_stamps
from optim import registry

# A module can be mended without an edit, as by installing what it imports.
RETRY_FAILED_SECONDS = 10
RETRY_FATAL_SECONDS = 60  # after a hang or a crash, which a busy machine may have caused
MAX_ERROR_LENGTH = 500
BUILT_IN: dict[str, Container[str]] = {
    "model": STANDARD_MODELS,
    "dataset": STANDARD_DATASETS,
    "task": STANDARD_TASKS,
}


class Importing(Message):
    """A child sends this before it runs each of a plug-in's files, which may never return."""

    module: str | None  # None after the last
    stamps: Stamps


class LibraryChangedError(Exception):
    """A library that this process has loaded was changed, which only a new process will see."""


class Plugins:
    def __init__(self, modules: Sequence[str] | None = None, *, lazily: bool = False) -> None:
        """Import these modules, or the configured ones. `lazily` leaves that to `reload`."""
        self.modules = registry.plugin_modules() if modules is None else modules
        self.errors: dict[str, str] = {}  # by module. One that fails offers nothing.
        self.skipped: Mapping[str, str] = {}
        self.fingerprints: dict[Key, str] = {}
        self.stamps: dict[str, Stamps] = {}  # by module
        self._library_stamps: Stamps = {}  # from when each file was first loaded
        self._sources: Sources | None = None
        self._loaded_at = 0.0
        self._objects = Objects.of_this_process()
        if self.modules:
            # A console script leaves the working directory off the path.
            sys.path.append(str(Path.cwd()))
            if not lazily:
                self.reload()

    @property
    def is_stale(self) -> bool:
        retry_is_due = time.monotonic() > self._loaded_at + RETRY_FAILED_SECONDS
        has_failed = self.errors != self.skipped
        return any(map(is_edited, self.stamps.values())) or (has_failed and retry_is_due)

    def names(self) -> list[str]:
        return sorted(f"{kind} {name}" for kind, name in self.fingerprints)

    def reload(
        self,
        skipped: Mapping[str, str] | None = None,
        announce: Callable[[str, Stamps], None] = lambda module, stamps: None,
    ) -> None:
        """Import every module afresh, but for the `skipped` ones, which come with their errors.

        `announce` is called before each file is run, since that may never return.
        """
        if is_edited(self._library_stamps):
            raise LibraryChangedError("a library that a plug-in uses has changed")
        importlib.invalidate_caches()
        self.skipped = skipped or {}
        self.errors, self.stamps = dict(self.skipped), {}
        is_clean = False  # what a failed module registered is removed by starting again
        while not is_clean:
            sources = self._start_afresh()
            is_clean = all(
                self._import(module, sources, partial(announce, module))
                for module in self.modules
                if module not in self.errors
            )
        self._loaded_at = time.monotonic()

    def include_object(self, name: str, announce: Callable[[str, Stamps], None]) -> bool:
        """Import the stored object of this name, until the next `reload`. Tell if there is one."""
        module = self._objects and self._objects.module_of(name)
        if module and module not in (*self.stamps, *self.errors):
            assert self._sources
            self._import(module, self._sources, partial(announce, module))
        return bool(module)

    def _start_afresh(self) -> Sources:
        registry.forget_plugins()
        catalog.forget_plugins()
        self.fingerprints = {}
        if self._sources:
            self._sources.forget()
        restore_path()
        every = *self.modules, *registry.plugin_modules()
        self._sources = Sources({module.partition(".")[0] for module in every})
        return self._sources

    def _import(self, module: str, sources: Sources, announce: Callable[[Stamps], None]) -> bool:
        """Import one module. Returns False if it failed after it had registered something."""
        before = origins()
        announce({})
        try:
            if self._objects and module.startswith(PREFIX):
                self._objects.put_on_path(module)
            with sources.recording(announce):
                importlib.import_module(module)
            if clash := find_clash(before, origins()):
                raise ValueError(clash)
        except (Exception, SystemExit) as error:
            self.errors[module] = describe_error(error)
        code = sources.code_of(module)
        self.stamps[module] = code.stamps
        if module not in self.errors:
            for key, plugin in _registered().items():
                if key not in self.fingerprints:
                    self.fingerprints[key] = self._fingerprint(module, code, plugin)
        announce(self.stamps[module])
        return module not in self.errors or origins() == before

    def _fingerprint(self, module: str, code: Code, plugin: object) -> str:
        """Hash the module's code, and the library files that define the registered class."""
        bases = {each for each in defining(plugin) if each.path not in code.texts}
        stamps = take_stamps(each.path for each in code.libraries | bases)
        self._library_stamps = stamps | self._library_stamps
        self.stamps[module] |= stamps
        texts = [*code.texts.values(), *(each.path.read_bytes() for each in bases)]
        return fingerprint(texts, {v for each in code.libraries | bases for v in each.versions})


def origins() -> dict[Key, str]:
    """Give the full name of each registered plug-in's class or function."""
    return {
        key: f"{plugin.__module__}.{getattr(plugin, '__qualname__', type(plugin).__name__)}"
        for key, plugin in _registered().items()
    }


def is_built_in(kind: str, name: str) -> bool:
    if kind == "optimizer":
        return name in registry.recipes() and not registry.recipes()[name].plugin
    return name in BUILT_IN[kind]


def find_clash(earlier: Mapping[Key, str], later: Mapping[Key, str]) -> str | None:
    """Describe the first name to which two modules give different meanings, if there is one."""
    for (kind, name), origin in later.items():
        if (first := earlier.get((kind, name), origin)) != origin:
            return f"the {kind} {name} is already registered, for {first}"
    return None


def describe_error(error: BaseException) -> str:
    text = f"{type(error).__name__}: {error}"[:MAX_ERROR_LENGTH]
    return text.encode(errors="replace").decode()  # a response cannot hold a lone surrogate


def describe_hang(seconds: float) -> str:
    return f"it did not return in {seconds:g} s. Raise OPTBENCH_PLUGIN_SECONDS if it needs longer"


def _registered() -> dict[Key, object]:
    kinds: dict[str, Mapping[str, object]] = {
        "optimizer": {name: r.plugin for name, r in registry.recipes().items() if r.plugin},
        "model": registered("model"),
        "dataset": registered("dataset"),
        "task": registered("task"),
    }
    return {(kind, name): plugin for kind in kinds for name, plugin in kinds[kind].items()}
