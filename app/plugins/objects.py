"""Keeps the objects that a client hands to its own workers, in files that only this user can read.

An object's name ends in a hash of its code and data, so an edit makes another object. Its folder
holds a small plug-in module, which loads and registers it. From there on it is like any plug-in.
"""

import importlib
import json
import os
import pickle
import re
import shutil
import sys
import tempfile
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from app.catalog import plugins
from app.digest import digest
from app.errors import SetupError
from app.settings import Settings, load_settings
from optbench.errors import BuildError
from optim import registry
from optim.engine.admission import admitted
from optim.registry.plugin_rule import rule_behind

if TYPE_CHECKING:
    from app.plugins.pickling import Pickled

VARIABLE = "OPTBENCH_OWN_OBJECTS"  # the folder, which only a client's own processes are told
PREFIX = "optbench_object_"
NAME = re.compile(r"[a-z0-9][a-z0-9._+-]{0,49}-([0-9a-f]{10})")
KINDS = {"optimizer": "optimizer", "problem": "dataset"}  # what a job names each kind as
GRACE_SECONDS = 3600  # for another client to queue a job of what it has stored
MODULE = """\
{imports}
from app.plugins.objects import register_stored


def imported_when_called():
    pass{later_imports}


register_stored({name!r})
"""
_added_paths: list[str] = []
_sent: dict[str, "Given"] = {}  # the optimizers that this process has stored


class Given(NamedTuple):
    """An optimizer's class or a rule, or a problem or its function, as the user gave it."""

    kind: str  # "optimizer" or "problem"
    title: str
    value: Any
    keywords: dict[str, Any]  # of `optim.register`

    def pickled(self) -> tuple[str, "Pickled"]:
        """Return its name, and its pickle."""
        from app.plugins.pickling import pickled

        if rule := rule_behind(self.value):
            admitted(rule)  # as any use of it would, which changes the class
        found = pickled(
            rule or self.value, self.title, beside=(self.kind, self.title, self.keywords)
        )
        stem = "-".join(re.findall("[a-z0-9]+", self.title.lower()))[:50] or self.kind
        return f"{stem}-{found.identity[:10]}", found


class Objects:
    def __init__(self, folder: Path, database: str = "") -> None:
        """`database` names the one whose jobs keep these objects in use."""
        self.folder, self._database = folder, digest(database)
        self._stored_at: dict[str, int] = {}

    @classmethod
    def of_this_process(cls) -> "Objects | None":
        return cls(Path(os.environ[VARIABLE])) if os.environ.get(VARIABLE) else None

    @classmethod
    def at_home(cls, settings: Settings) -> "Objects":
        database = settings.database if settings.database_url else ""
        return cls(settings.home / f"objects-{os.getuid()}", database)

    @property
    def environment(self) -> dict[str, str]:
        """The variable by which a child process finds these objects."""
        return {VARIABLE: str(self.folder)}

    def module_of(self, name: str) -> str | None:
        """Name the module that registers this object, if it is stored here."""
        found = NAME.fullmatch(name)
        with suppress(OSError):
            if found and (self.folder / name / f"{PREFIX}{found[1]}.py").exists():
                return PREFIX + found[1]
        return None

    def store(self, given: Given) -> str:
        """Write an object's files, and return its name."""
        name, pickled = given.pickled()
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._check_private()
        own = self.folder / name
        own.mkdir(mode=0o700, exist_ok=True)
        for key, buffer in pickled.buffers:
            with suppress(OSError, StopIteration):  # versions of a problem share their data
                os.link(next(self.folder.glob(f"*/{key}")), own / key)
            if not (own / key).exists():
                _write(own / key, buffer)
        about = {
            "python": sys.version_info[:2],
            "path": [str(Path(each).absolute()) for each in sys.path],
            "buffers": [key for key, _ in pickled.buffers],
            "database": self._database,
        }
        _write(own / "object.pickle", pickled.data)
        _write(own / "about.json", json.dumps(about).encode())
        module, text = own / f"{PREFIX}{name[-10:]}.py", _module_text(name, pickled)
        if not module.exists():
            _write(module, text.encode())
        self._stored_at[name] = (own / "about.json").stat().st_mtime_ns
        if given.kind == "optimizer":
            _sent[name] = given
        return name

    def load(self, name: str) -> Given:
        import torch

        about, own = self._about(name), self.folder / name
        buffers = (
            torch.from_file(str(path), False, path.stat().st_size, dtype=torch.uint8).numpy()
            for path in map(own.joinpath, about["buffers"])
        )
        value, (kind, title, keywords) = pickle.loads(
            (own / "object.pickle").read_bytes(), buffers=buffers
        )
        return Given(kind, title, value, keywords)

    def put_on_path(self, module: str) -> None:
        """Let an object's module be imported, and the modules that its script could import."""
        for own in self.folder.glob(f"*-{module.removeprefix(PREFIX)}"):
            paths = dict.fromkeys([str(own), *self._about(own.name)["path"]])
            _added_paths.extend(added := [each for each in paths if each not in sys.path])
            sys.path[:0] = added

    def prune(self, find_named: Callable[[list[str]], Collection[str]]) -> None:
        """Delete the objects that no job names. `find_named` picks those that one does."""
        settled = []
        for path in self.folder.glob("*/about.json"):
            with suppress(OSError):
                name, written = path.parent.name, path.stat().st_mtime_ns
                is_old = time.time() - written / 1e9 > GRACE_SECONDS
                is_ours = json.loads(path.read_bytes())["database"] == self._database
                if is_ours and (is_old or self._stored_at.get(name) == written):
                    settled.append(name)
        for name in set(settled).difference(find_named(settled) if settled else ()):
            shutil.rmtree(self.folder / name, ignore_errors=True)

    def _about(self, name: str) -> dict[str, Any]:
        self._check_private()
        about: dict[str, Any] = json.loads((self.folder / name / "about.json").read_bytes())
        if tuple(about["python"]) != sys.version_info[:2]:
            version = ".".join(map(str, about["python"]))
            raise SetupError(f"{name} was defined in Python {version}, and only that can run it")
        return about

    def _check_private(self) -> None:
        status = self.folder.stat()
        if status.st_uid != os.getuid() or status.st_mode & 0o077:
            raise SetupError(f"{self.folder} must be yours alone, since it holds code: chmod 700")


