"""Batches of images: picked, augmented and scaled on the device."""

from collections.abc import Callable, Iterator
from typing import Any, Literal

import numpy as np
import torch
from torch import Tensor

from optbench.schema.job import JobSpec
from workers.training import cpu
from workers.training.cpu.kernels import serial
from workers.training.cpu.lanes import CACHE_LINE, prefetch
from workers.training.data.augment import AUGMENTATIONS, DRAWS, standardise_each
from workers.training.data.batches import Batch, Batches, Picks
from workers.training.data.resident import Images

# Standardised by the training set's channels; divided by 255; or each standardised by itself.
Scaling = Literal["standardised", "unit", "each"]


class ImageBatches(Batches):
    def __init__(
        self, data: Images, spec: JobSpec, scaling: Scaling, pair: Callable[[Tensor, Tensor], Batch]
    ) -> None:
        """Split the data. `pair` makes inputs and targets from scaled images and their labels."""
        super().__init__(data.info, spec)
        self.data, self.scaling, self._pair = data, scaling, pair
        self.pixels = data.info.height * data.info.width
        self._augment = AUGMENTATIONS.get(spec.augment)
        self.shift, self.scale = data.mean, 1 / data.deviation
        if scaling == "unit":
            self.shift, self.scale = 0 * data.mean, torch.full_like(data.mean, 1 / 255)
        self.train_rows = data.order[: spec.train_size]
        self.validation_rows = data.order[data.info.train_size - spec.validation_size :]

    def shuffle(self, random: np.random.Generator) -> Picks:
        device = self.train_rows.device
        rows = self.train_rows[self._order(random, device)]
        draws = None
        if self._augment:
            draws = torch.as_tensor(random.random((*rows.shape, DRAWS), np.float32), device=device)
        return Picks(torch.stack([rows, self.data.train_labels[rows]], 1), draws)

    def batch(self, picks: Picks) -> Batch:
        rows, labels = picks.examples.unbind()
        return self._pair(self._images(self.data.train_images, rows, picks.draws), labels)

    def validation(self, size: int) -> Iterator[Batch]:
        data = self.data
        for rows in torch.split(self.validation_rows, size):
            yield self._pair(self._images(data.train_images, rows), data.train_labels[rows])

    def test(self, size: int) -> Iterator[Batch]:
        labels = self.data.test_labels
        for rows in torch.split(torch.arange(len(labels), device=labels.device), size):
            yield self._pair(self._images(self.data.test_images, rows), labels[rows])

    def _images(self, images: Tensor, rows: Tensor, draws: Tensor | None = None) -> Tensor:
        if draws is None and self.scaling != "each" and cpu.has_kernels(images.device):
            return gather(images, rows, self.shift, self.scale)
        batch = images.index_select(0, rows)
        if self._augment and draws is not None:
            batch = self._augment(batch, draws)
        return (
            standardise_each(batch) if self.scaling == "each" else (batch - self.shift) * self.scale
        )


def gather(images: Tensor, rows: Tensor, shift: Tensor, scale: Tensor) -> Tensor:
    """Return (images[rows] − shift) · scale in one pass on a CPU. Both are given per channel."""
    batch = torch.empty(len(rows), *images.shape[1:])
    _gather(images.numpy(), rows.numpy(), shift.numpy(), scale.numpy(), batch.numpy())
    return batch


@serial
def _gather(images: Any, rows: Any, shift: Any, scale: Any, batch: Any) -> None:
    channels, area = images.shape[1], images.shape[2] * images.shape[3]
    source, target = images.reshape(-1, channels, area), batch.reshape(-1, channels, area)
    for index in range(len(rows)):
        row, ahead = rows[index], rows[min(index + 2, len(rows) - 1)] * channels * area
        for at in range(0, channels * area, CACHE_LINE // images.itemsize):
            prefetch(images, ahead + at)
        for channel in range(channels):
            offset, factor = shift[channel, 0, 0], scale[channel, 0, 0]
            for at in range(area):
                target[index, channel, at] = (
                    np.float32(source[row, channel, at]) - offset
                ) * factor
