"""Takes readings of the machine before and after an epoch. Unavailable ones are left out."""

import contextlib
import functools
import os
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from app.hosting.machine import cgroup_folders
from workers.training.cpu.kernels import serial
from workers.training.machine import gpu
from workers.training.machine.heap import MemoryGauge
from workers.training.state.holdings import is_plain

PROC = Path("/proc")
# An integer type of the same size, and masks for all but the sign and for the mantissa.
BIT_LAYOUTS = {
    torch.float32: (torch.int32, 2**31 - 1, 2**23 - 1),
    torch.bfloat16: (torch.int16, 2**15 - 1, 2**7 - 1),
    torch.float16: (torch.int16, 2**15 - 1, 2**10 - 1),
}

Counters = dict[str, dict[str, float]]  # for each reading, the seconds so far of each of its parts


class Instruments:
    def __init__(self, device: torch.device, gauge: MemoryGauge) -> None:
        self.device, self.gauge = device, gauge
        self.before: Counters = {}
        if device.type == "cuda":
            torch.cuda.reset_peak_memory_stats(device)

    def start(self) -> None:
        if self.device.type == "cuda":
            self.neighbours = gpu.other_processes(self.device)
        self.before = _counters()

    def stop(self) -> dict[str, Any]:
        readings: dict[str, Any] = {
            name: sum(max(0.0, now - self.before[name].get(part, 0)) for part, now in parts.items())
            for name, parts in _counters().items()
            if name in self.before
        }
        if self.device.type == "cuda":
            counts = self.neighbours, gpu.other_processes(self.device)
            readings |= {
                "gpu_clock_mhz": gpu.clock_mhz(self.device),
                "gpu_throttle_reasons": gpu.throttle_reasons(self.device),
                "gpu_other_processes": max((n for n in counts if n is not None), default=None),
            }
            memory = torch.cuda.memory_allocated(self.device)
            peak = torch.cuda.max_memory_allocated(self.device)
        else:
            memory, peak = self.gauge.read()
        return readings | {"memory_bytes": memory, "peak_memory_bytes": peak}


def _counters() -> Counters:
    counters = {"cpu_seconds": {"process": time.process_time()}}
    for name, read in (
        ("run_queue_wait_seconds", _run_queue_waits),
        ("steal_seconds", _steal),
        ("cpu_throttled_seconds", _throttled),
    ):
        with contextlib.suppress(OSError):
            if parts := read():
                counters[name] = parts
    return counters


def _read(path: str | Path) -> str:
    # Unbuffered, which halves the cost of these tiny files.
    with open(path, "rb", buffering=0) as file:  # noqa: PTH123
        return file.readall().decode()


def _run_queue_waits() -> dict[str, float]:
    waits = {}
    for thread in os.scandir(PROC / "self/task"):
        with contextlib.suppress(OSError):  # the thread has ended
            waits[thread.name] = int(_read(f"{thread.path}/schedstat").split()[1]) / 1e9
    return waits


def _steal() -> dict[str, float]:
    lines = _read(PROC / "stat").partition("\nintr")[0].splitlines()
    cores = {f"cpu{core}" for core in os.sched_getaffinity(0)}
    ticks = os.sysconf("SC_CLK_TCK") * len(cores)
    return {row[0]: int(row[8]) / ticks for row in map(str.split, lines) if row[0] in cores}


def _throttled() -> dict[str, float]:
    units = {"throttled_usec": 1e-6, "throttled_time": 1e-9}  # cgroup v2 and v1
    return {
        str(path): int(value) * units[key]
        for path in _cpu_stat_files()
        for key, value in map(str.split, _read(path).splitlines())
        if key in units
    }


@functools.cache
def _cpu_stat_files() -> list[Path]:
    files = (folder / "cpu.stat" for folder in cgroup_folders())
    return [file for file in files if file.exists()]


def subnormal_share(values: Iterable[Any]) -> float | None:
    """Return the share of subnormal numbers, which slow some processors down.

    It covers the floating-point tensors in `values`, however nested, and is None if there are none.
    """
    with contextlib.suppress(
        Exception
    ):  # a plug-in's state may be anything, and must not fail a job
        tensors = list(_tensors(values))
        total = sum(tensor.numel() for tensor in tensors)
        return float(sum(map(_count, tensors))) / total if total else None  # a GPU is asked once
    return None


def _tensors(values: Iterable[Any]) -> Iterator[Tensor]:
    for value in values:
        if isinstance(value, Tensor):
            # Scalars are step counts and the like.
            if is_plain(value) and value.ndim and value.is_floating_point():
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
