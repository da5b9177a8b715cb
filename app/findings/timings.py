"""Separates the time that a run needed from the time that the machine took from it."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

import numpy as np

from app.findings.series import LARGEST, Floats, Rise, column, despike, jitter, last_stretch, median
from optbench.schema.findings import Phase
from optbench.schema.measures import Epoch

PHASES: tuple[Phase, ...] = get_args(Phase)
# An epoch that lost more than this share of its time does not show the run's speed.
BUSY = 0.1
TIME_SLICE_SECONDS = 0.005  # what one turn of another process, or a cold cache, can add
MANY_SLICES = 10  # more than a machine adds by chance to a whole stretch of epochs
# NVML also lists reasons that cost no time, such as idling or a clock set by the user.
GPU_THROTTLES = ("thermal", "power", "slowdown")
SHORTEST_PAUSE_SECONDS = 0.5
SMALLEST_PAUSE_SHARE = 0.03  # of the epoch
NEIGHBOURS = 2  # epochs on each side, with which one is compared to find a pause


@dataclass(frozen=True)
class Pace:
    """Describes a typical epoch in some stretch of a run."""

    seconds: float
    own_seconds: float  # less what the machine took
    phases: dict[Phase, float]
    contention: float  # this and `throttling` are shares of `seconds`
    throttling: float
    has_gpu_neighbour: bool
    epochs: int  # in the stretch

    def is_beyond_jitter(self, extra: float) -> bool:
        """Tell whether `extra` seconds in each epoch are more than a machine adds by chance.

        A ratio would not do, since an epoch of a millisecond doubles for the slightest reason.
        """
        return extra > TIME_SLICE_SECONDS or extra * self.epochs > MANY_SLICES * TIME_SLICE_SECONDS

    @property
    def lost(self) -> float:
        """Return the share of the epoch that the machine took."""
        # A process held back by its quota also counts as waiting, so these overlap.
        return max(self.contention, self.throttling)


class Timings:
    """Holds the times of the epochs that can be compared: timed, not paused, not just resumed."""

    def __init__(self, epochs: Sequence[Epoch]) -> None:
        timed = [epoch for epoch in epochs if (epoch.seconds or 0) > 1 / LARGEST]
        paused = zip(timed, paused_seconds(timed).tolist(), strict=True)
        self.pauses = {epoch.epoch: seconds for epoch, seconds in paused if seconds}
        self.epochs = [e for e in timed if not e.evidence.resumed and e.epoch not in self.pauses]
        self.seconds = column(epoch.seconds for epoch in self.epochs)
        self.phases: dict[Phase, Floats] = {}
        for phase in PHASES:
            times = column(getattr(epoch.phases, phase, None) for epoch in self.epochs)
            if (times > 1 / LARGEST).any():
                self.phases[phase] = times.clip(1 / LARGEST)
        # Threads synchronise after every operation, so one that waits delays all: waits add up.
        stolen = self._counter("steal_seconds")
        waited = self._share(self._delay("run_queue_wait_seconds") + stolen)
        # Busy processes get equal slices of a GPU's time.
        self.gpu_neighbours = self._counter("gpu_other_processes").clip(0, 99)
        self.contention = np.maximum(waited, self.gpu_neighbours / (self.gpu_neighbours + 1))
        quota = self._share(self._delay("cpu_throttled_seconds"))
        self.throttling = np.maximum(quota, self._gpu_throttling())
        self.lost = np.maximum(self.contention, self.throttling)
        self.instrumented = any(
            reading is not None
            for e in (epoch.evidence for epoch in self.epochs)
            for reading in (e.cpu_seconds, e.run_queue_wait_seconds, e.gpu_clock_mhz)
        )
        # Epochs of other lengths are scaled to the usual one.
        steps = self.reading("steps")
        self.usual_steps = median(steps[steps > 0])
        self.scale = np.where(steps > 0, self.usual_steps / np.fmax(steps, 1), 1.0)
        self.seconds = self.seconds * self.scale
        self.phases = {phase: times * self.scale for phase, times in self.phases.items()}

    def without(self, phase: Phase) -> "Timings":
        """Return a copy that counts only the time of the other phases."""
        rest = copy.copy(self)
        rest.phases = {other: times for other, times in self.phases.items() if other != phase}
        rest.seconds = sum(rest.phases.values(), np.zeros_like(self.seconds))
        return rest

    def reading(self, name: str) -> Floats:
        return column(getattr(epoch.evidence, name) for epoch in self.epochs)

    def _counter(self, name: str) -> Floats:
        """Read a counter, which is 0 where it is absent."""
        return column(getattr(epoch.evidence, name) or 0 for epoch in self.epochs)

    def pace(self, stretch: slice) -> Pace:
        phases = {phase: median(times[stretch]) for phase, times in self.phases.items()}
        return Pace(
            median(self.seconds[stretch]),
            median(self.seconds[stretch] * (1 - self.lost[stretch])),
            {phase: seconds for phase, seconds in phases.items() if not math.isnan(seconds)},
            median(self.contention[stretch]),
            median(self.throttling[stretch]),
            bool(self.gpu_neighbours[stretch].any()),
            len(self.seconds[stretch]),
        )

    def paces(self, rise: Rise, *, from_first: bool = False) -> tuple[Pace, Pace]:
        """Return the pace before a rise, and the pace after it."""
        # The first epoch may be cold, so take a few for "before" even if a ramp starts at once.
        early = max(rise.start, min(3, rise.settled - 1), rise.settled // 5)
        if from_first:
            early = rise.start
        is_cold = early > 1 and self.seconds[0] > 1.1 * self.seconds[1]
        return self.pace(slice(int(is_cold), early)), self.pace(slice(rise.settled, None))

    def ends(self, rise: Rise) -> tuple[Pace, Pace]:
        """Return the pace at the start and at the end, for a finding to quote.

        The ends of a climb take in only the epochs that noise cannot tell from them.
        """
        logs = np.log(self.seconds)
        smooth, noise = despike(logs), max(0.02, 3 * jitter(logs))
        first = int(logs[0] > logs[1] + 0.1)  # a cold one is left out
        early = first + max(1, int((smooth[first:] > smooth[first] + noise).argmax()))
        late = last_stretch(smooth > smooth[-1] - noise)
        before, after = self.pace(slice(first, early)), self.pace(slice(late, None))
        usual = self.paces(rise)
        is_wider = after.seconds / before.seconds > usual[1].seconds / usual[0].seconds
        return (before, after) if is_wider and not rise.sudden else usual

    def _delay(self, name: str) -> Floats:
        """Read a counter of delay, capped at the time in which the run's threads were not running.

        The counter also covers idle threads or other processes, whose delay is not the run's.
        """
        not_running = self.reading("threads") * self.seconds - self.reading("cpu_seconds")
        delay: Floats = np.fmin(self._counter(name), not_running.clip(0))
        return delay

    def _share(self, seconds: Floats) -> Floats:
        # Summed over threads, waiting can exceed the epoch; some of the epoch was still work.
        return (seconds / self.seconds).clip(0, 0.99)

    def _gpu_throttling(self) -> Floats:
        """Return, for each epoch, the share of its highest clock that a throttled GPU gave up."""
        clock = self._counter("gpu_clock_mhz")
        reasons = (" ".join(e.evidence.gpu_throttle_reasons or ()).lower() for e in self.epochs)
        throttled = np.array([any(w in text for w in GPU_THROTTLES) for text in reasons], bool)
        given_up = 1 - clock / clock.max(initial=1.0)
        return np.where(throttled & (clock > 0), given_up, 0.0).clip(0, 0.99)


def disturbed(epochs: Sequence[Epoch]) -> bool:
    """Tell whether a pause, contention, throttling or another process on the GPU affected times."""
    timings = Timings(epochs)
    shared_gpu = any(epoch.evidence.gpu_other_processes for epoch in epochs)
    return bool(timings.pauses) or spoiled(timings) or shared_gpu


def spoiled(timings: Timings) -> bool:
    """Tell whether the machine took a real part of a typical epoch, or of the run as a whole."""
    if not timings.epochs:
        return False
    overall = float(timings.lost @ timings.seconds / timings.seconds.sum())
    return median(timings.lost) > BUSY or overall > 2 * BUSY or bool(timings.gpu_neighbours.any())


def paused_seconds(epochs: Sequence[Epoch]) -> Floats:
    """Estimate how long the process stood still in each epoch: stopped, swapped out or asleep.

    A pause is extra time that fell in a few steps, and in which no thread ran.
    """
    seconds = column(epoch.seconds for epoch in epochs)
    quickest = seconds.min() if len(seconds) > 1 else 0
    if not (seconds - quickest > SHORTEST_PAUSE_SECONDS).any():
        return np.zeros_like(seconds)

    def reading(name: str) -> Floats:
        return column(getattr(epoch.evidence, name) for epoch in epochs)

    busy = reading("cpu_seconds") + np.nan_to_num(reading("run_queue_wait_seconds"))
    if np.isnan(busy).all():
        return np.zeros_like(seconds)
    steps = reading("steps")
    # Of ten steps or fewer, the 90th percentile is the slowest.
    usual_step = np.where(steps > 10, reading("step_seconds_p90"), reading("step_seconds_p50"))
    in_few_steps = seconds - np.where(steps > 2, steps * usual_step, np.nan)
    # Work that waits in every epoch, as on a slow disk, is the run's own.
    extra = np.fmin(in_few_steps, seconds - _neighbours_level(seconds))
    threads_at_work = np.fmin(_neighbours_level(busy / seconds), reading("threads"))
    was_idle = busy - threads_at_work * (seconds - extra) < extra / 4
    is_long = extra > np.maximum(SHORTEST_PAUSE_SECONDS, SMALLEST_PAUSE_SHARE * seconds)
    return np.where(was_idle & is_long, extra, 0.0)


def _neighbours_level(values: Floats) -> Floats:
    """Estimate each value's usual level from its neighbours, or NaN if it has none.

    The level is the lowest neighbour on each side, and then the higher of those two.
    """
    padded = np.pad(values, NEIGHBOURS, constant_values=np.nan)
    lowest = np.fmin.reduce(np.lib.stride_tricks.sliding_window_view(padded, NEIGHBOURS), axis=1)
    earlier, later = lowest[: len(values)], lowest[NEIGHBOURS + 1 :]
    # A single later value is not trusted as a new level, since it may hold a pause too.
    later = np.where((np.arange(len(values)) == len(values) - 2) & (earlier > 0), np.nan, later)
    level: Floats = np.fmax(earlier, later)
    return level
