"""Pickles what a notebook or a script has defined, and hashes what it does.

Large arrays are set apart, so that they can be stored once and mapped into each worker.
"""

import dataclasses
import dis
import hashlib
import inspect
import io
import mmap
import sys
import warnings
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from pickle import PickleBuffer, PicklingError
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import cloudpickle
import numpy as np
import torch

from app.plugins.sources import is_own_code

LARGE_BYTES = 1 << 20
# What using a class adds to it, and where it stands in its file.
INCIDENTAL = {"_optimizer_class", "__slotnames__", "__firstlineno__"}


class Pickled(NamedTuple):
    data: bytes
    buffers: list[tuple[str, memoryview]]  # the large ones in order, each with its hash
    identity: str  # equal in every process, for the same code and values
    imports: list[str]  # the modules that loading it imports
    later_imports: list[str]  # those that its functions import when they are called


def pickled(value: object, title: str, beside: object = None) -> Pickled:
    """Pickle `(value, beside)` with its code. An error names the part that cannot be pickled."""
    with _unimportable_by_value():
        try:
            whole = _Pickler().run((value, beside))
        except Exception as error:
            raise PicklingError(_blame(value, [title], [], error)) from None
        essence = _Essence().run((value, beside))
    buffers = [(hashlib.sha256(each).hexdigest()[:32], each) for each in whole.buffers]
    own = [sys.modules[name].__file__ for name in sorted(whole.imports) if is_own_code(name)]
    identity = hashlib.sha256(essence.file.getbuffer())
    identity.update(repr([[key for key, _ in buffers], own, sys.version_info[:2]]).encode())
    imports = sorted(whole.imports), sorted(whole.later_imports)
    return Pickled(whole.file.getvalue(), buffers, identity.hexdigest(), *imports)


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    """Leaves out addresses and random ids, which would make each pickle of one value different."""

    def __init__(self) -> None:
        self.file, self.buffers = io.BytesIO(), list[memoryview]()
        self.imports, self.later_imports = set[str](), set[str]()
        super().__init__(self.file, protocol=5, buffer_callback=self._is_small)

    def run(self, value: object) -> "_Pickler":
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "TypedStorage is deprecated")
            self.dump(value)
        return self

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, torch.TypedStorage):
            return _typed_storage, (value.untyped(), value.dtype)  # type: ignore[no-untyped-call]
        if isinstance(value, torch.UntypedStorage):
            content = torch.empty(0, dtype=torch.uint8).set_(value.cpu())  # type: ignore[no-untyped-call]
            return _storage, (PickleBuffer(content.numpy().data),)
        if isinstance(value, np.memmap) and (mapping := _mapping_of(value)):
            return _mapped, mapping
        if value is dataclasses.MISSING:
            return getattr, (dataclasses, "MISSING")
        if isinstance(value, CodeType):
            return self.reduce_code(value)
        reduced = super().reducer_override(value)
        if isinstance(value, ModuleType):
            self._note(value.__name__)
        elif reduced is NotImplemented and isinstance(value, type | FunctionType):
            self._note(value.__module__)
        elif isinstance(value, type) and len(reduced) == 6:  # it goes with its code
            make, (*arguments, _random_id, extra), (members, slots), *rest = reduced
            return make, (*arguments, None, extra), (_as_written(value, members), slots), *rest
        return reduced

    def reduce_code(self, code: CodeType) -> Any:
        """Pickle code with its file's name, which cloudpickle would drop from tracebacks."""
        named = (each.argval for each in dis.get_instructions(code) if each.opname == "IMPORT_NAME")
        self.later_imports.update(filter(None, named))
        return _code, (code.co_filename, *self.dispatch_table[CodeType](code)[1])

    def _note(self, name: str) -> None:
        spec = getattr(sys.modules.get(name), "__spec__", None)
        if spec and spec.has_location and spec.name == name and not _goes_by_value(name):
            self.imports.add(name)

    def _is_small(self, buffer: PickleBuffer) -> bool:
        if is_large := buffer.raw().nbytes >= LARGE_BYTES:
            self.buffers.append(buffer.raw())
        return not is_large


class _Essence(_Pickler):
    """Also leaves out line numbers and the order of sets. Its output is only ever hashed."""

    def reduce_code(self, code: CodeType) -> Any:
        bare = code.replace(co_firstlineno=1, co_linetable=b"")
        return _code, self.dispatch_table[CodeType](bare)[1]

    def persistent_id(self, value: object) -> object:
        if type(value) is str:  # or it would matter whether two equal texts are one object
            return bytearray(value, errors="surrogatepass", encoding="utf-8")
        if type(value) is dict and any(value is each for each in self.globals_ref.values()):
            return [value.get("__name__")]  # a script's name, without its `__file__`
        if isinstance(value, set | frozenset) and type(value) in (set, frozenset):
            return [type(value), sorted(value, key=repr)]
        return None


