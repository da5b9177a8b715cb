"""Cuts a resident data set into a job's training, validation and test batches."""

from collections.abc import Iterator
from itertools import repeat
from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor

from app.spec import JobSpec
from workers.training import cpu
from workers.training.cpu.gather import gather
from workers.training.data.augment import DRAWS, augment, standardise_each
from workers.training.data.resident import Dataset
from workers.training.errors import TrainingError

Batch = tuple[Tensor, Tensor]
# Standardised by the training set's channels; divided by 255; or DeepOBS's CIFAR recipe.
Inputs = Literal["standardised", "unit", "augmented"]


class Picks(NamedTuple):
    """What chance decides about a step's batch, or with one more dimension about many steps'."""

    examples: Tensor  # 2 × size: rows of the training set, and their labels
    draws: Tensor | None  # size × DRAWS, for augmentation

    def each_step(self) -> Iterator["Picks"]:
        return map(Picks, self.examples, repeat(None) if self.draws is None else self.draws)

    def repeated(self, steps: int, size: int) -> "Picks":
        """The first `size` examples of the first `steps` steps, going round if there are fewer."""
        order = [step % len(self.examples) for step in range(steps)]
        draws = None if self.draws is None else self.draws[order, :size]
        return Picks(self.examples[order, :, :size], draws)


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
        self.shift, self.scale = data.mean, 1 / data.deviation
        if inputs == "unit":
            self.shift, self.scale = 0 * data.mean, torch.full_like(data.mean, 1 / 255)
        self.train_rows = data.order[: spec.train_size]
        self.validation_rows = data.order[available - spec.validation_size :]
        self.size = min(spec.batch_size, spec.train_size)
        # As in DeepOBS, the few examples left over sit the epoch out: a step on a small last
        # batch would add noise just before each evaluation.
        self.steps = spec.train_size // self.size

    def shuffle(self, random: np.random.Generator) -> Picks:
        """One epoch. The numbers are drawn on the host, so every device gets the same batches."""
        device = self.train_rows.device
        order = random.permutation(len(self.train_rows))[: self.steps * self.size]
        rows = self.train_rows[torch.as_tensor(order, device=device)].view(self.steps, -1)
        draws = None
        if self.inputs == "augmented":
            uniform = random.random((self.steps, self.size, DRAWS), np.float32)
            draws = torch.as_tensor(uniform, device=device)
        return Picks(torch.stack([rows, self.data.train_labels[rows]], 1), draws)

    def batch(self, picks: Picks) -> Batch:
        rows, labels = picks.examples.unbind()
        return self._images(self.data.train_images, rows, picks.draws), labels

    def training(self, random: np.random.Generator) -> Iterator[Batch]:
        return map(self.batch, self.shuffle(random).each_step())

    def validation(self, size: int) -> Iterator[Batch]:
        for rows in torch.split(self.validation_rows, size):
            yield self._images(self.data.train_images, rows), self.data.train_labels[rows]

    def test(self, size: int) -> Iterator[Batch]:
        labels = self.data.test_labels
        for rows in torch.split(torch.arange(len(labels), device=labels.device), size):
            yield self._images(self.data.test_images, rows), labels[rows]

    def _images(self, images: Tensor, rows: Tensor, draws: Tensor | None = None) -> Tensor:
        if self.inputs == "augmented":
            batch = images.index_select(0, rows)
            return standardise_each(batch if draws is None else augment(batch, draws))
        if cpu.has_kernels(images.device):
            return gather(images, rows, self.shift, self.scale)
        return (images.index_select(0, rows) - self.shift) * self.scale