def registered_here(kind: str, name: str) -> Given | None:
    """Find the optimizer or the problem that this process has registered under a name."""
    if kind == "optimizer" and name in registry.registrations:
        return Given(kind, name, *registry.registrations[name])
    if kind == "problem" and plugins.is_problem(name):
        return Given(kind, name, plugins.plugin_of("dataset", name), {})
    return None


def recipe_named(name: str) -> registry.Recipe:
    """Find an optimizer for the user's own process. An object is as it was when it was stored."""
    given, objects = _sent.get(name), Objects.at_home(load_settings())
    if not (given and given.pickled()[0] == name) and (module := objects.module_of(name)):
        try:
            objects.put_on_path(module)
            given = objects.load(name)
        finally:
            restore_path()
    if given:
        return registry.recipe_of(name, given.value, **given.keywords)
    for module in registry.plugin_modules() if name not in registry.recipes() else ():
        importlib.import_module(module)
    if name not in registry.recipes():
        if NAME.fullmatch(name):
            raise BuildError(f"{name} was defined in a script, and is not in {objects.folder}")
        raise BuildError(f"{name} is a plug-in: first import the module that registers it")
    return registry.recipes()[name]


def register_stored(name: str) -> None:
    """Register a stored object in this process. Each object's module calls this."""
    objects = Objects.of_this_process()
    assert objects
    kind, _, value, keywords = objects.load(name)
    if kind == "optimizer":
        registry.register(name, value, **keywords)
    else:
        plugins.register_problem(name, value if callable(value) else lambda: value)


def restore_path() -> None:
    """Take the folders of objects and their scripts off `sys.path` again."""
    sys.path[:] = [each for each in sys.path if each not in _added_paths]
    _added_paths.clear()


def _module_text(name: str, pickled: "Pickled") -> str:
    """Write a module that names the object's imports, so that they enter its fingerprint."""
    calls = (f"importlib.import_module({each!r})" for each in pickled.imports)
    return MODULE.format(
        name=name,
        imports="\n".join(["import importlib", *calls]),
        later_imports="".join(f"\n    import {each}" for each in pickled.later_imports),
    )


def _write(path: Path, content: bytes | memoryview) -> None:
    """Replace a file at once, with one that only this user can read."""
    descriptor, temporary = tempfile.mkstemp(dir=path.parent)
    try:
        with os.fdopen(descriptor, "wb") as file:
            file.write(content)
        Path(temporary).replace(path)
    finally:
        Path(temporary).unlink(missing_ok=True)
