"""Keeps glibc's allocator from slowing steps down and from blurring memory readings."""

import ctypes
import gc
import platform
from collections.abc import Hashable

import psutil

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # from malloc.h
FORDBLKS = 8  # mallinfo2's field for the free bytes that the allocator holds


class _Mallinfo(ctypes.Structure):
    _fields_ = (("values", ctypes.c_size_t * 10),)


_glibc = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_mallinfo = getattr(_glibc, "mallinfo2", None)
if _mallinfo:
    _mallinfo.restype = _Mallinfo


def reset_heap() -> None:
    """Return the last job's memory to the system, and have glibc keep what this job frees.

    By default it unmaps large blocks at once, and every step faults its activations in again.
    """
    gc.collect()
    if _glibc:
        _glibc.mallopt(M_MMAP_MAX, 0)
        _glibc.mallopt(M_TRIM_THRESHOLD, -1)
        _glibc.malloc_trim(0)


def in_use() -> int:
    """Return the resident bytes, after glibc has given back what earlier jobs freed."""
    if _glibc:
        _glibc.malloc_trim(0)
    return psutil.Process().memory_info().rss


class MemoryGauge:
    """Measures the process's memory. Create it after `reset_heap`, when none of it is idle."""

    def __init__(self) -> None:
        self._process = psutil.Process()
        self._peak, allocated = self._sample()
        self._offset = self._peak - allocated

    def read(self) -> tuple[int, int]:
        """Return the bytes in use now, and the peak of resident memory.

        Resident memory is no measure of the first: it creeps up for many steps as the heap
        fragments, which looks like a leak.
        """
        resident, allocated = self._sample()
        in_use = self._offset + allocated
        self._peak = max(self._peak, resident, in_use)
        return in_use, self._peak

    def _sample(self) -> tuple[int, int]:
        memory = self._process.memory_info()
        return memory.rss, memory.data - _mallinfo().values[FORDBLKS] if _mallinfo else memory.rss


_last_job: dict[Hashable, MemoryGauge] = {}


def gauge_for(kind: Hashable | None) -> MemoryGauge:
    """Return a new job's gauge, and reset the heap unless the last job was of the same kind.

    Such a job needs the same memory, and faulting it in again would take a fifth of a short trial.
    """
    if kind is None or kind not in _last_job:
        reset_heap()
        _last_job.clear()
        _last_job[kind] = MemoryGauge()
    return _last_job[kind]
