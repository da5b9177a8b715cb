"""What a training step does, and the stepper that launches it operator by operator."""

import math
from abc import ABC, abstractmethod
from collections.abc import Generator, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from workers.training.data.batches import Picks
from workers.training.inside.watch import Watch
from workers.training.learning.learner import Learner
from workers.training.stepping.clock import Clock, CudaClock


class Stepper(ABC):
    loss: Tensor | float  # summed over the last `take`
    losses: NDArray[np.float64]  # of each of its steps
    seconds: NDArray[np.float64]  # of the last `take`, steps × phases
    gives_up = False  # whether it may end a `take` once the loss is no longer finite

    def __init__(self, learner: Learner) -> None:
        self.learner, self.batches = learner, learner.task.batches
        self.scheduler = learner.scheduler
        self.watch = Watch(learner)

    @abstractmethod
    def take(self, picks: Picks, numbers: Sequence[int]) -> Generator[None, None, None]:
        """Take a step for each row of `picks`, at its number's rate. Yields now and then."""

    @abstractmethod
    def _next_picks(self) -> Picks:
        """Return the next step's picks."""

    @abstractmethod
    def _mark(self) -> None:
        """Note the time at the border of two phases."""

    @abstractmethod
    def _paused(self) -> AbstractContextManager[None]:
        """Return a context whose time counts for no phase."""

    def _differentiate(self) -> Tensor | float:
        """Run the data, forward and backward phases, and return the loss."""
        inputs, targets = self.batches.batch(self._next_picks())
        self._mark()
        return self.learner.differentiate(inputs, targets, self._mark)

    def _update(self, number: int) -> None:
        """Run the optimizer's phase, and take the readings if this step is watched."""
        if number not in self.watch.numbers:
            self.learner.update()
            return
        with self._paused():
            self.watch.before_update(number)
            self.watch.read_gradients()
        self.learner.update()
        with self._paused():
            self.watch.after_update()


class EagerStepper(Stepper):
    def take(self, picks: Picks, numbers: Sequence[int]) -> Generator[None, None, None]:
        self._picks = picks.each_step()
        kind = self.learner.arithmetic.device.type
        self._clock = CudaClock() if kind == "cuda" else Clock()
        self.loss, losses = 0.0, []
        self._mark()
        for number in numbers:
            yield
            self.scheduler.set_rates(self.scheduler.rates_at(number))
            loss = self._differentiate()
            self.loss += loss
            # Small tensors that outlive their steps would fragment the heap.
            losses.append(float(loss) if kind == "cpu" else loss)
            self._update(number)
            self._mark()
            # On a GPU, reading the loss would hold up the steps that are queued.
            if self.gives_up and kind == "cpu" and not math.isfinite(self.loss):
                break
        self.seconds, self.losses = self._clock.seconds(), _as_array(losses)

    def _next_picks(self) -> Picks:
        return next(self._picks)

    def _mark(self) -> None:
        self._clock.mark()

    def _paused(self) -> AbstractContextManager[None]:
        return self._clock.paused()


def _as_array(losses: list[Any]) -> NDArray[np.float64]:
    if isinstance(losses[0], Tensor):
        return torch.stack(losses).double().cpu().numpy()  # a GPU is asked once
    return np.array(losses)
