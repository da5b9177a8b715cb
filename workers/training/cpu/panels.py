"""Strips of a matrix whose sums fit in registers, from which dense and sparse products are made."""

from typing import Any

import numpy as np

from workers.training.cpu.kernels import inlined
from workers.training.cpu.lanes import (
    BLOCK,
    LANES,
    load,
    multiply_add,
    splat,
    store,
    transpose_block,
)

PANEL = 4 * LANES  # columns whose sums stay in registers together


@inlined
def aligned(size: int) -> Any:
    """Allocate floats that start on a cache line, since a load across two lines costs double."""
    spare = np.empty(size + LANES, np.float32)
    return spare[-np.intp(spare.ctypes.data) // 4 % LANES :]


@inlined
def copy_panel(matrix: Any, first: int, panel: Any) -> None:
    """Fill a panel with the matrix's columns from `first` on."""
    rows, columns = matrix.shape
    for row in range(rows):
        for at in range(0, PANEL, LANES):
            store(panel, row * PANEL + at, load(matrix, row * columns + first + at))


@inlined
def turn_panel(matrix: Any, first: int, panel: Any) -> None:
    """Fill a panel with the matrix's rows from `first` on, as its columns."""
    columns = matrix.shape[1]
    for line in range(0, PANEL, LANES):  # whole cache lines of the panel at a time
        for column in range(0, columns, BLOCK):
            for row in (line, line + BLOCK):
                start = (first + row) * columns + column
                transpose_block(matrix, start, columns, panel, column * PANEL + row, PANEL)


@inlined
def add_row(sums: Any, factor: float, panel: Any, row: int) -> Any:
    scale, at = splat(factor), np.intp(row) * PANEL
    return (
        multiply_add(scale, load(panel, at), sums[0]),
        multiply_add(scale, load(panel, at + LANES), sums[1]),
        multiply_add(scale, load(panel, at + 2 * LANES), sums[2]),
        multiply_add(scale, load(panel, at + 3 * LANES), sums[3]),
    )
