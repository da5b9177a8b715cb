"""A job's batches: shuffled passes over its training set, cut into epochs."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import repeat
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from app.catalog import count_examples, models
from app.catalog.options import with_options
from optbench.schema.catalog import DatasetInfo
from optbench.schema.job import JobSpec
from workers.training import process
from workers.training.errors import TrainingError

Batch = tuple[Tensor, Tensor]  # inputs and targets
SPLIT_SEED = 0


@dataclass(frozen=True)
class Dataset:
    info: DatasetInfo
    fingerprint: str


def fixed_order(count: int) -> NDArray[Any]:
    """Shuffle examples for splitting. NumPy never changes RandomState's stream, so this stays."""
    return np.random.RandomState(SPLIT_SEED).permutation(count)


class Picks(NamedTuple):
    """The random choices for one step's batch or, with one more dimension, for many steps'."""

    examples: Tensor  # some numbers × size, such as images' rows and labels, or windows' starts
    draws: Tensor | None = None  # size × DRAWS, for augmentation

    def each_step(self) -> Iterator["Picks"]:
        return map(Picks, self.examples, repeat(None) if self.draws is None else self.draws)

    def select(self, steps: slice | list[int], size: int | None = None) -> "Picks":
        """Keep the first `size` examples of those steps."""
        draws = None if self.draws is None else self.draws[steps, :size]
        return Picks(self.examples[steps, :, :size], draws)


class Batches(ABC):
    pixels: int  # in an example; for text, the number that would take as much memory

    def __init__(self, info: DatasetInfo, spec: JobSpec) -> None:
        if spec.train_size + spec.validation_size > info.train_size:
            raise TrainingError(
                f"The job needs {spec.train_size + spec.validation_size:,} training and validation "
                f"examples, but {spec.dataset} now has {info.train_size:,}. Submit it again."
            )
        self.info, self._has_validation = info, bool(spec.validation_size)
        model = with_options(models()[spec.model], spec.model_options)
        self.count = count_examples(model, spec.train_size)
        self.size = min(spec.batch_size, self.count)
        # As in DeepOBS, the few examples left over are skipped in this pass: a step on a small
        # last batch would add noise just before each evaluation.
        self.steps_per_pass = self.count // self.size
        self.steps = spec.steps_per_epoch or self.steps_per_pass

    @abstractmethod
    def shuffle(self, random: np.random.Generator) -> Picks:
        """Draw one pass. The numbers come from the host, so every device gets the same batches."""

    @abstractmethod
    def batch(self, picks: Picks) -> Batch: ...

    @abstractmethod
    def validation(self, size: int) -> Iterator[Batch]: ...

    @abstractmethod
    def test(self, size: int) -> Iterator[Batch]: ...

    def evaluated(self) -> dict[str, Callable[[int], Iterator[Batch]]]:
        """Give the sets that score a model, by the prefixes of their scores' names."""
        return {"test": self.test} | ({"val": self.validation} if self._has_validation else {})

    def unseen(self, size: int) -> Iterator[Batch]:
        """Yield the batches of the first such set."""
        return next(iter(self.evaluated().values()))(size)

    def epoch(self, seed: int, number: int) -> Picks:
        """Draw an epoch's steps. Passes continue across epochs, whatever an epoch's length."""
        first, length = (number - 1) * self.steps, self.steps_per_pass
        parts = []
        for at in range(first // length, (first + self.steps - 1) // length + 1):
            wanted = slice(max(0, first - at * length), first + self.steps - at * length)
            parts.append(self._draw(process.data_generator(seed, at + 1), wanted))
        if len(parts) == 1:
            return parts[0]
        draws = [part.draws for part in parts if part.draws is not None]
        return Picks(
            torch.cat([part.examples for part in parts]), torch.cat(draws) if draws else None
        )

    def training(self, random: np.random.Generator) -> Iterator[Batch]:
        """Yield the batches of one pass."""
        return map(self.batch, self.shuffle(random).each_step())

    def _draw(self, random: np.random.Generator, steps: slice) -> Picks:
        """Draw these steps of a pass."""
        return self.shuffle(random).select(steps)

    def _order(self, random: np.random.Generator, device: torch.device) -> Tensor:
        """Return the examples' numbers in a random order, as steps × size."""
        order = random.permutation(self.count)[: self.steps_per_pass * self.size]
        return torch.as_tensor(order, device=device).view(self.steps_per_pass, self.size)
