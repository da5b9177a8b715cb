"""Batches of text: windows of characters, each with the characters that follow them."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from optbench.schema.job import JobSpec
from workers.training.data.batches import Batch, Batches, Picks
from workers.training.data.resident import Text

# An evaluation reads at most this many, evenly spread. A whole text could outlast the epoch.
EVALUATED_WINDOWS = 2048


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
        length = min(self._context, len(text) - 1)
        available = (len(text) - 1) // length
        count = min(available, EVALUATED_WINDOWS)
        starts = torch.arange(count, device=text.device) * available // count * length
        for part in torch.split(starts, size):
            yield _windows(text, part, self._offsets[: length + 1])


def _windows(text: Tensor, starts: Tensor, offsets: Tensor) -> Batch:
    characters = text[starts[:, None] + offsets].long()
    return characters[:, :-1], characters[:, 1:]
