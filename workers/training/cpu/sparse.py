"""Products with a batch of images that are mostly background, as handwritten digits are.

With x = background + s, where s is mostly zero, x·Wᵀ = background·ΣW + s·Wᵀ, and likewise for the
weights' gradient. The work depends on the images alone, so it is equal for every optimizer.
"""

from typing import Any, NamedTuple, Self

import numpy as np
import torch
from numba import prange
from numpy.typing import NDArray
from torch import Tensor

from workers.training.cpu.kernels import inlined, serial, threaded
from workers.training.cpu.lanes import (
    BLOCK,
    LANES,
    differing,
    load,
    splat,
    store,
    store_picked,
    store_places,
    transpose_block,
)
from workers.training.cpu.panels import PANEL, add_row, aligned, copy_panel, turn_panel

DENSEST = 0.35  # above this share of foreground, a dense product is as quick
FEWEST_IMAGES = 32  # with fewer, transposing the weights costs more than it saves
SPAN = 128  # rows of a panel that stay in the first-level cache together
# For each byte, how many of its bits are set, and a word whose first bytes are their places.
_BITS = np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1, bitorder="little")
COUNTS = _BITS.sum(1, np.uint8)
ORDERS = np.argsort(1 - _BITS, kind="stable").astype(np.uint8).view(np.uint64).ravel()


class SparseBatch(NamedTuple):
    """Holds s, the images less their background, in compressed rows: one for each span of each."""

    images: int
    background: float
    starts: Any  # spans × (images + 1)
    columns: Any
    values: Any

    @classmethod
    def of(cls, pixels: NDArray[Any], weight: NDArray[Any]) -> Self | None:
        """Compress a batch, or return None if a dense product with this weight is quicker."""
        units, features = weight.shape
        if units % PANEL or features % LANES or len(pixels) < FEWEST_IMAGES:
            return None
        if not (pixels.flags.c_contiguous and weight.flags.c_contiguous):
            return None
        background = pixels[0, 0]
        count = _count_foreground(pixels.ravel(), background)
        if count > DENSEST * pixels.size:
            return None
        return cls(len(pixels), background, *_compress(pixels, background, count))

    def product(self, weight: NDArray[Any]) -> Tensor:
        """Return x·weightᵀ."""
        output = torch.empty(self.images, len(weight))
        _product(*self[1:], weight, output)
        return output

    def weight_gradient(self, gradient: Tensor, features: int) -> Tensor:
        """Return gradientᵀ·x."""
        output = torch.empty(gradient.shape[1], features)
        _weight_gradient(self.background, *_transposed(*self[2:], features), gradient, output)
        return output


@serial
def _count_foreground(pixels: Any, background: float) -> int:
    count = np.int32(0)
    for index in range(len(pixels)):
        count = np.int32(count + (pixels[index] != background))
    return int(count)


@serial
def _compress(pixels: Any, background: float, count: int) -> Any:
    rows, features = pixels.shape
    starts, end = np.empty((-(-features // SPAN), rows + 1), np.uint32), 0
    columns, values = np.empty(count + BLOCK, np.uint32), np.empty(count + BLOCK, np.float32)
    for span in range(len(starts)):
        starts[span, 0] = end
        for row in range(rows):
            for column in range(span * SPAN, min((span + 1) * SPAN, features), LANES):
                at = row * features + column
                lit = differing(load(pixels, at), splat(background))
                for half in (0, BLOCK):  # whole blocks are stored, since a branch would cost more
                    byte = np.uint8(lit >> half)
                    store_picked(values, end, pixels, at + half, background, ORDERS[byte])
                    store_places(columns, end, column + half, ORDERS[byte])
                    end += COUNTS[byte]
            starts[span, row + 1] = end
    return starts, columns[:count], values[:count]


@serial
def _transposed(starts: Any, columns: Any, values: Any, features: int) -> Any:
    ends = np.zeros(features + 1, np.uint32)
    for column in columns:
        ends[column + 1] += 1
    for feature in range(features):
        ends[feature + 1] += ends[feature]
    new_starts, rows, new_values = ends.copy(), np.empty_like(columns), np.empty_like(values)
    for span in starts:
        for row in range(len(span) - 1):
            for entry in range(span[row], span[row + 1]):
                column = columns[entry]
                to = ends[column]
                rows[to], new_values[to], ends[column] = row, values[entry], to + 1
    return new_starts, rows, new_values


@inlined
def _background_sums(background: float, panel: Any, rows: int) -> Any:
    sums = splat(0), splat(0), splat(0), splat(0)
    for row in range(rows):
        sums = add_row(sums, background, panel, row)
    return sums


@inlined
def _load_row(source: Any, at: int) -> Any:
    return (
        load(source, at),
        load(source, at + LANES),
        load(source, at + 2 * LANES),
        load(source, at + 3 * LANES),
    )


@inlined
def _store_row(sums: Any, sparse: Any, row: int, panel: Any, target: Any, to: int) -> None:
    """Store `sums` plus one sparse row times the panel."""
    starts, columns, values = sparse
    for entry in range(starts[row], starts[row + 1]):
        sums = add_row(sums, values[entry], panel, columns[entry])
    for index in range(len(sums)):
        store(target, to + index * LANES, sums[index])


@threaded
def _product(
    background: float, starts: Any, columns: Any, values: Any, weight: Any, output: Any
) -> None:
    units, features = weight.shape
    for index in prange(units // PANEL):
        first, panel = np.intp(index) * PANEL, aligned(features * PANEL)
        turn_panel(weight, first, panel)
        sums = _background_sums(background, panel, features)
        for span in range(len(starts)):
            sparse = starts[span], columns, values
            for row in range(len(output)):
                to = row * units + first
                _store_row(_load_row(output, to) if span else sums, sparse, row, panel, output, to)


@threaded
def _weight_gradient(
    background: float, starts: Any, rows: Any, values: Any, gradient: Any, output: Any
) -> None:
    count, units = gradient.shape
    features = output.shape[1]
    for index in prange(units // PANEL):
        first, panel = np.intp(index) * PANEL, aligned(count * PANEL)
        copy_panel(gradient, first, panel)
        sums, block = _background_sums(background, panel, count), aligned(BLOCK * PANEL)
        for feature in range(0, features, BLOCK):
            for row in range(BLOCK):
                _store_row(sums, (starts, rows, values), feature + row, panel, block, row * PANEL)
            for unit in range(0, PANEL, BLOCK):
                to = (first + unit) * features + feature
                transpose_block(block, unit, PANEL, output, to, features)
