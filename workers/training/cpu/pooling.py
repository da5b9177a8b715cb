"""Bias, ReLU and max-pooling in one pass, and a first convolution that is fused with them."""

from typing import Any

import numpy as np
import torch
from numba import prange
from torch import Tensor
from torch.nn import functional

from workers.training.cpu.kernels import threaded
from workers.training.cpu.lanes import LANES, if_above, load, multiply_add, splat, store

FIRST_SIZE = 5
IMAGES_AT_ONCE = 16  # so that the convolution's output is pooled while it is in cache


class MaxPool(torch.autograd.Function):
    """Adds a bias, rectifies and pools contiguous N×H×W×C images. LANES must divide C."""

    @staticmethod
    def forward(ctx: Any, images: Tensor, bias: Tensor, window: int) -> Tensor:
        count, height, width, channels = ctx.shape = images.shape
        output, winners = _allocate(count, height, width, channels, window)
        _pool(images, bias, output, winners, window, width)
        ctx.save_for_backward(output, winners)
        return output

    @staticmethod
    def backward(ctx: Any, d_output: Tensor) -> tuple[Tensor, Tensor, None]:
        output, winners = ctx.saved_tensors
        d_output = _through_relu(d_output, output)
        d_images = torch.empty(ctx.shape)
        _unpool(d_output.flatten(1, 2), winners.flatten(1, 2), d_images.flatten(1, 2))
        return d_images, d_output.flatten(0, 2).sum(0), None


class FirstBlock(torch.autograd.Function):
    """A 5×5 convolution of up to three channels that need no gradient, then `MaxPool`.

    Only one position in each window gets a gradient, which saves three quarters of the work.
    """

    @staticmethod
    def forward(
        ctx: Any, images: Tensor, weight: Tensor, bias: Tensor, pad: int, window: int
    ) -> Tensor:
        height, width = (side + 2 * pad - FIRST_SIZE + 1 for side in images.shape[1:3])
        output, winners = _allocate(len(images), height, width, len(weight), window)
        # The rows below the last are room for `_filter_gradient`'s whole vectors.
        padded = functional.pad(images, (0, 0, pad, pad, pad, pad + 3)).contiguous()
        weight = weight.contiguous(memory_format=torch.channels_last)
        count = max(IMAGES_AT_ONCE, torch.get_num_threads())
        chunks = (torch.split(batch, count) for batch in (images, output, winners))
        for x, y, won in zip(*chunks, strict=True):
            convolved = functional.conv2d(x.permute(0, 3, 1, 2), weight, padding=pad)
            _pool(convolved.permute(0, 2, 3, 1).contiguous(), bias, y, won, window, padded.shape[2])
        ctx.save_for_backward(padded, output, winners)
        return output

    @staticmethod
    def backward(ctx: Any, d_output: Tensor) -> tuple[Tensor | None, ...]:
        padded, output, winners = ctx.saved_tensors
        d_output = _through_relu(d_output, output)
        rows = torch.empty(len(padded), output.shape[3], FIRST_SIZE, LANES)
        _filter_gradient(padded, d_output.flatten(1, 2), winners.flatten(1, 2), rows)
        taps = torch.unflatten(
            rows.sum(0)[:, :, : FIRST_SIZE * padded.shape[3]], 2, (FIRST_SIZE, -1)
        )
        return None, taps.permute(0, 3, 1, 2), d_output.flatten(0, 2).sum(0), None, None


def pooled_size(size: int, window: int) -> int:
    return (size + window - 2) // 2


def _allocate(count: int, height: int, width: int, channels: int, window: int) -> list[Tensor]:
    shape = count, pooled_size(height, window), pooled_size(width, window), channels
    return [torch.empty(shape), torch.empty(shape)]


def _through_relu(gradient: Tensor, output: Tensor) -> Tensor:
    masked: Tensor = torch.ops.aten.threshold_backward(gradient.contiguous(), output, 0)
    return masked


@threaded
def _pool(images: Any, bias: Any, output: Any, winners: Any, window: int, pitch: int) -> None:
    """Pool the images, and write each maximum's position, y·pitch + x, to `winners`.

    Positions are floats, so that one comparison selects both the value and its position.
    """
    count, height, width, channels = images.shape
    rows, columns = output.shape[1:3]
    above, before = (window - 2) * (height % 2), (window - 2) * (width % 2)
    for image in prange(count):
        for row in range(rows):
            top, bottom = max(2 * row - above, 0), min(2 * row - above + window, height)
            for column in range(columns):
                left, right = max(2 * column - before, 0), min(2 * column - before + window, width)
                for at in range(0, channels, LANES):
                    best, winner = splat(0), splat(top * pitch + left)
                    for y in range(top, bottom):
                        for x in range(left, right):
                            pixel = ((np.intp(image) * height + y) * width + x) * channels
                            value = multiply_add(load(images, pixel + at), splat(1), load(bias, at))
                            winner = if_above(value, best, splat(y * pitch + x), winner)
                            best = if_above(value, best, value, best)
                    to = ((np.intp(image) * rows + row) * columns + column) * channels + at
                    store(output, to, best)
                    store(winners, to, winner)


@threaded
def _unpool(d_output: Any, winners: Any, d_images: Any) -> None:
    count, positions, channels = d_output.shape
    for image in prange(count):
        d_images[image] = 0
        for position in range(positions):
            for channel in range(channels):
                winner = np.uint32(winners[image, position, channel])
                d_images[image, winner, channel] += d_output[image, position, channel]


@threaded
def _filter_gradient(padded: Any, d_output: Any, winners: Any, rows: Any) -> None:
    """Compute the filters' gradient for each image.

    Each row of a filter fills the start of one vector, whose other lanes mean nothing.
    """
    count, positions, filters = d_output.shape
    height, width, channels = padded.shape[1:]
    line = width * channels
    for image in prange(count):
        for index in range(filters):
            row0 = row1 = row2 = row3 = row4 = splat(0)
            for position in range(positions):
                gradient = splat(d_output[image, position, index])
                winner = np.intp(winners[image, position, index])
                corner = np.intp(image) * height * line + winner * channels
                row0 = multiply_add(gradient, load(padded, corner), row0)
                row1 = multiply_add(gradient, load(padded, corner + line), row1)
                row2 = multiply_add(gradient, load(padded, corner + 2 * line), row2)
                row3 = multiply_add(gradient, load(padded, corner + 3 * line), row3)
                row4 = multiply_add(gradient, load(padded, corner + 4 * line), row4)
            to = (np.intp(image) * filters + index) * FIRST_SIZE * LANES
            for row, total in enumerate((row0, row1, row2, row3, row4)):
                store(rows, to + row * LANES, total)
