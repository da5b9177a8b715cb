"""Names the grains of a value, which has a number for each element, row, column or matrix."""

import math
from collections.abc import Sequence

# One bit says that the columns share a number, and the other that the rows do.
EACH_ELEMENT, EACH_ROW, EACH_COLUMN, EACH_MATRIX = range(4)


def _dimensions(ndim: int, stacks: bool) -> tuple[range, range]:
    """Return the dimensions that count the rows, and those that count the columns."""
    first = max(ndim - 2, 0) if stacks else 0
    return range(first, min(first + 1, ndim)), range(first + 1, ndim)


def lengths(shape: Sequence[int], stacks: bool) -> dict[str, int]:
    """Return a tensor's size, and its rows and columns as a matrix or a stack of matrices."""
    rows, columns = (math.prod(shape[k] for k in each) for each in _dimensions(len(shape), stacks))
    return {"size": math.prod(shape), "rows": rows, "columns": columns}


def shape_of(shape: Sequence[int], grain: int, stacks: bool) -> tuple[int, ...]:
    """Return the shape of a value of this grain, which broadcasts to the tensor's."""
    rows, columns = _dimensions(len(shape), stacks)
    shared = [*(columns if grain & EACH_ROW else ()), *(rows if grain & EACH_COLUMN else ())]
    return tuple(1 if k in shared else length for k, length in enumerate(shape))
