"""Launches the Triton kernels. Nothing here waits for the device."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor
from triton.runtime import driver

from optim import capture
from optim.backends import cuda_kernels as kernels
from optim.backends.bundle import Member
from optim.backends.cuda_source import constants
from optim.backends.table import TableBundle
from optim.engine.program import Program, Stage

PREPARE_WARPS = 1  # one warp runs in lockstep, so all threads read a counter before one writes it
SWEEP_WARPS = 8
SPARE_UPLOADS = 4  # for the steps that are captured before the next ordinary one
PLAIN_NUMBERS = {float, int, bool}


class Launch:
    """Launches one kernel, always with the same arguments."""

    def __init__(
        self, kernel: Any, programs: int, warps: int, tensors: list[Tensor], fixed: dict[str, Any]
    ) -> None:
        self._grid, self._warps, self._kernel = (programs, 1, 1), warps, kernel
        self._tensors = tensors
        self._constants = [fixed[name] for name in kernel.arg_names[len(tensors) :]]
        self._launcher: Any = None

    def __call__(self) -> None:
        if self._launcher:
            self._launcher(self._current_stream(), *self._arguments)
            return
        run = self._kernel[self._grid]
        if compiled := run(*self._tensors, *self._constants, num_warps=self._warps):
            self._bind(compiled)  # Triton's interpreter compiles nothing

    def _bind(self, compiled: Any) -> None:
        """Prepare to call Triton's launcher directly, skipping its search for the kernel and hooks.

        Given a tensor and not its address, the launcher would ask the driver about it each time.
        """
        active, addresses = driver.active, map(Tensor.data_ptr, self._tensors)
        self._current_stream = partial(active.get_current_stream, active.get_current_device())
        no_hooks = None, None, None  # their metadata, and those for entry and exit
        self._compiled = compiled  # Triton may unload its code once nothing refers to it
        kernel = compiled.function, compiled.packed_metadata
        self._arguments = (*kernel, *no_hooks, *addresses, *self._constants)
        self._launcher = partial(compiled.run, *self._grid)


class CudaBundle(TableBundle):
    chunk = kernels.CHUNK

    def __init__(self, program: Program, members: list[Member]) -> None:
        super().__init__(program, members)
        self._graph_inputs: list[Tensor] = []  # kept, since every replay reads them again

        def zeros(dtype: str, *shape: int) -> Tensor:
            return torch.zeros(shape, dtype=getattr(torch, dtype), device=self.device)

        self.sums = zeros("float64", len(self.owners), program.count("accumulate"))
        self.coefficients = zeros(program.dtype, len(members), program.count("coefficient"))
        self.device_owners = zeros("int32", len(self.owners))
        self._copy(self.device_owners, pinned(torch.from_numpy(self.owners), self.device))

        # Signals, options and rows share a buffer, so that a step makes at most one upload.
        # Each starts at a multiple of 16 bytes, or Triton would compile for both alignments.
        self._options_at = _even(program.signal_count)
        self._rows_at = self._options_at + _even(len(self.groups) * program.option_count)
        self._tables = np.zeros(self._rows_at + self.rows.size, np.int64)
        self._numbers = self._tables[: self._rows_at].view(np.float64)
        self._on_device: dict[int, Tensor] = {}  # numbers that the host never sees, by position
        self._uncopied: set[int] = set()
        self._has_host_tensor = False
        self._plain_options: list[float] | None = None
        self._host_rows = self._tables[self._rows_at :].reshape(self.rows.shape)
        self._host_tables = torch.from_numpy(self._tables)
        self._spare_uploads: list[tuple[Tensor, Any]] = []  # each with its NumPy view
        self._device_index = self.sums.get_device()
        self._allocate_tables()

    def _allocate_tables(self) -> None:
        self._device_tables = torch.empty(len(self._tables), dtype=torch.int64, device=self.device)
        self.device_rows = self._device_tables[self._rows_at :]
        self.signals = self._device_tables[: self._rows_at].view(torch.float64)
        self.options = self.signals[self._options_at :]
        self._launches: dict[int, list[Launch]] = {}
        self._must_upload, self._in_graph = True, False

    def rows_changed(self) -> None:
        self._host_rows[:] = self.rows
        self._must_upload = True

    def set_gradients(self, grads: Sequence[Tensor | None]) -> None:
        super().set_gradients(grads)
        if self._in_graph:  # the graph keeps its tables, so other steps can mix with its replays
            self._graph_inputs.append(self._device_tables)
            self._allocate_tables()

    def set_options(self, numbers: Sequence[Sequence[Any]]) -> None:
        values = [value for group in self.groups for value in numbers[group]]
        is_plain = PLAIN_NUMBERS.issuperset(map(type, values))
        if is_plain and self._plain_options is not None:  # as under a scheduler
            if values != self._plain_options:
                self._numbers[self._options_at : self._options_at + len(values)] = values
                self._plain_options, self._must_upload = values, True
            return
        self._plain_options = values if is_plain else None
        tensors = (value for value in values if isinstance(value, Tensor))
        self._has_host_tensor = not all(map(self._is_on_device, tensors))
        for position, value in enumerate(values, self._options_at):
            self._set_number(position, value)

    def set_signal(self, slot: int, value: Tensor | float) -> None:
        self._set_number(slot, value)

    def join_graph(self) -> None:
        if self._has_host_tensor:
            raise RuntimeError(
                "a CUDA graph cannot follow a hyperparameter in a CPU tensor: "
                "put that tensor on the GPU, or pass a number"
            )
        self._in_graph = True

    def gradient_squares(self) -> Tensor:
        self.sums.zero_()
        self._run(self.program.measure)
        return self.sums.sum()

    def run(self, stage: int) -> None:
        self._run(self.program.stages[stage])

    def _is_on_device(self, tensor: Tensor) -> bool:
        return not tensor.is_cpu or self.signals.is_cpu

    def _set_number(self, position: int, value: Tensor | float) -> None:
        if isinstance(value, Tensor) and self._is_on_device(value):
            self._on_device[position] = value.detach().reshape(())
            self._uncopied.add(position)
        else:
            was_on_device, number = self._on_device.pop(position, None) is not None, float(value)
            if was_on_device or self._numbers[position] != number:
                self._numbers[position], self._must_upload = number, True

    def _upload(self) -> None:
        """Send the tables. Pinning during a capture needs torch 2.11, so spares are made before."""
        spares = self._spare_uploads
        if not capture.underway():
            while len(spares) < SPARE_UPLOADS:
                spare = pinned(self._host_tables, self.device)
                spares.append((spare, spare.numpy()))
        elif spares:
            spare, view = spares.pop()
            view[:] = self._tables
            self._copy(self._device_tables, spare)
            return
        self._copy(self._device_tables, pinned(self._host_tables, self.device))

    def _copy(self, target: Tensor, source: Tensor) -> None:
        target.copy_(source, non_blocking=True)
        if capture.underway():
            self._graph_inputs.append(source)

    def _run(self, stage: Stage) -> None:
        previous = torch.cuda._exchange_device(self._device_index)  # a cheap `torch.cuda.device`
        try:
            if self._must_upload or self._uncopied:
                self._send_tables()
            self._launch(stage)
        finally:
            torch.cuda._maybe_exchange_device(previous)

    def _send_tables(self) -> None:
        if self._must_upload:
            self._upload()
        for position, value in self._on_device.items():
            if self._must_upload or position in self._uncopied:
                self._copy(self.signals[position], value)
        self._must_upload = False
        self._uncopied.clear()

    def _launch(self, stage: Stage) -> None:
        if id(stage) not in self._launches:  # a stage is slow to hash
            for_prepare, for_sweep = constants(self.program, stage)
            rows, shared = self.device_rows, [self.signals, self.sums, self.coefficients]
            prepare = len(self.members), PREPARE_WARPS, [rows, self.options, *shared], for_prepare
            sweep = len(self.owners), SWEEP_WARPS, [rows, self.device_owners, *shared], for_sweep
            self._launches[id(stage)] = [Launch(kernels.prepare, *prepare)]
            if len(self.owners) and stage.sweep:
                kernel = kernels.average if stage.average else kernels.sweep
                self._launches[id(stage)].append(Launch(kernel, *sweep))
        for launch in self._launches[id(stage)]:
            launch()


def pinned(source: Tensor, device: torch.device) -> Tensor:
    """Copy a tensor for upload. torch keeps the copy until the device has read it."""
    return source.pin_memory() if device.type == "cuda" else source.clone()


def _even(count: int) -> int:
    return count + count % 2
