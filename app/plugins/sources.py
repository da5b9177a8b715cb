"""Records the source files and the libraries that plug-in modules really import."""

import ast
import builtins
import importlib
import importlib.util
import sys
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, lru_cache
from importlib import metadata
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import ModuleType
from typing import Any, NamedTuple
from unittest.mock import patch

from app.catalog.listing import file_stamps

# Every job records the versions of these, so they are no part of a plug-in.
PLATFORM = {"app", "optbench", "optim", "workers", "torch", "numba", "numpy", "__main__"}
# By name, since a cluster's modules and stacked environments add such folders of their own.
LIBRARY_FOLDERS = {"site-packages", "dist-packages"}

Stamps = dict[str, list[int]]  # by path, as JSON can carry them


def take_stamps(paths: Iterable[str | Path]) -> Stamps:
    names = list(map(str, paths))
    return dict(zip(names, map(list, file_stamps(names)), strict=True))


def is_edited(stamps: Stamps) -> bool:
    return take_stamps(stamps) != stamps


class Module(NamedTuple):
    name: str
    path: Path

    @property
    def package(self) -> str:
        return self.name.partition(".")[0]

    @property
    def folder(self) -> Path:
        """The entry of `sys.path` that it lies under."""
        depth = self.name.count(".") + self.path.name.startswith("__init__.")
        return self.path.parents[min(depth, len(self.path.parents) - 1)]

    @property
    def versions(self) -> tuple[str, ...]:
        """The installed distributions that it came with, as in `timm 1.0.12`."""
        return _versions(self.folder, self.package)


class Code(NamedTuple):
    """The files and libraries that one plug-in module uses."""

    texts: dict[Path, bytes]  # of the files that a researcher may edit
    stamps: Stamps  # of those files, from before they were read
    libraries: set[Module]


class Sources:
    """One round of importing plug-ins. `packages` can be edited wherever they are installed."""

    def __init__(self, packages: Collection[str]) -> None:
        self._packages = packages
        self._texts: dict[Path, bytes] = {}
        self._stamps: Stamps = {}
        self._imports: dict[Path, set[Module]] = defaultdict(set)
        self._running: list[Path | None] = []  # the files being imported; None for a library's
        self._already_there = set(sys.modules)

    @contextmanager
    def recording(self, announce: Callable[[Stamps], None]) -> Iterator[None]:
        """Record the imports made inside. `announce` hears of each file before it is run."""
        run, statement = SourceFileLoader.exec_module, builtins.__import__
        by_name, announced = importlib.import_module, Stamps()

        def run_file(loader: SourceFileLoader, target: ModuleType) -> None:
            module = Module(loader.name, Path(loader.path))
            if is_editable := self._is_editable(module):
                self._note([module], by_library=True)
                self._read(module.path)
                announced[loader.path] = self._stamps[str(module.path)]
                announce(announced)
            self._running.append(module.path if is_editable else None)
            try:
                run(loader, target)
            finally:
                self._running.pop()

        def import_statement(
            name: str, globals: Any = None, locals: Any = None, fromlist: Any = (), level: int = 0
        ) -> ModuleType:
            found = statement(name, globals, locals, fromlist, level)
            if fromlist != []:  # compiled code passes that, and imports only at its first call
                base = found.__name__ if level else name
                self._note_names([base, *(f"{base}.{each}" for each in fromlist or ())])
            return found

        def import_module(name: str, package: str | None = None) -> ModuleType:
            found = by_name(name, package)
            self._note_names([importlib.util.resolve_name(name, package)])
            return found

        with (
            patch.object(SourceFileLoader, "exec_module", run_file),
            patch.object(builtins, "__import__", import_statement),
            patch.object(importlib, "import_module", import_module),
        ):
            yield

    def code_of(self, name: str) -> Code:
        """Collect what a module has imported, however indirectly, and what its functions will."""
        texts: dict[Path, bytes] = {}
        libraries: set[Module] = set()
        imported, named = list(_located([name])), list[Module]()
        while imported or named:
            has_run = bool(imported)
            module = (imported or named).pop()
            if not self._is_editable(module):
                libraries.add(module)
            elif module.path not in texts:
                texts[module.path] = text = self._read(module.path)
                imported += self._imports[module.path] if has_run else ()
                # A third party's package may name thousands of files that it will never load.
                if module.package in self._packages or module.path.parent == module.folder:
                    named += _located(_later_imports(module, text, has_run))
        return Code(texts, {str(path): self._stamps[str(path)] for path in texts}, libraries)

    def forget(self) -> None:
        """Unload the editable modules, also those that a job imported, so that all run again."""
        for module in list(_located(sys.modules.keys() - self._already_there)):
            if self._is_editable(module) and module.name not in self._already_there:
                del sys.modules[module.name]
                _drop_stale_bytecode(module.path)
        sys.path[:] = dict.fromkeys(sys.path)  # a plug-in may add to it at each import

    def _is_editable(self, module: Module) -> bool:
        if module.path.suffix != ".py" or _is_platform(module.name):
            return False
        is_installed = LIBRARY_FOLDERS & {*module.path.parts}
        return module.package in self._packages or not (is_installed or module.versions)

    def _read(self, path: Path) -> bytes:
        if path not in self._texts:
            self._stamps |= take_stamps([path])
            _drop_stale_bytecode(path)
            with suppress(OSError):  # its import will say what is wrong
                self._texts[path] = path.read_bytes()
        return self._texts.get(path, b"")

    def _note_names(self, names: Iterable[str]) -> None:
        if self._running and self._running[-1]:
            caller = Path(sys._getframe(2).f_code.co_filename)
            self._note(_located(names), by_library=caller not in self._texts)

    def _note(self, modules: Iterable[Module], *, by_library: bool) -> None:
        """Record imports, but not those between libraries, which differ from call to call."""
        if self._running and (importer := self._running[-1]):
            self._imports[importer].update(
                module for module in modules if not by_library or self._is_editable(module)
            )


