"""Finds what an optimizer holds, in its state, its attributes and its inner optimizers."""

import sys
from collections import deque
from collections.abc import Iterable, Iterator
from types import SimpleNamespace
from typing import Any, TypeGuard

import numpy as np
import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from optim.masters import MasterWeights

ATOMS = frozenset({type(None), bool, int, float, complex, str, bytes})


def unwrapped(optimizer: Optimizer) -> list[Optimizer]:
    return optimizer.inner if isinstance(optimizer, MasterWeights) else [optimizer]


def is_plain(value: object) -> TypeGuard[Tensor]:
    """Tell whether this is a dense tensor that has every operator, as quantised state does not."""
    return isinstance(value, Tensor) and not is_wrapper(value) and value.layout == torch.strided


def is_wrapper(value: object) -> bool:
    """Tell whether this is a tensor of a class that defines its own operators."""
    return (
        isinstance(value, Tensor)
        and type(value).__torch_dispatch__ is not Tensor.__torch_dispatch__
    )


def attributes(owner: object) -> dict[str, Any]:
    """Return the attributes that may hold state. Classes and standard objects have none."""
    if isinstance(owner, Optimizer) and _is_ours(
        owner
    ):  # their private attributes are rebuilt from these
        return {name: v for name, v in vars(owner).items() if not name.startswith("_")}
    package = type(owner).__module__.partition(".")[0]
    is_standard = package in sys.stdlib_module_names and type(owner) is not SimpleNamespace
    if isinstance(owner, type) or is_standard:
        return {}
    named = getattr(owner, "__dict__", {})
    return {name: value for name, value in named.items() if not name.endswith("_hooks")}


def held_by(roots: Iterable[object], skipping: Iterable[object] = ()) -> Iterator[Any]:
    """Yield the roots and all that they refer to, each once and in a fixed order."""
    waiting, seen = deque(roots), set(map(id, skipping))
    while waiting:
        value = waiting.popleft()
        if type(value) in ATOMS or id(value) in seen:
            continue
        seen.add(id(value))
        yield value
        if isinstance(value, dict):
            waiting += (*value, *value.values(), getattr(value, "default_factory", None))
        elif isinstance(value, list | tuple | set | frozenset | deque):
            waiting += value
        elif type(value) is not Tensor:
            waiting += attributes(value).values()


def state_bytes(optimizer: Optimizer, model: nn.Module) -> int:
    """Count the bytes of an optimizer's tensors, arrays and masters. Shared ones count once."""
    weights = {_address(tensor) for tensor in (*model.parameters(), *model.buffers())}
    spans = []
    for value in held_by(unwrapped(optimizer), skipping=[model]):
        if isinstance(value, np.ndarray):
            spans.append((value.ctypes.data, value.nbytes))
        elif isinstance(value, Tensor) and not is_wrapper(value):  # its parts are attributes
            for part in _dense_parts(value):
                if _address(part) not in weights:
                    size = min(part.nbytes, part.untyped_storage().nbytes())  # it may be expanded
                    spans.append((part.data_ptr(), size))
    total = reached = 0
    for start, size in sorted(spans):
        total += max(0, start + size - max(start, reached))
        reached = max(reached, start + size)
    return total


def _is_ours(optimizer: Optimizer) -> bool:
    return any(base.__module__.startswith("optim.") for base in type(optimizer).__mro__)


def _address(tensor: Tensor) -> int:
    return tensor.untyped_storage().data_ptr() if tensor.layout == torch.strided else 0


def _dense_parts(tensor: Tensor) -> list[Tensor]:
    if tensor.layout == torch.strided:
        return [tensor]
    sparse = tensor.to_sparse()
    return [sparse._indices(), sparse._values()]
