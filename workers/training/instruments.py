"""Readings of the machine, taken before and after an epoch. What it lacks is left out."""

import contextlib
import functools
import os
import time
from pathlib import Path
from typing import Any

import torch

from app.hosting import cgroups
from workers.training import gpu_readings
from workers.training.heap import MemoryGauge

PROC = Path("/proc")

Counters = dict[str, dict[str, float]]  # for each reading, the seconds so far of each of its parts


class Instruments:
    def __init__(self, device: torch.device, gauge: MemoryGauge) -> None:
        self.device, self.gauge = device, gauge
        self.before: Counters = {}
        if device.type == "cuda":
            torch.cuda.reset_peak_memory_stats(device)

    def start(self) -> None:
        if self.device.type == "cuda":
            self.neighbours = gpu_readings.other_processes(self.device)
        self.before = _counters()

    def stop(self) -> dict[str, Any]:
        readings: dict[str, Any] = {
            name: sum(max(0.0, now - self.before[name].get(part, 0)) for part, now in parts.items())
            for name, parts in _counters().items()
            if name in self.before
        }
        if self.device.type == "cuda":
            counts = self.neighbours, gpu_readings.other_processes(self.device)
            readings |= {
                "gpu_clock_mhz": gpu_readings.clock_mhz(self.device),
                "gpu_throttle_reasons": gpu_readings.throttle_reasons(self.device),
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
    files = (folder / "cpu.stat" for folder in cgroups.own_folders())
    return [file for file in files if file.exists()]
