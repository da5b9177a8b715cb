"""Cuts a resident data set into a job's training, validation and test batches."""

from collections.abc import Iterator
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from app.spec import JobSpec
from workers.training.data.augment import DRAWS, augment, standardise_each
from workers.training.data.resident import Dataset
from workers.training.errors import TrainingError

Batch = tuple[Tensor, Tensor]
# Standardised by the training set's channels; divided by 255; or DeepOBS's CIFAR recipe.
Inputs = Literal["standardised", "unit", "augmented"]


class Batches:
    def __init__(self, data: Dataset, spec: JobSpec, inputs: Inputs) -> None:
        available = data.info.train_size
        if spec.train_size + spec.validation_size > available:
            raise TrainingError(
                f"The job needs {spec.train_size + spec.validation_size:,} training and validation "
                f"examples, but {spec.dataset} now has {available:,}. Submit it again."
            )
        self.data = data
        self.inputs = inputs
        self.train_rows = data.order[: spec.train_size]
        self.validation_rows = data.order[available - spec.validation_size :]
        self.size = min(spec.batch_size, spec.train_size)
        # As in DeepOBS, the few examples left over sit the epoch out: a step on a small last
        # batch would add noise just before each evaluation.
        self.steps = spec.train_size // self.size

    def training(self, random: np.random.Generator) -> Iterator[Batch]:
        """One epoch. The numbers are drawn on the host, so every device gets the same batches."""
        device = self.train_rows.device
        shuffle = random.permutation(len(self.train_rows))[: self.steps * self.size]
        rows = self.train_rows[torch.as_tensor(shuffle, device=device)].view(self.steps, -1)
        labels = self.data.train_labels[rows]
        if self.inputs == "augmented":
            uniform = random.random((self.steps, self.size, DRAWS), np.float32)
            draws = torch.as_tensor(uniform, device=device)
        for step, batch in enumerate(zip(rows, labels, strict=True)):
            images = self.data.train_images.index_select(0, batch[0])
            if self.inputs == "augmented":
                images = augment(images, draws[step])
            yield self._scaled(images), batch[1]

    def validation(self, size: int) -> Iterator[Batch]:
        for start in range(0, len(self.validation_rows), size):
            rows = self.validation_rows[start : start + size]
            images = self.data.train_images.index_select(0, rows)
            yield self._scaled(images), self.data.train_labels[rows]

    def test(self, size: int) -> Iterator[Batch]:
        images, labels = self.data.test_images.split(size), self.data.test_labels.split(size)
        return zip(map(self._scaled, images), labels, strict=True)

    def _scaled(self, images: Tensor) -> Tensor:
        if self.inputs == "augmented":
            return standardise_each(images)
        pixels = images.to(torch.float32, copy=True)
        if self.inputs == "unit":
            return pixels.div_(255)
        return pixels.sub_(self.data.mean).div_(self.data.deviation)
