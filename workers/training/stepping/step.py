"""What a training step does, however it is launched."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Sequence

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from workers.training.data.batches import Picks
from workers.training.learner import Learner
from workers.training.schedule import Scheduler


class Stepper(ABC):
    loss: Tensor | float  # summed over the last `take`
    seconds: NDArray[np.float64]  # of the last `take`, steps × phases
    gives_up = False  # whether it may end a `take` once the loss is no longer finite

    def __init__(self, learner: Learner) -> None:
        self.learner, self.batches = learner, learner.task.batches
        self.scheduler = Scheduler(learner.optimizer, learner.task.spec, self.batches.steps)

    @abstractmethod
    def take(self, picks: Picks, numbers: Sequence[int]) -> Generator[None, None, None]:
        """A step for each row of `picks`, at the rate of its number. Yields now and then."""

    @abstractmethod
    def _next_picks(self) -> Picks:
        """One step's."""

    @abstractmethod
    def _mark(self) -> None:
        """Notes the time at the border of two phases."""

    def _differentiate(self) -> None:
        """The data, forward and backward phases. `learner.update()` is the fourth."""
        inputs, targets = self.batches.batch(self._next_picks())
        self._mark()
        self.loss += self.learner.differentiate(inputs, targets, self._mark)
