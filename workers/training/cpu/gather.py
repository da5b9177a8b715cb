"""Picks a batch's images and scales them, in one pass."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from workers.training.cpu.kernels import serial


def gather(images: Tensor, rows: Tensor, shift: Tensor, scale: Tensor) -> Tensor:
    """(images[rows] − shift) · scale, with one shift and scale for each channel."""
    batch = torch.empty(len(rows), *images.shape[1:])
    _gather(images.numpy(), rows.numpy(), shift.numpy(), scale.numpy(), batch.numpy())
    return batch


@serial
def _gather(images: Any, rows: Any, shift: Any, scale: Any, batch: Any) -> None:
    channels, area = images.shape[1], images.shape[2] * images.shape[3]
    source, target = images.reshape(-1, channels, area), batch.reshape(-1, channels, area)
    for index in range(len(rows)):
        row = rows[index]
        for channel in range(channels):
            offset, factor = shift[channel, 0, 0], scale[channel, 0, 0]
            for at in range(area):
                target[index, channel, at] = (
                    np.float32(source[row, channel, at]) - offset
                ) * factor
