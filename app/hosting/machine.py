"""What this machine offers, and how to share it between workers."""

import os
from collections.abc import Sequence
from contextlib import suppress
from itertools import cycle, islice
from pathlib import Path
from typing import NamedTuple

import psutil

from app.hosting.gpus import usable, visible

MEMORY_PER_WORKER = 3 << 29  # torch, a data set and a model
PROC = Path("/proc")
CGROUPS = Path("/sys/fs/cgroup")


class Slot(NamedTuple):
    device: str
    threads: int


def plan_workers(count: int | None, *, cores: int, gpus: Sequence[str], memory: int) -> list[Slot]:
    """Split the cores between workers: by default one per GPU, or else as many as fit."""
    if count is None:
        count = len(gpus) or max(
            1, min(cores // threads_per_worker(cores), memory // MEMORY_PER_WORKER)
        )
    threads = max(1, cores // max(count, 1))
    gpu_slots = [Slot(device, min(threads, 4)) for device in gpus[:count]]
    return gpu_slots + [Slot("cpu", threads)] * (count - len(gpu_slots))


def local_workers(count: int | None, cache: Path) -> list[Slot]:
    gpus = usable(cache) if count != 0 else []
    return plan_workers(count, cores=usable_cores(), gpus=gpus, memory=usable_memory())


def workers_on(
    device: str | None, count: int | None, threads: int | None, cache: Path
) -> list[Slot]:
    """Plan the workers of `worker --count`. Those given a GPU stay on it, even if it fails."""
    if device is None:
        gpus = usable(cache)
    elif device.lower() == "cuda":
        gpus = visible() or ["cuda:0"]
    else:
        gpus = [] if device == "cpu" else [device]
    if device and count:
        gpus = list(islice(cycle(gpus), count))
    cores, memory = usable_cores(), usable_memory()
    if threads and not count and not gpus:
        count = max(1, min(cores // threads, memory // MEMORY_PER_WORKER))
    slots = plan_workers(count, cores=cores, gpus=gpus, memory=memory)
    return [slot._replace(threads=threads or slot.threads) for slot in slots]


def threads_per_worker(cores: int) -> int:
    """Choose a worker's threads. Fewer finish more jobs, and more make a single job quicker."""
    return 1 if cores <= 8 else 2 if cores <= 32 else 4


def usable_cores() -> int:
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else None
    limits = [allowed, psutil.cpu_count(logical=False), os.cpu_count(), cpu_quota(cgroup_folders())]
    return max(1, int(min(limit for limit in limits if limit)))


def usable_memory() -> int:
    limits = [psutil.virtual_memory().total]
    for folder in cgroup_folders():
        for name in ("memory.max", "memory.limit_in_bytes"):
            with suppress(OSError, ValueError):  # "max" means no limit
                limits.append(int((folder / name).read_text()))
    return min(limits)


def cgroup_folders() -> list[Path]:
    """Find this process's control groups and their ancestors, any of which may set a limit."""
    folders = []
    with suppress(OSError):
        for line in (PROC / "self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            group = Path(path.lstrip("/"))
            folders += [CGROUPS / controllers / each for each in (group, *group.parents)]
    return folders


def cpu_quota(cgroups: list[Path]) -> float | None:
    """Return the tightest quota of these control groups, in cores."""
    quotas = []
    for folder in cgroups:
        for names in (["cpu.max"], ["cpu.cfs_quota_us", "cpu.cfs_period_us"]):  # v2, v1
            with suppress(OSError, ValueError):  # "max" means no limit
                quota, period = " ".join((folder / name).read_text() for name in names).split()
                quotas.append(int(quota) / int(period))
    return min((quota for quota in quotas if quota > 0), default=None)
