"""The share of subnormal numbers among tensors' values, which slow some processors down."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from workers.training.cpu.kernels import serial

# An integer type of the same size, and masks for all but the sign and for the mantissa.
BIT_LAYOUTS = {
    torch.float32: (torch.int32, 2**31 - 1, 2**23 - 1),
    torch.bfloat16: (torch.int16, 2**15 - 1, 2**7 - 1),
    torch.float16: (torch.int16, 2**15 - 1, 2**10 - 1),
}


def subnormal_share(values: Iterable[Any]) -> float | None:
    """Over the floating-point tensors in `values`, however nested. None if there are none."""
    tensors = list(_tensors(values))
    total = sum(tensor.numel() for tensor in tensors)
    return float(sum(map(_count, tensors))) / total if total else None  # a GPU is asked once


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
    if tensor.is_cpu and tensor.dtype in BIT_LAYOUTS:
        integer, magnitude, mantissa = BIT_LAYOUTS[tensor.dtype]
        return _count_bits(tensor.view(integer).numpy().ravel("K"), magnitude, mantissa)
    if tensor.element_size() == 1:  # 8-bit floats have no comparisons
        return 0
    return ((tensor != 0) & (tensor.abs() < torch.finfo(tensor.dtype).tiny)).sum()


@serial
def _count_bits(bits: NDArray[Any], magnitude: int, mantissa: int) -> int:
    count = np.uint32(0)  # 32 bits throughout, for twice the lanes
    for index in range(len(bits)):
        below = np.uint32((bits[index] & magnitude) - 1)  # zero wraps round to the largest
        count = np.uint32(count + (below < np.uint32(mantissa)))
    return int(count)
