"""Launches the Numba kernels on torch's own OpenMP threads.

Borrowing torch's team, instead of starting Numba's, means that there is no second pool to fight
it for the cores, and that `torch.set_num_threads` governs both.
"""

import ctypes
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from llvmlite import binding
from torch import Tensor

from optim.backends import cpu_kernels as kernels
from optim.backends.bundle import Member
from optim.backends.llvm import IS_X86
from optim.backends.table import FIRST_CHUNK, SIZE, TableBundle
from optim.engine.program import SIGNALS, Program, Stage

FOUND_INF = SIGNALS.index("found_inf")
ELEMENTS_PER_THREAD = 16_384  # with fewer, waking a thread costs more than it saves
ELEMENTS_PER_SHARE = 1 << 21  # small enough that a stalled thread holds up little

# Looking in torch's library finds the OpenMP runtime that it links. Without one, use one thread.
run_on_team = getattr(ctypes.CDLL(torch._C.__file__), "GOMP_parallel", None)
if run_on_team is not None:
    run_on_team.argtypes = (ctypes.c_void_p, ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint)
    run_on_team.restype = None
Kernel = ctypes.CFUNCTYPE(None, ctypes.c_void_p)


@cache
def converts_float16() -> bool:
    """Tell whether the kernels can convert float16 on this processor.

    x86 needs F16C for that: LLVM would otherwise call helpers that Numba does not supply.
    """
    return not IS_X86 or bool(binding.get_host_cpu_features().get("f16c"))


@cache
def _load(program: Program, stage: Stage) -> tuple[Any, Any]:
    prepare = Kernel(kernels.compiled(kernels.prepare, program, stage).address)
    return prepare, stage.sweep and Kernel(kernels.compiled(kernels.sweep, program, stage).address)


class CpuBundle(TableBundle):
    chunk = kernels.CHUNK

    def __init__(self, program: Program, members: list[Member]) -> None:
        super().__init__(program, members)
        self.stages = [None if each.only_logs else _load(program, each) for each in program.stages]
        self.measure: tuple[Any, Any] | None = None
        self.options = np.zeros((len(self.groups), program.option_count))
        self.signals = np.zeros(program.signal_count)
        self.host_parts = self.parts.numpy().T if program.parts else np.zeros(0)
        self.sums = np.zeros((len(self.owners), program.count("accumulate")))
        self.coefficients = np.zeros((len(members), program.count("coefficient")), program.dtype)

        self.job = np.zeros(kernels.JOB_LENGTH, np.int64)
        self.job_address = ctypes.c_void_p(self.job.ctypes.data)
        self.job[kernels.TENSORS] = len(members)
        self.job[kernels.OWNERS] = self.owners.ctypes.data
        self.job[kernels.SIGNALS] = self.signals.ctypes.data
        for address, row_bytes, array in (
            (kernels.ROWS, kernels.ROW_BYTES, self.rows),
            (kernels.OPTIONS, kernels.OPTION_BYTES, self.options),
            (kernels.SUMS, kernels.SUM_BYTES, self.sums),
            (kernels.COEFFICIENTS, kernels.COEFFICIENT_BYTES, self.coefficients),
        ):
            self.job[address], self.job[row_bytes] = array.ctypes.data, array.strides[0]
        self._divide(torch.get_num_threads())

    def _divide(self, threads: int) -> None:
        """Cut the chunks into runs with about the same number of elements."""
        owners = self.rows[self.owners]
        done = (np.arange(len(owners)) - owners[:, FIRST_CHUNK]) * self.chunk
        sizes = np.minimum(owners[:, SIZE] - done, self.chunk)
        elements = int(sizes.sum())
        self.threads = threads
        self.team = max(1, min(threads, elements // ELEMENTS_PER_THREAD)) if run_on_team else 1
        shares = self.team * max(1, elements // (self.team * ELEMENTS_PER_SHARE))
        targets = np.linspace(0, elements, shares + 1)
        self.bounds = np.searchsorted(np.cumsum(sizes) - sizes / 2, targets).astype(np.int64)
        self.job[kernels.SHARES], self.job[kernels.SHARE_BOUNDS] = shares, self.bounds.ctypes.data

    def set_options(self, numbers: Sequence[Sequence[Any]]) -> None:
        self.options[:] = [list(map(float, numbers[group])) for group in self.groups]

    def set_signal(self, slot: int, value: Tensor | float) -> None:
        self.signals[slot] = float(value)

    def gradient_squares(self) -> float:
        self.measure = self.measure or _load(self.program, self.program.measure)
        self.sums.fill(0)
        self._launch(*self.measure)
        return float(self.sums.sum())

    def take_parts(self, number: int) -> float:
        total, self.host_parts[number] = float(self.host_parts[number].sum()), 0
        return total

    def run(self, stage: int) -> None:
        if not self.signals[FOUND_INF]:
            loaded = self.stages[stage] or _load(self.program, self.program.stages[stage])
            self.stages[stage] = loaded
            self._launch(*loaded)

    def _launch(self, prepare: Any, sweep: Any) -> None:
        if (threads := torch.get_num_threads()) != self.threads:
            self._divide(threads)
        prepare(self.job_address)
        if not sweep:
            return
        if run_on_team is not None and self.team > 1:
            # Asking for fewer than all threads would make libgomp end the rest and start them anew.
            run_on_team(sweep, self.job_address, threads, 0)
        else:
            sweep(self.job_address)
