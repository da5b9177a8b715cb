"""Steps that are recorded once as a graph, which the device then replays without Python."""

import time
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from workers.training.data.batches import Picks
from workers.training.errors import ReplayError, blamed_on_replay
from workers.training.learning.learner import Learner
from workers.training.stepping.clock import PHASES, phase_times
from workers.training.stepping.lanes import Lane
from workers.training.stepping.steppers import Stepper

# The host keeps at most two bursts ahead of the device, so that a cancel or a hang shows at once.
BURST_SECONDS = 0.01
LONGEST_BURST = 8


class ReplayedStepper(Stepper):
    """Replays a captured step, which reads all that varies from tables on the device."""

    def __init__(self, learner: Learner, lane: Lane) -> None:
        super().__init__(learner)
        self._lane = lane
        self._whole = learner.optimizer_is_capturable  # or else Python steps it between replays
        self._rates_on_device = self._whole and bool(self.scheduler.base_rates)
        self._replay: Callable[[], None] | None = None
        self._burst = 1

    def take(self, picks: Picks, numbers: Sequence[int]) -> Generator[None, None, None]:
        """Take the steps. Every call must have as many as the first."""
        lane, records = self._lane, self._replay is None
        self._load(picks, numbers)
        lane.wait_for_default_stream()
        try:
            with lane.current():
                if records:
                    self._first_step(numbers[0])
            yield from self._replay_in_bursts(numbers[records:])
            with lane.current():
                self._mark()
        finally:
            lane.finish()  # before anything that its steps use is read or freed
        if not self._whole:
            self._handover.check()
        self.losses = self._losses[:-1].cpu().numpy().copy()
        self.loss = self.losses.cumsum()[-1]  # in order, as eager steps add them
        marks, pauses = (table.cpu().numpy() for table in (self._stamps, self._pauses))
        self.seconds = phase_times(marks[1:], pauses[1 : 1 + pauses[0]]) / 1e9
        if records and len(numbers) > 1:  # it built the optimizer's state, and waited for capture
            self.seconds[0] = np.median(self.seconds[1:], axis=0)

    def _load(self, picks: Picks, numbers: Sequence[int]) -> None:
        if self._replay is None:
            self._allocate(picks)
        for table, values in zip(self._picks, picks, strict=True):
            if table is not None and values is not None:
                table.copy_(values)
        if self._rates_on_device:
            rates = [self.scheduler.rates_at(number) for number in numbers]
            self._rates.copy_(torch.tensor(rates, dtype=torch.float64))
        for counter in self._cursor, self._stamps, self._pauses:
            counter.zero_()

    def _allocate(self, picks: Picks) -> None:
        examples, draws = picks
        steps, zeros = len(examples), examples.new_zeros
        self._picks = Picks(examples.clone(), None if draws is None else draws.clone())
        self._rates = zeros((steps, len(self.scheduler.base_rates)), dtype=torch.float64)
        self._cursor = zeros(1)
        self._stamps = zeros(2 + len(PHASES) * steps)  # their count, then nanoseconds
        self._pauses = zeros(1 + 4 * steps)  # likewise, for two pauses in each step
        self._losses = zeros(steps + 1, dtype=torch.float64)  # a capture comes after the first step

    def _first_step(self, number: int) -> None:
        """Take a real step, to make the optimizer's state and load the kernels. Then capture."""
        rates = self.scheduler.rates_at(number)
        self.scheduler.set_rates(rates)
        self._handover = Handover(self.learner)
        self._passes()
        self._update(number)
        with blamed_on_replay():
            self._replay = self._lane.capture(self._recorded_part)
        self.scheduler.set_rates(rates)  # a checkpoint holds numbers, not the graph's tensors
        self._handover.note_graph()

    def _recorded_part(self) -> None:
        self._passes()
        if self._whole:
            self.learner.update()

    def _passes(self) -> None:
        # The mark that ends a step opens the next, so a wait for Python is the optimizer's time.
        self._mark()
        self._losses.index_copy_(0, self._cursor, torch.as_tensor(self._differentiate())[None])
        self._cursor += 1

    def _replay_step(self, number: int) -> None:
        assert self._replay
        if self._whole and number not in self.watch.numbers:
            self._replay()
            return
        self.scheduler.set_rates(self.scheduler.rates_at(number))  # a graph has its own table
        if not self._whole:
            self._handover.differentiate(self._replay)
            self._update(number)
            return
        with self._paused():
            self.watch.before_update(number)
        self._replay()
        with self._paused():
            self.watch.read_gradients()  # which a fused step leaves as they are
            self.watch.after_update()

    def _replay_in_bursts(self, numbers: Sequence[int]) -> Iterator[None]:
        while numbers:
            began = time.monotonic()
            burst, numbers = numbers[: self._burst], numbers[self._burst :]
            with self._lane.current():
                for number in burst:
                    self._replay_step(number)
                self._lane.wait_for_previous_burst()
            yield
            if (spent := time.monotonic() - began) < BURST_SECONDS:
                self._burst = min(2 * self._burst, LONGEST_BURST)
            elif spent > 4 * BURST_SECONDS:
                self._burst = max(self._burst // 2, 1)

    def _next_picks(self) -> Picks:
        def row(table: Tensor) -> Tensor:
            return table.index_select(0, self._cursor)[0]

        examples, draws = self._picks
        picks = Picks(row(examples), None if draws is None else row(draws))
        if self._rates_on_device:
            self.scheduler.set_rates(row(self._rates).unbind())
        return picks

    def _mark(self) -> None:
        self._lane.stamp(self._stamps)

    @contextmanager
    def _paused(self) -> Iterator[None]:
        self._lane.stamp(self._pauses)
        yield
        self._lane.stamp(self._pauses)


class Handover:
    """Lets an optimizer step from Python between replays of the forward and backward passes.

    A graph works at fixed addresses, while optimizers clear, keep and rebind their tensors.
    """

    def __init__(self, learner: Learner) -> None:
        """Note the weights' tensors. Call it before the first step."""
        self._learner = learner
        self._params = list(learner.model.parameters())
        self._weights = [param.data for param in self._params]

    def note_graph(self) -> None:
        """Note the tensors that the graph uses. Call it just after capture."""
        rebinds = self._rebound()
        self._weights = [param.data for param in self._params]
        self._trained = [param for param in self._params if param.grad is not None]
        self._grads = [param.grad for param in self._params if param.grad is not None]
        self._required = [param.requires_grad for param in self._params]
        for index in rebinds:  # it may keep the old tensor, so it must never get the graph's
            self._params[index].data = self._weights[index].clone()

    def differentiate(self, replay: Callable[[], None]) -> None:
        """Replay the passes on the present weights, and give the parameters their gradients."""
        if rebound := self._rebound():
            torch._foreach_copy_(
                [self._weights[index] for index in rebound],
                [self._params[index].data for index in rebound],
            )
        replay()
        grads: Sequence[torch.Tensor] = self._grads
        if self._learner.implementation == "plugin":  # it may keep what the next replay overwrites
            grads = torch._foreach_mul(self._grads, 1)
        for param, grad in zip(self._trained, grads, strict=True):
            param.grad = grad

    def check(self) -> None:
        """Raise if the optimizer has done something that the recorded passes cannot follow."""
        required = [param.requires_grad for param in self._params]
        if self._learner.needs_python or required != self._required:
            raise ReplayError(
                "the optimizer added a hook, took a further pass or froze a weight after capture"
            )

    def _rebound(self) -> list[int]:
        pairs = enumerate(zip(self._params, self._weights, strict=True))
        return [index for index, (param, weight) in pairs if param.data_ptr() != weight.data_ptr()]
