"""Takes a few steps with a throwaway model, to compile the kernels and to test the replay."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from app.catalog import models
from optim.registry.habits import Habits
from workers.training import process
from workers.training.data.batches import Picks
from workers.training.errors import ReplayError, blamed_on_replay
from workers.training.learning.learner import Learner
from workers.training.models.layers import FEWEST_TILED_PIXELS, Perceptron
from workers.training.precision import Arithmetic
from workers.training.stepping import memory
from workers.training.stepping.lanes import Lane
from workers.training.stepping.replayed import ReplayedStepper
from workers.training.stepping.steppers import EagerStepper, Stepper
from workers.training.tasks import Task

COMPARED_STEPS = 4  # state that is kept in Python shows at the second replay, the third step


class Rehearsed(NamedTuple):
    replays: bool
    reserved_bytes: int = 0  # what one such job takes on the device
    habits: Habits | None = None  # to build its `Learner` with


class Rehearsal:
    def __init__(self, task: Task, arithmetic: Arithmetic, tick: Callable[[], None]) -> None:
        self._task, self._arithmetic, self._tick = task, arithmetic, tick

    def run(self, lane: Lane | None) -> Rehearsed:
        """Rehearse the job. Raises `ReplayError` if replay fails, or changes the results."""
        with memory.checked_on_out_of_memory(self._new_learner, self._tick):
            return self._run(lane)

    def _run(self, lane: Lane | None) -> Rehearsed:
        learner, batches = self._new_learner(), self._task.batches
        # A process that runs out of main memory is killed without an error, so check first.
        if lane is None and self._arithmetic.device.type == "cpu":
            memory.check(learner, self._tick)
        picks = batches.shuffle(process.data_generator(0, 0))
        # cuDNN plans for each shape, and the dense layers choose their kernels by it.
        size = batches.size
        if lane is None and picks.examples.is_cpu and not isinstance(learner.model, Perceptron):
            size = 2 + FEWEST_TILED_PIXELS // batches.pixels
        first = picks.select([0], size)
        learner.check_output(*batches.batch(next(first.each_step())))

        if lane is None or not models()[self._task.spec.model].capturable:
            self._train(EagerStepper(learner), first)
            return Rehearsed(replays=False)
        learner = self._new_learner()
        picks = picks.select([step % batches.steps_per_pass for step in range(COMPARED_STEPS)])
        expected = self._train(EagerStepper(learner), picks)
        if learner.needs_python:
            return Rehearsed(replays=False)

        learner = self._new_learner()
        lane.release_memory()  # or the replayed steps would seem to need less
        before = lane.reserved_bytes()
        with blamed_on_replay():
            found = self._train(ReplayedStepper(learner, lane), picks)
        if not all(map(_identical, found, expected)):
            raise ReplayError(f"{COMPARED_STEPS} replayed steps gave other results than eager ones")
        weights = sum(param.nbytes for param in learner.model.parameters())
        return Rehearsed(True, lane.reserved_bytes() - before + weights)

    def _new_learner(self) -> Learner:
        self._tick()
        process.seed_everything(0, 0, self._arithmetic.device)
        return Learner(self._task, self._arithmetic)

    def _train(self, stepper: Stepper, picks: Picks) -> list[Tensor]:
        """Take the steps, and return the summed loss and the model's final tensors."""
        stepper.learner.set_training(True)
        total_steps = stepper.scheduler.total_steps
        for _ in stepper.take(picks, [step % total_steps for step in range(len(picks.examples))]):
            self._tick()
        model = stepper.learner.model
        return [torch.as_tensor(stepper.loss), *model.parameters(), *model.buffers()]


def _identical(a: Tensor, b: Tensor) -> bool:
    return bool(((a == b) | (a.isnan() & b.isnan())).all())
