"""The CUDA calls that replaying needs. Jobs that run side by side have a lane each."""

import functools
import gc
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from typing import Any

import torch
from torch import Tensor

MEMORY_SHARE = 0.8  # of what is free: estimates are rough, and evaluation needs some too


class Lane:
    """One job's CUDA stream and random state.

    Each job needs its own stream, since graphs that are captured on one share its cuBLAS workspace.
    """

    def __init__(self, device: torch.device) -> None:
        cuda: Any = torch.cuda
        self._stream = cuda.Stream(device)
        self._events = [cuda.Event(), cuda.Event()]
        self._generator = cuda.default_generators[self._stream.device.index]
        self._random_state = self._generator.clone_state()
        self.device = device

    def use_own_random_state(self) -> None:
        """Switch to this lane's random state. A graph draws from the one it was captured with."""
        self._generator.graphsafe_set_state(self._random_state)

    def current(self) -> AbstractContextManager[Any]:
        return torch.cuda.stream(self._stream)

    def wait_for_default_stream(self) -> None:
        self._stream.wait_stream(torch.cuda.default_stream(self.device))

    def capture(self, work: Callable[[], None]) -> Callable[[], None]:
        """Record `work` without running it. `torch.cuda.graph` would wait for every lane."""
        # A graph has memory of its own, and cannot reclaim the first step's while it is captured.
        if self.spare_bytes() < self.reserved_bytes():
            torch.cuda.empty_cache()
        graph = torch.cuda.CUDAGraph()
        graph.capture_begin()
        try:
            work()
        except BaseException:
            with suppress(RuntimeError):  # which only repeats that the capture failed
                graph.capture_end()
            raise
        graph.capture_end()
        return graph.replay

    @staticmethod
    def stamp(stamps: Tensor) -> None:
        from workers.training.stepping.stamp import append_time  # a CPU needs no Triton

        append_time[(1,)](stamps, num_warps=1)

    def wait_for_previous_burst(self) -> None:
        self._events.reverse()
        self._events[0].record(self._stream)
        self._events[1].synchronize()

    def finish(self) -> None:
        self._stream.synchronize()

    def reserved_bytes(self) -> int:
        return torch.cuda.memory_reserved(self.device)

    def spare_bytes(self) -> int:
        return int(MEMORY_SHARE * torch.cuda.mem_get_info(self.device)[0])

    def release_memory(self) -> None:
        """Free what finished graphs and streams hold. No lane may have a graph in use."""
        gc.collect()
        torch._C._cuda_clearCublasWorkspaces()
        torch.cuda.empty_cache()


@functools.cache
def lane_of(device: torch.device, number: int) -> Lane | None:
    """Return a lane, or None off a GPU. Lanes are reused, as torch has only 32 streams."""
    return Lane(device) if device.type == "cuda" else None
