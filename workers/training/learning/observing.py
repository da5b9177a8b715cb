"""Finds what a plug-in optimizer needs from its loop, by watching a few of its steps."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import replace
from types import FrameType

import torch
from torch import Tensor

from optbench.schema.job import JobSpec
from optim.registry.habits import Habits
from optim.registry.plugin import Plugin
from optim.registry.plugin_build import refuses_vectors
from workers.training.errors import TrainingError, first_line, is_out_of_memory
from workers.training.learning.learner import Learner, missing_habit
from workers.training.learning.leftovers import Leftovers
from workers.training.learning.loop import identical
from workers.training.state.holdings import held_by, unwrapped

Train = Callable[[Learner, int], list[Tensor]]  # takes that many steps, and returns their results

COMPARED_STEPS = 3
# Methods that authors leave to the loop. Without them the optimizer is another one, or none.
LOOP_CALLS = ("update_hessian", "second_step", "descent_step", "fused_backward")
AWAITED_STEPS = 101  # for a class to call such a method itself
PLAIN = "The optimizer's steps differed from a textbook loop's, so it runs in that slower loop."
DOES_NOT_REPEAT = (
    "The same steps gave other results a second time, so this job does not repeat or resume "
    "exactly. Look for unseeded random numbers, state outside the objects, or kernels that vary."
)
SPLIT = "The optimizer takes only matrices, so it updates the hidden ones and AdamW the rest."
MOVES_FIRST = (
    "The optimizer moves weights before it calls its closure, which then takes a second pass. "
    "If your own loop passes no closure, register it with closure=False."
)


class Observer:
    def __init__(
        self, recipe: Plugin, spec: JobSpec, build: Callable[[Habits], Learner], train: Train
    ) -> None:
        self._recipe, self._spec, self._build, self._train = recipe, spec, build, train

    def habits(self) -> Habits:
        """Return what the plug-in gets in this job. Raises if it would not run as it is written."""
        habits, moved_first = self._working_habits(), self._loop.moved_first
        if habits.matrices_only:
            habits = habits.noting(SPLIT)
        if not self._agrees(habits):
            plain = replace(habits, plain=True)
            repeats = self._agrees(plain)
            habits = plain.noting(PLAIN) if repeats else habits.noting(DOES_NOT_REPEAT)
        if moved_first and "closure" not in self._recipe.declared:
            with suppress(Exception):  # as SAM requires a closure, it needs no such note
                self._results(replace(habits, closure=False))
                habits = habits.noting(MOVES_FIRST)
        if self._spec.lr_multipliers:
            self._check_rates(habits)
        return habits

    def _results(self, habits: Habits) -> list[Tensor]:
        return self._compared_steps(self._learner(habits))

    def _compared_steps(self, learner: Learner) -> list[Tensor]:
        """Take the steps, and return their results and whether they took further passes."""
        results = [*self._train(learner, COMPARED_STEPS), torch.as_tensor(self._loop.needs_passes)]
        return [result.detach().to("cpu", copy=True) for result in results]

    def _learner(self, habits: Habits) -> Learner:
        learner = self._build(habits)
        assert learner.loop
        self._loop = learner.loop
        return learner

    def _agrees(self, habits: Habits) -> bool:
        """Tell whether steps with these habits give the results of the first, plain ones."""
        try:
            return all(map(identical, self._results(habits), self._expected))
        except TrainingError:  # a pass that only the shortcut needs, and that fp16 rules out
            return False

    def _working_habits(self) -> Habits:
        """Take plain steps, and after each error give the optimizer what it may have missed."""
        habits, blamed = Habits(**self._recipe.declared, plain=True), None
        while True:
            learner = None
            try:
                learner = self._learner(habits)
                self._watched_steps(learner)
                return replace(habits, plain=False)
            except Exception as error:
                cause = error.__cause__ if isinstance(error, TrainingError) else error
                if cause is None or is_out_of_memory(error):
                    raise
                if lacking := self._lacking(habits, cause):
                    habits, blamed = replace(habits, **{lacking: True}), None  # type: ignore[arg-type]
                    continue
                blamed = blamed or error
                loop = learner and learner.loop
                is_open = "closure" not in self._recipe.declared
                if loop and is_open and loop.takes_closure and not loop.was_called:
                    note = f"The optimizer gets no closure, as it raised {first_line(repr(error))}."
                    habits = replace(habits, closure=False).noting(note)
                elif loop and habits.names and "param_names" in str(error):
                    habits = replace(habits, names=False)
                else:
                    raise blamed from blamed.__cause__

    def _lacking(self, habits: Habits, error: BaseException) -> str | None:
        def is_open(habit: str) -> bool:
            return habit not in self._recipe.declared and not getattr(habits, habit)

        if (habit := missing_habit(error)) and is_open(habit):
            return habit
        if is_open("matrices_only") and refuses_vectors(self._recipe, self._spec.hyperparameters):
            return "matrices_only"
        return None

    def _watched_steps(self, learner: Learner) -> None:
        """Take the plain loop's steps, and refuse a class that expects more of its loop."""
        name, declared = self._spec.optimizer, self._recipe.declared
        parts = held_by(unwrapped(learner.optimizer), [learner.model])
        kinds = [type(part) for part in parts if isinstance(part, torch.optim.Optimizer)]
        uncalled = {method for method in LOOP_CALLS if any(hasattr(k, method) for k in kinds)}
        uncalled = set() if declared.get("self_contained") else uncalled
        leftovers = Leftovers(self._loop)
        self._loop.watch = leftovers.noting_edits
        with _striking_calls(uncalled):
            try:
                self._expected = self._compared_steps(learner)
                self._loop.watch = nullcontext
                for _ in range(AWAITED_STEPS):
                    if uncalled:
                        self._train(learner, 1)
            except NotImplementedError:  # it has no step of its own
                if not uncalled:
                    raise
        if uncalled:
            raise TrainingError(
                f"{name} expects the training loop to call {min(uncalled)}(): register a subclass "
                "whose step(closure) does that. If it needs no such call, register it with "
                "self_contained=True."
            )
        if leftovers.were_edited and "keeps_gradients" not in declared:
            self._loop.watch = leftovers.noting_uses
            # Compiled code hides its operators, and some classes refuse to run uncompiled.
            with suppress(Exception), torch.compiler.set_stance("force_eager"):
                self._train(learner, 1)
            self._loop.watch = nullcontext  # a cycle would hold the weights
            if leftovers.are_meant_to_stay:
                raise TrainingError(
                    f"{name} leaves something in .grad for its next step, and a loop that clears "
                    "the gradients would lose it. Register it with keeps_gradients=True, or with "
                    "keeps_gradients=False to have them cleared all the same."
                )

    def _check_rates(self, habits: Habits) -> None:
        """Refuse multipliers if even a rate that is not a number has no effect on a group."""
        learner = self._learner(habits)
        scheduler, groups = learner.scheduler, learner.optimizer.param_groups
        used = [n for n, g in enumerate(groups) if any(p.requires_grad for p in g["params"])]
        rates = scheduler.base_rates or scheduler.get_last_lr()
        spoilt = used[1:] or used
        scheduler.base_rates = [r * torch.nan if n in spoilt else r for n, r in enumerate(rates)]
        try:
            results = self._train(learner, COMPARED_STEPS)
        except Exception:  # so it has read them
            return
        if all(result.isfinite().all() for result in results):
            raise TrainingError(
                f"{self._spec.optimizer} does not take each group's rate from that group, "
                "so lr_multipliers would not work: leave them out."
            )


@contextmanager
def _striking_calls(names: set[str]) -> Iterator[None]:
    """Remove each name from the set when a function of that name is called."""

    def strike(frame: FrameType, event: str, _: object) -> None:
        names.discard(frame.f_code.co_name)

    before = sys.getprofile()
    sys.setprofile(strike if names else before)
    try:
        yield
    finally:
        sys.setprofile(before)
