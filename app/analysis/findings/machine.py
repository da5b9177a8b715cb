"""Tell the run's time from the time that the machine took from it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

import numpy as np

from app.analysis.findings.finding import Phase
from app.analysis.findings.series import LARGEST, Floats, column, median
from app.spec.epoch import Epoch

PHASES: tuple[Phase, ...] = get_args(Phase)
# An epoch that lost more than this share of its time does not show the run's speed.
BUSY = 0.1
# NVML also lists reasons that cost no time, such as idling or a clock set by the user.
GPU_THROTTLES = ("thermal", "power", "slowdown")


@dataclass(frozen=True)
class Pace:
    """A typical epoch of some stretch of a run."""

    seconds: float
    own_seconds: float  # less what the machine took
    phases: dict[Phase, float]
    contention: float  # shares of `seconds`
    throttling: float
    has_gpu_neighbour: bool

    @property
    def lost(self) -> float:
        # A process held back by its quota also counts as waiting, so these overlap.
        return max(self.contention, self.throttling)


class Timings:
    """The epochs whose times can be compared: timed, and not the first after a resume."""

    def __init__(self, epochs: Sequence[Epoch]) -> None:
        self.epochs = [
            e for e in epochs if (e.seconds or 0) > 1 / LARGEST and not e.evidence.resumed
        ]
        self.seconds = column(epoch.seconds for epoch in self.epochs)
        self.phases: dict[Phase, Floats] = {}
        for phase in PHASES:
            times = column(getattr(epoch.phases, phase, None) for epoch in self.epochs)
            if (times > 1 / LARGEST).any():
                self.phases[phase] = times.clip(1 / LARGEST)
        # Threads meet after every operation, so one that waits holds up the rest: waits add up.
        stolen = np.nan_to_num(self.reading("steal_seconds"))
        waited = self._share(self._delay("run_queue_wait_seconds") + stolen)
        # Busy processes get equal slices of a GPU's time.
        self.gpu_neighbours = np.nan_to_num(self.reading("gpu_other_processes")).clip(0, 99)
        self.contention = np.maximum(waited, self.gpu_neighbours / (self.gpu_neighbours + 1))
        quota = self._share(self._delay("cpu_throttled_seconds"))
        self.throttling = np.maximum(quota, self._gpu_throttling())
        self.lost = np.maximum(self.contention, self.throttling)
        self.instrumented = any(
            reading is not None
            for e in (epoch.evidence for epoch in self.epochs)
            for reading in (e.cpu_seconds, e.run_queue_wait_seconds, e.gpu_clock_mhz)
        )

    def reading(self, name: str) -> Floats:
        return column(getattr(epoch.evidence, name) for epoch in self.epochs)

    def pace(self, stretch: slice) -> Pace:
        phases = {phase: median(times[stretch]) for phase, times in self.phases.items()}
        return Pace(
            median(self.seconds[stretch]),
            median(self.seconds[stretch] * (1 - self.lost[stretch])),
            {phase: seconds for phase, seconds in phases.items() if not math.isnan(seconds)},
            median(self.contention[stretch]),
            median(self.throttling[stretch]),
            bool(self.gpu_neighbours[stretch].any()),
        )

    def _delay(self, name: str) -> Floats:
        """A counter also covers idle threads or other processes, whose delay is not the run's."""
        not_running = self.reading("threads") * self.seconds - self.reading("cpu_seconds")
        delay: Floats = np.fmin(np.nan_to_num(self.reading(name)), not_running.clip(0))
        return delay

    def _share(self, seconds: Floats) -> Floats:
        # Summed over threads, waiting can exceed the epoch; some of the epoch was still work.
        return (seconds / self.seconds).clip(0, 0.99)

    def _gpu_throttling(self) -> Floats:
        """The share of its highest clock that a throttled GPU gave up."""
        clock = np.nan_to_num(self.reading("gpu_clock_mhz"))
        reasons = (" ".join(e.evidence.gpu_throttle_reasons or ()).lower() for e in self.epochs)
        throttled = np.array([any(w in text for w in GPU_THROTTLES) for text in reasons], bool)
        given_up = 1 - clock / clock.max(initial=1.0)
        return np.where(throttled & (clock > 0), given_up, 0.0).clip(0, 0.99)


def disturbed(epochs: Sequence[Epoch]) -> bool:
    """Whether contention, steal, throttling or another process on the GPU spoiled its times."""
    return spoiled(Timings(epochs)) or any(e.evidence.gpu_other_processes for e in epochs)


def spoiled(timings: Timings) -> bool:
    """Whether the machine took a real part of a typical epoch, or of the run as a whole."""
    if not timings.epochs:
        return False
    overall = float(timings.lost @ timings.seconds / timings.seconds.sum())
    return median(timings.lost) > BUSY or overall > 2 * BUSY or bool(timings.gpu_neighbours.any())


def slowest_phase(before: Pace, after: Pace) -> Phase | None:
    """The phase that took most of the extra time, if the phases account for it."""
    extra = {p: after.phases[p] - before.phases[p] for p in before.phases if p in after.phases}
    if sum(extra.values()) <= max(0.0, after.seconds - before.seconds) / 3:
        return None
    return max(extra, key=extra.__getitem__)


def lagging_phase(before: Pace, after: Pace) -> Phase | None:
    """The phase that slowed in a way that no machine explains, if there is one.

    A slower machine slows every phase, if not quite equally, even where no counter shows it: a
    busy sibling thread or a lower clock. The other phases are therefore the control.
    """
    if after.has_gpu_neighbour:  # whose slices all land in whichever phase ends a step
        return None
    phases = [phase for phase in before.phases if phase in after.phases]
    # The counters miss a little of what the machine takes, such as caches that it left cold.
    uncounted = 0.15 * max(0.0, after.lost - before.lost) * after.seconds
    if len(phases) < 2 or after.own_seconds - uncounted < 1.1 * before.own_seconds:
        return None
    # Waiting falls unevenly on the phases, so a change in it calls for a wider margin.
    margin = 1 + 2 * abs(after.lost - before.lost)
    total = sum(after.phases[p] for p in phases) / sum(before.phases[p] for p in phases)
    ratios = {phase: after.phases[phase] / before.phases[phase] for phase in phases}
    for phase in sorted(phases, key=lambda p: before.phases[p] - after.phases[p]):
        others = [other for other in phases if other != phase]
        control = sum(after.phases[p] for p in others) / sum(before.phases[p] for p in others)
        if ratios[phase] > 1.4 * margin * control and total > 1.1 * margin * control:
            return phase
    # Several phases may slow together, as forward and backward do on subnormal weights.
    if total > 2 * margin**2 * min(ratios.values()) and after.own_seconds > 2 * before.own_seconds:
        return slowest_phase(before, after)
    return None
