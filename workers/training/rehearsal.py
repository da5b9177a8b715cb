"""Steps with a throwaway model, so that no epoch pays for compilation and no graph goes untried."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from app.problems import models
from app.spec import JobSpec
from workers.training import process
from workers.training.data.batches import Batches, Picks
from workers.training.errors import ReplayError, blamed_on_replay
from workers.training.layers import FEWEST_TILED_PIXELS
from workers.training.learner import Learner
from workers.training.models import Perceptron
from workers.training.precision import Arithmetic
from workers.training.schedule import Scheduler
from workers.training.stepping.eager import EagerStepper
from workers.training.stepping.lanes import Lane
from workers.training.stepping.replayed import ReplayedStepper
from workers.training.stepping.step import Stepper

COMPARED_STEPS = 4  # state that is kept in Python shows at the second replay, the third step


class Rehearsed(NamedTuple):
    replays: bool
    reserved_bytes: int = 0  # what one such job takes on the device


class Rehearsal:
    def __init__(
        self, spec: JobSpec, batches: Batches, arithmetic: Arithmetic, tick: Callable[[], None]
    ) -> None:
        self._spec, self._batches, self._arithmetic, self._tick = spec, batches, arithmetic, tick

    def run(self, lane: Lane | None) -> Rehearsed:
        """Raises `ReplayError` if steps that should replay cannot, or give other results."""
        learner, picks = self._begin()
        images, _ = self._batches.batch(next(picks.each_step()))
        # cuDNN plans for each shape, and the dense layers choose their kernels by it.
        size = len(images)
        if lane is None and images.is_cpu and not isinstance(learner.model, Perceptron):
            size = 2 + FEWEST_TILED_PIXELS // images[0, 0].numel()
        learner.check_output(images[:size], self._batches.data.info.classes)

        if lane is None or not models()[self._spec.model].capturable:
            self._train(EagerStepper(*self._parts(learner)), picks.repeated(1, size))
            return Rehearsed(replays=False)
        learner, picks = self._begin()
        picks = picks.repeated(COMPARED_STEPS, size)
        expected = self._train(EagerStepper(*self._parts(learner)), picks)
        if learner.needs_python:
            return Rehearsed(replays=False)

        learner, _ = self._begin()
        before = lane.reserved_bytes()
        with blamed_on_replay():
            found = self._train(ReplayedStepper(*self._parts(learner), lane), picks)
        if not all(map(_identical, found, expected)):
            raise ReplayError(f"{COMPARED_STEPS} replayed steps gave other results than eager ones")
        weights = sum(param.nbytes for param in learner.model.parameters())
        return Rehearsed(True, lane.reserved_bytes() - before + weights)

    def _begin(self) -> tuple[Learner, Picks]:
        self._tick()
        random = process.seed_everything(0, 0, self._arithmetic.device)
        learner = Learner(self._spec, self._batches.data.info, self._arithmetic)
        return learner, self._batches.shuffle(random)

    def _parts(self, learner: Learner) -> tuple[Learner, Batches, Scheduler]:
        return learner, self._batches, Scheduler(learner.optimizer, self._spec, self._batches.steps)

    def _train(self, stepper: Stepper, picks: Picks) -> list[Tensor]:
        """The summed loss, and the model as it ends."""
        stepper.learner.set_training(True)
        total_steps = stepper.scheduler.total_steps
        for _ in stepper.take(picks, [step % total_steps for step in range(len(picks.examples))]):
            self._tick()
        model = stepper.learner.model
        return [torch.as_tensor(stepper.loss), *model.parameters(), *model.buffers()]


def _identical(a: Tensor, b: Tensor) -> bool:
    return bool(((a == b) | (a.isnan() & b.isnan())).all())
