"""Holds the CPU kernels' loops between grains: from elements to rows or columns, and back.

Item i of the finer grain belongs to item `i // span * inner + i % inner` of the coarser one.
"""

from collections.abc import Callable
from typing import Any

import numba

from optim.backends.table import COLUMNS, ROWS, SIZE
from optim.rules.grains import EACH_COLUMN, EACH_ROW

Loop = Callable[..., Any]

compiled: Callable[[Loop], Loop] = numba.njit
# The compiler picks one order of addition, whatever the number of threads.
reordered: Callable[[Loop], Loop] = numba.njit(fastmath={"reassoc"})


@compiled
def covered(cells: Any, grain: int) -> Any:
    """Count the elements that share one number of this grain."""
    return (cells[COLUMNS] if grain & EACH_ROW else 1) * (cells[ROWS] if grain & EACH_COLUMN else 1)


@compiled
def spans(cells: Any, fine: int, coarse: int) -> Any:
    """Return `span` and `inner` for these grains."""
    length = covered(cells, coarse - fine)
    if length == 1:  # the items pair off, as in 1×1 filters, and are best taken in one run
        return cells[SIZE], cells[SIZE]
    inner = cells[COLUMNS] if coarse == EACH_COLUMN else 1
    return length * inner, inner


@compiled
def owned(cells: Any, grain: int, unit: int, start: int, stop: int) -> Any:
    """Return the items of this grain that fall to a chunk of elements, in whole units."""
    each = covered(cells, grain)
    first, last = -(-start // (each * unit)) * unit, -(-stop // (each * unit)) * unit
    return first, min(last, cells[SIZE] // each)


@compiled
def spread(target: Any, source: Any, start: int, stop: int, span: int, inner: int) -> None:
    """Fill `target` with the coarse number of each fine item from `start` to `stop`."""
    block, done = divmod(start, span)
    at, column = 0, done % inner
    while at < stop - start:
        count = min(span - done if inner == 1 else inner - column, stop - start - at)
        if inner == 1:
            number = source[block]
            for k in range(count):
                target[at + k] = number
        else:
            for k in range(count):
                target[at + k] = source[block * inner + column + k]
        at, done, column = at + count, done + count, 0
        if done == span:
            block, done = block + 1, 0


@reordered
def add_up(
    sums: Any, first: int, values: Any, start: int, stop: int, span: int, inner: int
) -> None:
    """Add the fine items from `start` to `stop` to the sums of the coarse ones from `first` on."""
    block, done = divmod(start, span)
    at, column = 0, done % inner
    while at < stop - start:
        count = min(span - done if inner == 1 else inner - column, stop - start - at)
        if inner == 1:
            part = 0.0
            for k in range(count):
                part += values[at + k]
            sums[block - first] += part
        else:
            for k in range(count):
                sums[block * inner + column - first + k] += values[at + k]
        at, done, column = at + count, done + count, 0
        if done == span:
            block, done = block + 1, 0