def is_own_code(name: str) -> bool:
    """Tell whether a loaded module is a user's own source file, and not a library's."""
    module = sys.modules.get(name)
    file = vars(module).get("__file__") if isinstance(module, ModuleType) else None
    is_source = isinstance(file, str) and file.endswith(".py") and not _is_platform(name)
    return is_source and module.__name__ == name and LIBRARY_FOLDERS.isdisjoint(file.split("/"))  # type: ignore[union-attr]


def defining(plugin: object) -> set[Module]:
    """Find the modules that define a registered class and its bases."""
    bases = plugin.__mro__ if isinstance(plugin, type) else [plugin]
    names = {getattr(base, "__module__", None) or "" for base in bases}
    return {module for module in _located(names) if module.name in names}


@cache  # as it was when this process loaded the library, whatever has been installed since
def _versions(folder: Path, package: str) -> tuple[str, ...]:
    starts = f"\n{package}/", f"\n{package}."
    return tuple(
        f"{each.name} {each.version}"
        for each in metadata.distributions(path=[str(folder)])
        if any(start in f"\n{each.read_text('RECORD')}" for start in starts)
    )


def _drop_stale_bytecode(path: Path) -> None:
    """Delete outdated bytecode. Python's own check, by size and second, misses a quick edit."""
    with suppress(OSError):
        bytecode = Path(importlib.util.cache_from_source(str(path)))
        if bytecode.stat().st_mtime_ns <= path.stat().st_ctime_ns:
            bytecode.unlink()


def _is_platform(name: str) -> bool:
    package = name.partition(".")[0]
    return package in PLATFORM or package in sys.stdlib_module_names


def _located(names: Iterable[str]) -> Iterator[Module]:
    """Find the files of these modules and of their packages, without running any."""
    for name in names:
        while name and not _is_platform(name):
            with suppress(ImportError, ValueError):
                if (spec := _find(name)) and spec.has_location:
                    yield Module(name, Path(str(spec.origin)))
            name = name.rpartition(".")[0]


def _find(name: str) -> ModuleSpec | None:
    """Find a module. Unlike `find_spec`, this does not run its package, which may hang."""
    package, _, last = name.rpartition(".")
    if not package or name in sys.modules:
        return importlib.util.find_spec(name)
    parent = _find(package)
    folders = parent and parent.submodule_search_locations
    return PathFinder.find_spec(last, list(folders)) if folders else None


@lru_cache(maxsize=1024)  # plug-ins are imported afresh after each job
def _later_imports(module: Module, text: bytes, has_run: bool) -> list[str]:
    """List the imports that are still to come: those in functions, or all if it has not run."""
    try:
        tree = ast.parse(text)
    except (SyntaxError, ValueError):
        return []
    functions = (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef))
    parts = module.name.split(".")[: None if module.path.name == "__init__.py" else -1]
    names = []
    for scope in functions if has_run else [tree]:
        for node in ast.walk(scope):
            if isinstance(node, ast.Import):
                names += [alias.name for alias in node.names]
            elif isinstance(node, ast.ImportFrom):
                base = parts[: len(parts) - node.level + 1] if node.level else []
                base += [node.module] if node.module else []
                names += [".".join([*base, alias.name]) for alias in node.names]
    return names
