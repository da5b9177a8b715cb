"""What a training step does, and the stepper that launches it operator by operator."""

import math
from abc import ABC, abstractmethod
from collections.abc import Generator, Sequence

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from workers.training.data.batches import Picks
from workers.training.learning.learner import Learner
from workers.training.schedule import Scheduler
from workers.training.stepping.clock import Clock, CudaClock


class Stepper(ABC):
    loss: Tensor | float  # summed over the last `take`
    seconds: NDArray[np.float64]  # of the last `take`, steps × phases
    gives_up = False  # whether it may end a `take` once the loss is no longer finite

    def __init__(self, learner: Learner) -> None:
        self.learner, self.batches = learner, learner.task.batches
        self.scheduler = Scheduler(learner.optimizer, learner.task.spec, self.batches.steps)

    @abstractmethod
    def take(self, picks: Picks, numbers: Sequence[int]) -> Generator[None, None, None]:
        """Take a step for each row of `picks`, at its number's rate. Yields now and then."""

    @abstractmethod
    def _next_picks(self) -> Picks:
        """Return the next step's picks."""

    @abstractmethod
    def _mark(self) -> None:
        """Note the time at the border of two phases."""

    def _differentiate(self) -> None:
        """Run the data, forward and backward phases. `learner.update()` is the fourth."""
        inputs, targets = self.batches.batch(self._next_picks())
        self._mark()
        self.loss += self.learner.differentiate(inputs, targets, self._mark)


class EagerStepper(Stepper):
    def take(self, picks: Picks, numbers: Sequence[int]) -> Generator[None, None, None]:
        self._picks = picks.each_step()
        self._clock = CudaClock() if picks.examples.is_cuda else Clock()
        self.loss = 0.0
        self._mark()
        for number in numbers:
            yield
            self.scheduler.set_rates(self.scheduler.rates_at(number))
            self._differentiate()
            self.learner.update()
            self._mark()
            # On a GPU, reading the loss would hold up the steps that are queued.
            if self.gives_up and picks.examples.is_cpu and not math.isfinite(self.loss):
                break
        self.seconds = self._clock.seconds()

    def _next_picks(self) -> Picks:
        return next(self._picks)

    def _mark(self) -> None:
        self._clock.mark()
