"""The share of subnormal numbers among tensors' values, which slow some processors down."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from workers.training.cpu.kernels import serial


def subnormal_share(values: Iterable[Any]) -> float | None:
    """Over the floating-point tensors in `values`, however nested. None if there are none."""
    tensors = list(_tensors(values))
    total = sum(tensor.numel() for tensor in tensors)
    return float(sum(map(_count, tensors))) / total if total else None


def _tensors(values: Iterable[Any]) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, Tensor):
            # Scalars are step counts and the like.
            if value.ndim and value.is_floating_point() and value.layout == torch.strided:
                yield value.detach()
        elif isinstance(value, Mapping):
            yield from _tensors(value.values())
        elif isinstance(value, list | tuple):
            yield from _tensors(value)


def _count(tensor: Tensor) -> Any:
    if tensor.is_cpu and tensor.dtype == torch.float32:
        return _count_bits(tensor.numpy().ravel("K").view(np.int32))
    if tensor.element_size() == 1:  # 8-bit floats have no comparisons
        return 0
    return ((tensor != 0) & (tensor.abs() < torch.finfo(tensor.dtype).tiny)).sum().item()


@serial
def _count_bits(bits: NDArray[np.int32]) -> int:
    count = np.uint32(0)  # 32 bits throughout, for twice the lanes
    for index in range(len(bits)):
        magnitude = np.int32(bits[index] & 0x7FFFFFFF)
        count = np.uint32(count + (np.uint32(magnitude - 1) < np.uint32(0x007FFFFF)))
    return int(count)
