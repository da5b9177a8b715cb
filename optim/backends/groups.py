"""Does with torch's operators what the kernels do for narrow state."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from optim import sharding
from optim.engine.packing import ALONG, GROUP, GROUPING, ONWARD


def memory_order(tensor: Tensor) -> list[int]:
    """List the dimensions, the outermost in memory first. Those of length 1 come last."""
    strides = tensor.stride()
    return sorted(range(tensor.ndim), key=lambda k: -strides[k] if tensor.shape[k] > 1 else 0)


class Groups:
    """Divides a parameter's elements into the groups that share a scale."""

    def __init__(self, param: Tensor, state: Mapping[str, Any]) -> None:
        self.param = param
        self.order = state[GROUPING].tolist() if GROUPING in state else memory_order(param)

    def spread(self, scales: Tensor) -> Tensor:
        """Give each element its group's number."""
        return self._shaped(scales.repeat_interleave(GROUP)[: self.param.numel()])

    def largest(self, x: Tensor) -> Tensor:
        """Return the largest element of each group."""
        flat = x.expand(self.param.shape).permute(self.order).reshape(-1)
        padded = torch.cat([flat, flat[-1:].expand(-len(flat) % GROUP if len(flat) else 0)])
        return padded.view(-1, GROUP).amax(1)

    def noise(self, count: Tensor) -> Tensor:
        places = torch.arange(self.param.numel(), device=self.param.device)
        bits = (places * ALONG + int(count) * ONWARD >> 16) & 0xFFFF
        noise = torch.empty_like(self.param, dtype=count.dtype)
        sharding.assign(noise, self._shaped(bits / 2**16))
        return noise

    def _shaped(self, flat: Tensor) -> Tensor:
        in_order = flat.view([self.param.shape[k] for k in self.order])
        return in_order.permute([self.order.index(k) for k in range(self.param.ndim)])


def to_bfloat16(x: Tensor, noise: Tensor) -> Tensor:
    """Round away from zero with a chance that makes the mean right."""
    bits = (x.float().view(torch.int32) + (noise * 2**16).int()) & -(2**16)
    return torch.where(x != x, x, bits.view(torch.float32)).bfloat16()
