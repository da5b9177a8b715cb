"""Convolution at stride 1 by Winograd's minimal filtering (Lavin and Gray, 2016), as in cuDNN.

A 6×6 tile d of the input gives (7 − k)² outputs of a k×k filter g as Aᵀ[(G g Gᵀ) ⊙ (Bᵀ d B)]A.
Summed over channels, the ⊙ is 36 matrix products: 4 times fewer multiplications than the direct
sum for k = 3, and 2.8 times fewer for k = 5. The backward pass is the transpose of each step.
"""

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor

from optim.matrices.products import product
from workers.training.cpu.kernels import inlined, threaded
from workers.training.cpu.lanes import LANES, load, multiply_add, splat, store

TILE = 6
# Where the polynomials are evaluated, beside infinity. Points near 1 keep the rounding small.
POINTS = np.array([0, 0.625, -0.625, 1.5, -1.5])
TILES_AT_ONCE = 512  # enough rows for an efficient product, and few enough to stay in cache


@functools.cache
def _transforms(size: int) -> list[Tensor]:
    """Return A, Bᵀ and G ⊗ G for filters of this size, by Toom and Cook's construction."""

    def evaluation(terms: int) -> Any:
        return np.vstack([np.vander(POINTS, terms, increasing=True), np.eye(terms)[-1]])

    a, b, g = evaluation(TILE + 1 - size), np.linalg.inv(evaluation(TILE)).T, evaluation(size)
    return [torch.tensor(matrix.copy(), dtype=torch.float32) for matrix in (a, b, np.kron(g, g))]


