"""Turns Python's and NumPy's data into what `torch.load(weights_only=True)` reads, and back."""

import io
import pickle
import random
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from workers.training.state.holdings import ATOMS, is_wrapper

# Pickle keeps these as they were, with their sharing and cycles. It may name nothing else.
CONTAINERS = frozenset(
    {list, tuple, dict, set, frozenset, bytearray, range, slice}
    | {deque, OrderedDict, defaultdict, Counter}
)
NAMED = {(kind.__module__, kind.__name__): kind for kind in ATOMS | CONTAINERS}
BIT_GENERATORS = {
    name: getattr(np.random, name) for name in ("MT19937", "PCG64", "PCG64DXSM", "Philox", "SFC64")
}
GENERATORS = (torch.Generator, random.Random, np.random.Generator, np.random.RandomState)


class Unpackable(Exception):
    """An object cannot be packed. The message is the name of its class."""


class OpaqueArray(np.ndarray):
    """An array that cannot be iterated, so that torch's `load_state_dict` does not rebuild it."""

    __iter__ = None  # type: ignore[assignment]


def can_pack(value: object) -> bool:
    """Tell whether a value itself can be packed, whatever it contains."""
    if isinstance(value, np.ndarray | np.generic):
        return isinstance(value, np.generic) or (type(value) is np.ndarray and value.dtype != "O")
    if isinstance(value, type):  # as a defaultdict's factory
        return value in NAMED.values()
    if is_wrapper(value):
        return False
    native = isinstance(value, Tensor | torch.Size | torch.dtype | torch.device)
    return native or type(value) in ATOMS or type(value) in CONTAINERS or type(value) in GENERATORS


def pack(value: object, known: Sequence[object] = ()) -> dict[str, Any]:
    """Pack a value, or raise `Unpackable`.

    `known` lists objects and addresses that are saved by number, as the reader has its own.
    """
    objects = {id(part): number for number, part in enumerate(known)}
    addresses = {part: number for number, part in enumerate(known) if type(part) is int and part}
    leaves: list[tuple[str, Any]] = []
    numbers: dict[int, tuple[int, object]] = {}  # with the object, so that its id is not reused

    class Packer(pickle.Pickler):
        def persistent_id(self, part: Any) -> int | None:
            number = addresses.get(part) if type(part) is int else None
            is_named = isinstance(part, type) and part in NAMED.values()
            if number is None and (is_named or type(part) in ATOMS or type(part) in CONTAINERS):
                return None
            if id(part) not in numbers:
                number = objects.get(id(part), number)
                numbers[id(part)] = len(leaves), part
                leaves.append(_leaf(part) if number is None else ("known", number))
            return numbers[id(part)][0]

    buffer = io.BytesIO()
    Packer(buffer, protocol=5).dump(value)
    return {"containers": buffer.getvalue(), "leaves": leaves}


def unpack(
    packed: Mapping[str, Any],
    device: torch.device,
    known: Sequence[object] = (),
    array_class: type[Any] = np.ndarray,
) -> Any:
    leaves = [
        known[saved] if kind == "known" else _revived(kind, saved, device, array_class)
        for kind, saved in packed["leaves"]
    ]

    class Unpacker(pickle.Unpickler):
        def persistent_load(self, number: int) -> object:
            return leaves[number]

        def find_class(self, module: str, name: str) -> type:
            if (module, name) not in NAMED:
                raise pickle.UnpicklingError(f"a checkpoint may not name {module}.{name}")
            return NAMED[module, name]

    return Unpacker(io.BytesIO(packed["containers"])).load()


def _leaf(value: Any) -> tuple[str, Any]:
    if not can_pack(value):
        raise Unpackable(type(value).__qualname__)
    match value:
        case Tensor():
            tensor = value.detach()
            if type(tensor) is not Tensor:
                raise Unpackable(type(value).__qualname__)
            return "tensor", (tensor, value.is_cpu, value.requires_grad and value.is_leaf)
        case np.ndarray() | np.generic():
            buffer = io.BytesIO()
            np.save(buffer, value, allow_pickle=False)
            return "array" if isinstance(value, np.ndarray) else "scalar", buffer.getvalue()
        case torch.Generator():
            return "torch generator", (value.get_state(), value.device.type == "cpu")
        case random.Random():
            return "python generator", value.getstate()
        case np.random.Generator():
            return "numpy generator", pack(value.bit_generator.state)
        case np.random.RandomState():
            return "numpy random state", pack(value.get_state(legacy=False))
        case torch.device():
            return "device", value.type == "cpu"
    return "native", value


def _revived(kind: str, saved: Any, device: torch.device, array_class: type[Any]) -> object:
    """Rebuild a leaf. What was on a GPU goes to this job's device, which may be another GPU."""

    def place(on_cpu: bool) -> torch.device:
        return torch.device("cpu") if on_cpu else device

    match kind:
        case "tensor":
            tensor, on_cpu, requires_grad = saved
            return tensor.to(place(on_cpu)).requires_grad_(requires_grad)
        case "array":
            return np.load(io.BytesIO(saved), allow_pickle=False).view(array_class)
        case "scalar":
            return np.load(io.BytesIO(saved), allow_pickle=False)[()]
        case "torch generator":
            return torch.Generator(place(saved[1])).set_state(saved[0])
        case "python generator":
            generator = random.Random()
            generator.setstate(saved)
            return generator
        case "numpy generator" | "numpy random state":
            state = unpack(saved, device)
            bits = BIT_GENERATORS[state["bit_generator"]]()
            if kind == "numpy generator":
                bits.state = state
                return np.random.Generator(bits)
            legacy = np.random.RandomState(bits)
            legacy.set_state(state)
            return legacy
        case "device":
            return place(saved)
    return saved
