"""Readings of the machine, taken before and after an epoch. What it lacks is left out."""

import contextlib
import functools
import os
import time
from pathlib import Path
from typing import Any

import pynvml
import torch

from workers.training.heap import MemoryGauge

PROC = Path("/proc")
CGROUPS = Path("/sys/fs/cgroup")
# NVML's bits, but for those that only say that the GPU is idle or has a fixed clock.
THROTTLE_REASONS = {
    0x04: "sw_power_cap",
    0x08: "hw_slowdown",
    0x20: "sw_thermal_slowdown",
    0x40: "hw_thermal_slowdown",
    0x80: "hw_power_brake_slowdown",
}

Counters = dict[str, dict[str, float]]  # for each reading, the seconds so far of each of its parts


class Instruments:
    def __init__(self, device: torch.device) -> None:
        self.device = device
        self.gauge = MemoryGauge()
        self.before: Counters = {}
        if device.type == "cuda":
            torch.cuda.reset_peak_memory_stats(device)

    def start(self) -> None:
        self.before = _counters()

    def stop(self) -> dict[str, Any]:
        readings: dict[str, Any] = {
            name: sum(max(0.0, now - self.before[name].get(part, 0)) for part, now in parts.items())
            for name, parts in _counters().items()
            if name in self.before
        }
        if self.device.type == "cuda":
            readings |= _gpu_readings(self.device)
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
        for path in _cpu_stat_files(PROC, CGROUPS)
        for key, value in map(str.split, _read(path).splitlines())
        if key in units
    }


@functools.cache
def _cpu_stat_files(proc: Path, cgroups: Path) -> list[Path]:
    """Of this process's control group and those above it, any of which may hold the quota."""
    files = []
    for line in _read(proc / "self/cgroup").splitlines():
        _, controllers, group = line.split(":", 2)
        if not controllers or "cpu" in controllers.split(","):
            own = Path(group.lstrip("/"))
            files += [cgroups / controllers / level / "cpu.stat" for level in (own, *own.parents)]
    return [file for file in files if file.exists()]


def _gpu_readings(device: torch.device) -> dict[str, Any]:
    readings: dict[str, Any] = {}
    with contextlib.suppress(pynvml.NVMLError):
        handle = _nvml_handle(device)
        readings["gpu_clock_mhz"] = pynvml.nvmlDeviceGetClockInfo(handle, pynvml.NVML_CLOCK_SM)
        bits = pynvml.nvmlDeviceGetCurrentClocksThrottleReasons(handle)
        readings["gpu_throttle_reasons"] = [
            reason for bit, reason in THROTTLE_REASONS.items() if bits & bit
        ]
    return readings


@functools.cache
def _nvml_handle(device: torch.device) -> Any:
    pynvml.nvmlInit()
    # By UUID, because NVML's indices ignore CUDA_VISIBLE_DEVICES.
    return pynvml.nvmlDeviceGetHandleByUUID(f"GPU-{torch.cuda.get_device_properties(device).uuid}")
