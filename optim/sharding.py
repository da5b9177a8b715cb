"""Handles parameters that are spread over processes, whose norms and matrices must be whole."""

import inspect
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def _is_distributed(tensor: Tensor) -> bool:
    """Tell whether this is a DTensor, as in FSDP2 and tensor parallelism, without a slow import."""
    return hasattr(tensor, "full_tensor")


def whole(tensor: Any) -> Tensor:
    """Gather a distributed tensor. Every process must call this together."""
    gathered: Tensor = tensor.full_tensor() if _is_distributed(tensor) else tensor
    return gathered


def assign(target: Any, value: Tensor) -> None:
    """Copy a whole tensor into `target`, or this process's part of it if that is distributed."""
    if _is_distributed(target):
        from torch.distributed.tensor import distribute_tensor

        value = distribute_tensor(value, target.device_mesh, target.placements, src_data_rank=None)
    target.copy_(value)


def is_flat_shard(param: Tensor) -> bool:
    """Tell whether this is a piece from the first FSDP, which hides the shape of the whole."""
    return hasattr(param, "_fsdp_flattened") or hasattr(param, "_is_flat_param")


def is_piece(param: Tensor) -> bool:
    """Tell whether this process holds only a part of the parameter."""
    return _is_distributed(param) or is_flat_shard(param)


def sum_over_partitions() -> Callable[[Tensor], Tensor] | None:
    """Return a sum over processes, if ZeroRedundancyOptimizer is making this optimizer.

    That class hands over a part of the model with no sign of the rest, so it can only be found on
    the call stack.
    """
    zero = getattr(sys.modules.get("torch.distributed.optim"), "ZeroRedundancyOptimizer", None)
    frame = inspect.currentframe() if zero else None
    while zero and frame:
        if frame.f_globals.get("__name__") == zero.__module__:
            maker = frame.f_locals["self"]
            return _summing(maker.process_group, maker._default_device)
        frame = frame.f_back
    return None


def _summing(group: Any, device: torch.device) -> Callable[[Tensor], Tensor]:
    def add_up(part: Tensor) -> Tensor:
        total = part.to(device, copy=True)
        torch.distributed.all_reduce(total, group=group)
        return total

    return add_up