class Tiling:
    """Moves N×H×W×C images into and out of the 36 × tiles × C form in which they are multiplied."""

    def __init__(self, images: Tensor, size: int, pad: int) -> None:
        self.a, self.b, self.g = _transforms(size)
        self.pad = pad
        self.stride = TILE + 1 - size
        self.height, self.width = (side + 2 * pad - size + 1 for side in images.shape[1:3])
        self.rows, self.columns = -(-self.height // self.stride), -(-self.width // self.stride)

    def chunks(self, *batches: Tensor) -> Iterator[tuple[Tensor, ...]]:
        count = max(torch.get_num_threads(), TILES_AT_ONCE // (self.rows * self.columns))
        return zip(*(torch.split(batch, count) for batch in batches), strict=True)

    def expand(self, images: Tensor, matrix: Tensor, pad: int) -> Tensor:
        tiles = torch.empty(TILE**2, len(images), self.rows, self.columns, images.shape[3])
        _expand(images, tiles, matrix, self.stride, pad)
        return tiles.flatten(1, 3)

    def contract(self, tiles: Tensor, images: Tensor, matrix: Tensor, pad: int) -> None:
        tiles = tiles.view(TILE**2, len(images), self.rows, self.columns, -1)
        _contract(tiles, images, matrix, self.stride, pad)


class Convolution(torch.autograd.Function):
    """Convolves contiguous N×H×W×C images. LANES must divide C."""

    @staticmethod
    def forward(ctx: Any, images: Tensor, weight: Tensor, pad: int) -> Tensor:
        channels, channels_in, size, _ = weight.shape
        tiling = ctx.tiling = Tiling(images, size, pad)
        filters = product(tiling.g, weight.reshape(-1, size**2).T).view(-1, channels, channels_in)
        output = torch.empty(len(images), tiling.height, tiling.width, channels)
        for x, y in tiling.chunks(images, output):
            tiling.contract(product(tiling.expand(x, tiling.b, pad), filters.mT), y, tiling.a, 0)
        ctx.save_for_backward(images, filters)
        ctx.weight_shape = weight.shape
        return output

    @staticmethod
    def backward(ctx: Any, d_output: Tensor) -> tuple[Tensor, Tensor, None]:
        images, filters = ctx.saved_tensors
        tiling = ctx.tiling
        d_images, d_filters = torch.empty_like(images), torch.empty_like(filters)
        for index, (x, dx, dy) in enumerate(tiling.chunks(images, d_images, d_output.contiguous())):
            d_products = tiling.expand(dy, tiling.a, 0)
            # Expanding the input again is quicker than fetching it from memory.
            tiles = tiling.expand(x, tiling.b, tiling.pad)
            product(d_products.mT, tiles, d_filters if index else None, out=d_filters)
            tiling.contract(product(d_products, filters, out=tiles), dx, tiling.b, tiling.pad)
        return d_images, (d_filters.flatten(1).T @ tiling.g).view(ctx.weight_shape), None


@inlined
def _zeros() -> Any:
    zero = splat(0)
    return zero, zero, zero, zero, zero, zero


@inlined
def _add_column(sums: Any, matrix: Any, column: int, value: Any) -> Any:
    return (
        multiply_add(splat(matrix[0, column]), value, sums[0]),
        multiply_add(splat(matrix[1, column]), value, sums[1]),
        multiply_add(splat(matrix[2, column]), value, sums[2]),
        multiply_add(splat(matrix[3, column]), value, sums[3]),
        multiply_add(splat(matrix[4, column]), value, sums[4]),
        multiply_add(splat(matrix[5, column]), value, sums[5]),
    )


@inlined
def _dot_column(values: Any, matrix: Any, column: int, total: Any) -> Any:
    for row in range(TILE):
        total = multiply_add(splat(matrix[row, column]), values[row], total)
    return total


@inlined
def _load_six(array: Any, start: int, step: int) -> Any:
    return (
        load(array, start),
        load(array, start + step),
        load(array, start + 2 * step),
        load(array, start + 3 * step),
        load(array, start + 4 * step),
        load(array, start + 5 * step),
    )


@inlined
def _store_six(array: Any, start: int, step: int, values: Any) -> None:
    for index in range(TILE):
        store(array, start + index * step, values[index])


@threaded
def _expand(images: Any, tiles: Any, matrix: Any, stride: int, pad: int) -> None:
    """Compute tile = matrix · patch · matrixᵀ, where pixels outside the image are zero."""
    count, height, width, channels = images.shape
    rows, columns = tiles.shape[2:4]
    side, plane, line = matrix.shape[1], tiles[0].size, width * channels
    for image in prange(count):
        strip = np.empty(TILE * line, np.float32)  # matrix · (a whole row of patches)
        for row in range(rows):
            top = row * stride - pad
            for at in range(0, line, LANES):
                sums = _zeros()
                for y in range(max(top, 0), min(top + side, height)):
                    pixel = load(images, (np.intp(image) * height + y) * line + at)
                    sums = _add_column(sums, matrix, y - top, pixel)
                _store_six(strip, at, line, sums)
            for i in range(TILE):
                for column in range(columns):
                    left = column * stride - pad
                    tile = ((np.intp(image) * rows + row) * columns + column) * channels
                    for at in range(0, channels, LANES):
                        sums = _zeros()
                        for x in range(max(left, 0), min(left + side, width)):
                            pixel = load(strip, i * line + x * channels + at)
                            sums = _add_column(sums, matrix, x - left, pixel)
                        _store_six(tiles, i * TILE * plane + tile + at, plane, sums)


@threaded
def _contract(tiles: Any, images: Any, matrix: Any, stride: int, pad: int) -> None:
    """Sum the patches matrixᵀ · tile · matrix into images. This is the transpose of `_expand`."""
    count, height, width, channels = images.shape
    rows, columns = tiles.shape[2:4]
    side, plane, line = matrix.shape[1], tiles[0].size, width * channels
    for image in prange(count):
        strip = np.empty(TILE * line, np.float32)
        written = 0  # rows of the image; only the overlap with them is added to
        for row in range(rows):
            for i in range(TILE):
                filled = 0
                for column in range(columns):
                    left = column * stride - pad
                    tile = ((np.intp(image) * rows + row) * columns + column) * channels
                    for at in range(0, channels, LANES):
                        values = _load_six(tiles, i * TILE * plane + tile + at, plane)
                        for x in range(max(left, 0), min(left + side, width)):
                            to = i * line + x * channels + at
                            total = load(strip, to) if x < filled else splat(0)
                            store(strip, to, _dot_column(values, matrix, x - left, total))
                    filled = left + side
            top = row * stride - pad
            for at in range(0, line, LANES):
                values = _load_six(strip, at, line)
                for y in range(max(top, 0), min(top + side, height)):
                    to = (np.intp(image) * height + y) * line + at
                    total = load(images, to) if y < written else splat(0)
                    store(images, to, _dot_column(values, matrix, y - top, total))
            written = top + side
