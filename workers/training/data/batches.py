"""A job's batches: shuffled passes over its training set, cut into epochs."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from itertools import repeat
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from app.catalog import count_examples, models
from optbench.schema.catalog import DatasetInfo
from optbench.schema.job import JobSpec
from workers.training import process
from workers.training.errors import TrainingError

Batch = tuple[Tensor, Tensor]  # inputs and targets


class Picks(NamedTuple):
    """What chance decides about a step's batch, or with one more dimension about many steps'."""

    examples: Tensor  # facts × size: images' rows and labels, or where windows of text start
    draws: Tensor | None = None  # size × DRAWS, for augmentation

    def each_step(self) -> Iterator["Picks"]:
        return map(Picks, self.examples, repeat(None) if self.draws is None else self.draws)

    def select(self, steps: slice | list[int], size: int | None = None) -> "Picks":
        """The first `size` examples of those steps."""
        draws = None if self.draws is None else self.draws[steps, :size]
        return Picks(self.examples[steps, :, :size], draws)


class Batches(ABC):
    pixels: int  # in an example, or as many as would take its memory

    def __init__(self, info: DatasetInfo, spec: JobSpec) -> None:
        if spec.train_size + spec.validation_size > info.train_size:
            raise TrainingError(
                f"The job needs {spec.train_size + spec.validation_size:,} training and validation "
                f"examples, but {spec.dataset} now has {info.train_size:,}. Submit it again."
            )
        self.count = count_examples(models()[spec.model], spec.train_size)
        self.size = min(spec.batch_size, self.count)
        # As in DeepOBS, the few examples left over sit the pass out: a step on a small last
        # batch would add noise just before each evaluation.
        self.steps_per_pass = self.count // self.size
        self.steps = spec.steps_per_epoch or self.steps_per_pass

    @abstractmethod
    def shuffle(self, random: np.random.Generator) -> Picks:
        """One pass. The numbers are drawn on the host, so every device gets the same batches."""

    @abstractmethod
    def batch(self, picks: Picks) -> Batch: ...

    @abstractmethod
    def validation(self, size: int) -> Iterator[Batch]: ...

    @abstractmethod
    def test(self, size: int) -> Iterator[Batch]: ...

    def epoch(self, seed: int, number: int) -> Picks:
        """The passes run on across epochs, so the steps do not depend on where those end."""
        first, length = (number - 1) * self.steps, self.steps_per_pass
        parts = []
        for at in range(first // length, (first + self.steps - 1) // length + 1):
            wanted = slice(max(0, first - at * length), first + self.steps - at * length)
            parts.append(self.shuffle(process.data_generator(seed, at + 1)).select(wanted))
        if len(parts) == 1:
            return parts[0]
        draws = [part.draws for part in parts if part.draws is not None]
        return Picks(
            torch.cat([part.examples for part in parts]), torch.cat(draws) if draws else None
        )

    def training(self, random: np.random.Generator) -> Iterator[Batch]:
        """One pass."""
        return map(self.batch, self.shuffle(random).each_step())

    def _order(self, random: np.random.Generator, device: torch.device) -> Tensor:
        """The examples' numbers, steps × size."""
        order = random.permutation(self.count)[: self.steps_per_pass * self.size]
        return torch.as_tensor(order, device=device).view(self.steps_per_pass, self.size)
