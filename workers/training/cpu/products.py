"""Products of small dense matrices on one thread, with the sums of four rows kept in registers.

torch's library uses half the width of an AMD processor's AVX-512 units. This kernel takes its
place only where it gives the same bits, so that no result depends on which of the two ran.
"""

from functools import cache
from typing import Any

import torch
from torch import Tensor

from workers.training.cpu.kernels import inlined, serial
from workers.training.cpu.lanes import BLOCK, LANES, load, multiply_add, splat, store
from workers.training.cpu.panels import PANEL, add_row, aligned, copy_panel, turn_panel
from workers.training.machine.processor import processor_name

ROWS = 4
LIBRARY_RUN = 192  # terms that the library sums before it adds them to the output
GAINS = torch.backends.cpu.get_cpu_capability() == "AVX512" and "AMD" in processor_name()


def product(left: Tensor, right: Tensor) -> Tensor:
    """Multiply two float32 matrices, either of which may be a transposed view."""
    if GAINS and torch.get_num_threads() == 1:
        layout = left.shape, left.stride(), right.shape, right.stride()
        if run := _matching_run(*layout):
            return multiply(left, right, run)
    return torch.mm(left, right)


def multiply(left: Tensor, right: Tensor, run: int) -> Tensor:
    """Use the kernel, which sums `run` terms at a time."""
    output, is_turned = torch.empty(len(left), right.shape[1]), not right.is_contiguous()
    source = (right.t() if is_turned else right).contiguous()
    _multiply(left.numpy(), source.detach().numpy(), is_turned, run, output.numpy())
    return output


@cache
def _matching_run(
    shape: torch.Size, stride: tuple[int, ...], other: torch.Size, other_stride: tuple[int, ...]
) -> int | None:
    """Find the order of sums that gives the library's bits for such matrices, if there is one."""
    (rows, depth), columns = shape, other[1]
    if rows % ROWS or columns % PANEL or depth % BLOCK:
        return None
    draws = torch.Generator().manual_seed(0)
    left = torch.empty_strided(shape, stride).normal_(generator=draws)
    right = torch.empty_strided(other, other_stride).normal_(generator=draws)
    expected, runs = torch.mm(left, right), (depth, depth // 2, LIBRARY_RUN)
    return next((run for run in runs if torch.equal(multiply(left, right, run), expected)), None)


@inlined
def _add_sums(sums: Any, output: Any, to: int, is_first: bool) -> None:
    for index in range(len(sums)):
        at = to + index * LANES
        so_far = splat(0) if is_first else load(output, at)
        store(output, at, multiply_add(splat(1), sums[index], so_far))


@serial
def _multiply(left: Any, right: Any, is_turned: bool, run: int, output: Any) -> None:
    (rows, depth), columns = left.shape, output.shape[1]
    panel = aligned(depth * PANEL)
    for first in range(0, columns, PANEL):
        if is_turned:
            turn_panel(right, first, panel)
        else:
            copy_panel(right, first, panel)
        for start in range(0, depth, run):
            for row in range(0, rows, ROWS):
                a = b = c = d = splat(0), splat(0), splat(0), splat(0)
                for term in range(start, min(start + run, depth)):
                    a = add_row(a, left[row, term], panel, term)
                    b = add_row(b, left[row + 1, term], panel, term)
                    c = add_row(c, left[row + 2, term], panel, term)
                    d = add_row(d, left[row + 3, term], panel, term)
                to = row * columns + first
                _add_sums(a, output, to, not start)
                _add_sums(b, output, to + columns, not start)
                _add_sums(c, output, to + 2 * columns, not start)
                _add_sums(d, output, to + 3 * columns, not start)
