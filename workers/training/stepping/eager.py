"""Steps that Python launches operator by operator."""

import math
from collections.abc import Generator, Sequence

from workers.training.data.batches import Picks
from workers.training.stepping.clock import Clock, CudaClock
from workers.training.stepping.step import Stepper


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
