"""Launches the Triton kernels. Nothing here waits for the device."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from optim.backends import cuda_kernels as kernels
from optim.backends.batch import Member
from optim.backends.cuda_source import constants
from optim.backends.table import TableBatch
from optim.program import SIGNALS, Program

PREPARE_WARPS = 1  # in step with each other, so that all read a counter before one writes it
SWEEP_WARPS = 8


def _is_on_device(value: object) -> bool:
    return isinstance(value, Tensor) and not value.is_cpu


class CudaBatch(TableBatch):
    chunk = kernels.CHUNK

    def __init__(self, program: Program, members: list[Member]) -> None:
        super().__init__(program, members)

        def zeros(dtype: str, *shape: int) -> Tensor:
            return torch.zeros(shape, dtype=getattr(torch, dtype), device=self.device)

        self.device_rows = zeros("int64", *self.rows.shape)
        self.device_owners = zeros("int32", len(self.owners))
        self.options = zeros("float64", len(self.groups), program.option_count)
        self.signals = zeros("float64", len(SIGNALS))
        self.sums = zeros("float64", len(self.owners), program.count("accumulate"))
        self.coefficients = zeros(program.dtype, len(members), program.count("coefficient"))
        self.stages = [constants(program, stage) for stage in program.stages]
        self._upload(self.device_owners, self.owners)

    def _upload(self, target: Tensor, array: np.ndarray[Any, Any]) -> None:
        # torch keeps each pinned copy until the device has read it, so `array` is free to change.
        source = torch.from_numpy(array)
        target.copy_(source.pin_memory() if target.is_cuda else source, non_blocking=True)

    def rows_changed(self) -> None:
        self._upload(self.device_rows, self.rows)

    def set_options(self, numbers: Sequence[Sequence[Any]]) -> None:
        rows = [numbers[group] for group in self.groups]
        known = [[0.0 if _is_on_device(value) else float(value) for value in row] for row in rows]
        self._upload(self.options, np.array(known))
        for at, row in enumerate(rows):
            for slot, value in enumerate(row):
                if _is_on_device(value):
                    self.options[at, slot].copy_(value.detach().reshape(()))

    def set_signal(self, slot: int, value: Tensor | float) -> None:
        if isinstance(value, Tensor) and not value.is_cpu:
            self.signals[slot].copy_(value.detach().reshape(()))
        else:
            self.signals[slot].fill_(float(value))

    def gradient_squares(self) -> Tensor:
        self.sums.zero_()
        self._launch(*constants(self.program, self.program.measure))
        return self.sums.sum()

    def run(self, stage: int) -> None:
        self._launch(*self.stages[stage])

    def _launch(self, for_prepare: dict[str, Any], for_sweep: dict[str, Any]) -> None:
        shared = (self.signals, self.sums, self.coefficients)
        with torch.cuda.device(self.signals.get_device()):
            if self.signals.is_cuda and torch.cuda.is_current_stream_capturing():
                raise RuntimeError("optim cannot be captured in a CUDA graph: step outside it")
            kernels.prepare[(len(self.members),)](
                self.device_rows, self.options, *shared, **for_prepare, num_warps=PREPARE_WARPS
            )
            if len(self.owners):
                kernels.sweep[(len(self.owners),)](
                    self.device_rows,
                    self.device_owners,
                    *shared,
                    **for_sweep,
                    num_warps=SWEEP_WARPS,
                )