class _Apart(_Pickler):
    """Pickles a part without the values that it is a part of."""

    def __init__(self, around: Collection[object]) -> None:
        super().__init__()
        self._around = set(map(id, around))

    def persistent_id(self, value: object) -> object:
        return 0 if id(value) in self._around else None


def _as_written(kind: type, members: Mapping[str, Any]) -> dict[str, Any]:
    """Undo what making an instance did to a class: torch wraps its `step` in hooks."""
    written = {name: member for name, member in members.items() if name not in INCIDENTAL}
    if getattr(step := written.get("step"), "hooked", False):
        written["step"] = step = step.__wrapped__  # type: ignore[union-attr]
        inherited = getattr(super(kind, kind), "step", None)
        if step in (inherited, getattr(inherited, "__wrapped__", None)):
            del written["step"]
    return written


def _code(filename: str, *arguments: Any) -> CodeType:
    return CodeType(*arguments).replace(co_filename=filename)


def _typed_storage(storage: torch.UntypedStorage, dtype: torch.dtype) -> torch.TypedStorage:
    return torch.TypedStorage(wrap_storage=storage, dtype=dtype, _internal=True)  # type: ignore[no-untyped-call]


def _storage(buffer: Any) -> torch.UntypedStorage:
    """Make a storage on the CPU. A small one is copied, to be aligned as torch's own are."""
    content = torch.from_numpy(np.frombuffer(buffer, np.uint8))
    return (content.clone() if len(content) < LARGE_BYTES else content).untyped_storage()


def _mapping_of(array: "np.memmap[Any, Any]") -> tuple[Any, ...] | None:
    """Say where in its file an array lies, unless it is a copy or may differ from the file."""
    whole: Any = array
    while isinstance(whole.base, np.memmap):
        whole = whole.base
    if not isinstance(whole.base, mmap.mmap) or not whole.filename or whole.mode == "c":
        return None
    offset = whole.offset + array.ctypes.data - whole.ctypes.data
    changed_at = Path(whole.filename).stat().st_mtime_ns  # which only enters the hash
    return str(whole.filename), changed_at, array.shape, array.dtype, offset, array.strides


def _mapped(path: str, _: int, shape: Any, dtype: Any, offset: int, strides: Any) -> Any:
    return np.ndarray.__new__(np.memmap, shape, dtype, np.memmap(path, mode="r"), offset, strides)


def _goes_by_value(name: str) -> bool:
    listed = {"__main__", *cloudpickle.list_registry_pickle_by_value()}
    return any(f"{name}.".startswith(f"{each}.") for each in listed)


@contextmanager
def _unimportable_by_value() -> Iterator[None]:
    """Treat as scripts the user's modules that are running now, or that no import would find."""
    frame, running = inspect.currentframe(), set()
    while frame:
        running.add(frame.f_globals.get("__name__"))
        frame = frame.f_back
    scripts = [
        module
        for name, module in list(sys.modules.items())
        if is_own_code(name) and not _goes_by_value(name)
        if name in running or not _is_importable(name.partition(".")[0])
    ]
    for module in scripts:
        cloudpickle.register_pickle_by_value(module)
    try:
        yield
    finally:
        for module in scripts:
            cloudpickle.unregister_pickle_by_value(module)


def _is_importable(package: str) -> bool:
    found = (each.find_spec(package, None) for each in sys.meta_path if hasattr(each, "find_spec"))
    file = getattr(sys.modules.get(package), "__file__", None)
    return any(spec and spec.origin == file for spec in found)


def _blame(value: object, path: list[str], around: list[object], error: Exception) -> str:
    """Follow the parts that cannot be pickled to the innermost, and describe the way there."""
    around = [*around, value]
    for name, part in _parts(value) if len(path) < 50 else ():
        try:
            _Apart(around).run(part)
        except Exception as own:
            return _blame(part, [*path, name], around, own)
    return f"{' → '.join(path[:8])} cannot be pickled ({type(error).__name__}: {error})"


def _parts(value: Any) -> Iterator[tuple[str, object]]:
    if isinstance(value, FunctionType):
        names = set(_names_in(value.__code__))
        yield from ((name, each) for name, each in value.__globals__.items() if name in names)
        for name, cell in zip(value.__code__.co_freevars, value.__closure__ or (), strict=True):
            with suppress(ValueError):  # it is empty
                yield name, cell.cell_contents
    elif isinstance(value, MethodType):
        yield "self", value.__self__
    elif isinstance(value, dict):
        yield from ((f"[{key!r}]", each) for key, each in value.items())
    elif isinstance(value, list | tuple):
        yield from ((f"[{place}]", each) for place, each in enumerate(value))
    else:
        members = getattr(value, "__dict__", {}).items()
        yield from ((n, each) for n, each in members if n not in ("__dict__", "_abc_impl"))
        kinds = value.__bases__ if isinstance(value, type) else [type(value)]
        yield from ((kind.__name__, kind) for kind in kinds)


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for inner in code.co_consts:
        yield from _names_in(inner) if isinstance(inner, CodeType) else ()
