"""Batches of text: windows of characters, each with the characters that follow them."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from optbench.schema.job import JobSpec
from workers.training.data.batches import Batch, Batches, Dataset, Picks

# An evaluation reads at most this many, evenly spread. A whole text could outlast the epoch.
EVALUATED_WINDOWS = 2048


@dataclass(frozen=True)
class Text(Dataset):
    alphabet: str  # in the order of its characters' numbers
    train: Tensor  # jobs train on its start, and validate on its end
    test: Tensor


class TextBatches(Batches):
    def __init__(self, data: Text, spec: JobSpec, context: int) -> None:
        super().__init__(data.info, spec)
        self._context = context
        self.pixels = context * max(1, data.info.classes // 32)  # the logits take the memory
        self._train, self._test = data.train[: spec.train_size], data.test
        self._validation = data.train[data.info.train_size - spec.validation_size :]
        self._offsets = torch.arange(context + 1, device=data.train.device)

    def shuffle(self, random: np.random.Generator) -> Picks:
        """Draw windows that do not overlap, from an offset that differs in each pass."""
        shift = int(random.integers(len(self._train) - self.count * self._context))
        starts = shift + self._context * self._order(random, self._train.device)
        return Picks(starts[:, None])

    def batch(self, picks: Picks) -> Batch:
        return _windows(self._train, picks.examples[0], self._offsets)

    def validation(self, size: int) -> Iterator[Batch]:
        return self._spread(self._validation, size)

    def test(self, size: int) -> Iterator[Batch]:
        return self._spread(self._test, size)

    def _spread(self, text: Tensor, size: int) -> Iterator[Batch]:
        starts, length = spread_windows(len(text), self._context, EVALUATED_WINDOWS)
        for part in torch.split(torch.as_tensor(starts, device=text.device), size):
            yield _windows(text, part, self._offsets[: length + 1])


def spread_windows(total: int, context: int, most: int) -> tuple[NDArray[Any], int]:
    """Spread at most `most` windows evenly over a text, and return their starts and length."""
    length = min(context, total - 1)
    available = (total - 1) // length
    count = min(available, most)
    return np.arange(count) * available // count * length, length


def _windows(text: Tensor, starts: Tensor, offsets: Tensor) -> Batch:
    characters = text[starts[:, None] + offsets].long()
    return characters[:, :-1], characters[:, 1:]
