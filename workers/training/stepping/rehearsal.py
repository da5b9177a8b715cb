"""Takes a few steps with a throwaway model, to compile the kernels and to test the job's loop."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor

from app.catalog import models, plugin_of
from optim.registry import recipes
from optim.registry.habits import Habits
from optim.registry.plugin import Plugin
from workers.training import cpu, process
from workers.training.errors import ReplayError, blamed_on_replay
from workers.training.learning.evaluation import evaluate_one_batch
from workers.training.learning.learner import Learner
from workers.training.learning.loop import identical
from workers.training.learning.observing import DOES_NOT_REPEAT, Observer
from workers.training.models.layers import FEWEST_TILED_PIXELS, Perceptron
from workers.training.precision import Arithmetic
from workers.training.stepping import memory
from workers.training.stepping.lanes import Lane
from workers.training.stepping.replayed import ReplayedStepper
from workers.training.stepping.steppers import EagerStepper, Stepper
from workers.training.tasks import Task

COMPARED_STEPS = 4  # state that is kept in Python shows at the second replay, the third step
NO_DETERMINISTIC_KERNEL = " does not have a deterministic implementation"


class Rehearsed(NamedTuple):
    replays: bool
    reserved_bytes: int = 0  # what one such job takes on the device
    habits: Habits | None = None  # to build its `Learner` with


class Rehearsal:
    def __init__(self, task: Task, arithmetic: Arithmetic, tick: Callable[[], None]) -> None:
        self._task, self._arithmetic, self._tick = task, arithmetic, tick
        self._habits = Habits()
        self._size: int | None = None  # of a batch that is as small as can stand for the job's

    def run(self, lane: Lane | None) -> Rehearsed:
        """Rehearse the job. Raises `ReplayError` if replay fails, or changes the results.

        It also sets the arithmetic's `determinism`, for a plug-in model on a GPU.
        """
        arithmetic = self._arithmetic
        if plugin_of("model", self._task.spec.model) and not cpu.has_kernels(arithmetic.device):
            arithmetic.determinism = "error"  # with only a warning, attention would still vary
        with memory.checked_on_out_of_memory(self._new_learner, self._tick):
            try:
                return self._run(lane)
            except RuntimeError as error:
                operator, is_lacking, _ = str(error).partition(NO_DETERMINISTIC_KERNEL)
                if not is_lacking or arithmetic.determinism != "error":
                    raise
            arithmetic.determinism = "warn"
            note = f"{operator} has no deterministic kernel, so this job may not repeat exactly."
            rehearsed = self._run(lane)
            return rehearsed._replace(habits=self._habits.noting(note))

    def _run(self, lane: Lane | None) -> Rehearsed:
        spec, batches = self._task.spec, self._task.batches
        self._lane, self._picks = lane, batches.shuffle(process.data_generator(0, 0))
        recipe = recipes().get(spec.optimizer)
        may_replay = lane is not None and models()[spec.model].capturable
        if isinstance(recipe, Plugin):
            self._habits = Observer(
                recipe, spec, self._checked_learner, self._train_eagerly
            ).habits()
        else:
            learner = self._new_learner()
            self._check(learner)
            if not may_replay:
                self._train_eagerly(learner, 1)
            del learner
        if lane and may_replay:
            return self._guard(lane)
        return Rehearsed(False, habits=self._habits)

    def _check(self, learner: Learner) -> None:
        """Refuse a model that does not fit or gives the wrong output, and choose a batch size."""
        batches, picks = self._task.batches, self._picks
        # A process that runs out of main memory is killed without an error, so check first.
        if self._lane is None and self._arithmetic.device.type == "cpu":
            memory.check(learner, self._tick)
        # cuDNN plans for each shape, and the dense layers choose their kernels by it.
        size = batches.size
        if not self._lane and picks.examples.is_cpu and not isinstance(learner.model, Perceptron):
            size = 2 + FEWEST_TILED_PIXELS // batches.pixels
        learner.check_output(*batches.batch(next(picks.select([0], size).each_step())))
        self._size = size

    def _guard(self, lane: Lane) -> Rehearsed:
        """Compare replayed steps with eager ones."""
        learner = self._new_learner()
        expected = self._train_eagerly(learner, COMPARED_STEPS)
        if learner.needs_python:
            return Rehearsed(False, habits=self._habits)

        learner = self._new_learner()
        lane.release_memory()  # or the replayed steps would seem to need less
        before = lane.reserved_bytes()
        with blamed_on_replay():
            found = self._train(ReplayedStepper(learner, lane), COMPARED_STEPS)
        if all(map(identical, found, expected)):
            evaluate_one_batch(learner)  # each lane keeps the memory that its evaluation used
            weights = sum(param.nbytes for param in learner.model.parameters())
            return Rehearsed(True, lane.reserved_bytes() - before + weights, self._habits)
        del learner, found
        again = self._train_eagerly(self._new_learner(), COMPARED_STEPS)
        if all(map(identical, again, expected)):
            raise ReplayError(f"{COMPARED_STEPS} replayed steps gave other results than eager ones")
        self._habits = self._habits.noting(DOES_NOT_REPEAT)  # so the guard can vouch for nothing
        return Rehearsed(False, habits=self._habits)

    def _new_learner(self) -> Learner:
        self._tick()
        process.seed_everything(0, 0, self._arithmetic.device)
        return Learner(self._task, self._arithmetic, self._habits)

    def _checked_learner(self, habits: Habits) -> Learner:
        self._habits = habits
        if self._size is None:
            self._check(self._new_learner())
        return self._new_learner()

    def _train_eagerly(self, learner: Learner, steps: int) -> list[Tensor]:
        return self._train(EagerStepper(learner), steps)

    def _train(self, stepper: Stepper, steps: int) -> list[Tensor]:
        """Take the steps, and return the summed loss and the model's final tensors."""
        stepper.learner.set_training(True)
        rows = [step % self._task.batches.steps_per_pass for step in range(steps)]
        numbers = [step % stepper.scheduler.total_steps for step in range(steps)]
        for _ in stepper.take(self._picks.select(rows, self._size), numbers):
            self._tick()
        model = stepper.learner.model
        return [torch.as_tensor(stepper.loss), *model.parameters(), *model.buffers()]
