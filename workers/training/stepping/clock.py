"""Times the phases of an epoch's steps, without making a GPU wait for the host."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray

from optbench.schema.measures import Phases

PHASES = tuple(Phases.model_fields)
QUANTILES = (10, 50, 90, 99)


class Clock:
    """Times phases. Call `mark()` once at the start, and then at the end of each phase."""

    def __init__(self) -> None:
        self._marks: list[Any] = []
        self._pauses: list[int] = []  # the places of the marks that begin and end them

    def mark(self) -> None:
        self._marks.append(time.perf_counter())

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Leave the time of some work out of its phase."""
        self._pauses += len(self._marks), len(self._marks) + 1
        self.mark()
        yield
        self.mark()

    def seconds(self) -> NDArray[np.float64]:
        """Return the time between the marks, as steps × phases."""
        times = np.array(self._times())
        return phase_times(np.delete(times, self._pauses), times[self._pauses])

    def _times(self) -> list[float]:
        return self._marks


class CudaClock(Clock):
    _events: ClassVar[list[Any]] = []  # reused, as creating one costs more than recording it

    def mark(self) -> None:
        if len(self._events) == len(self._marks):
            self._events.append(torch.cuda.Event(enable_timing=True))  # type: ignore[no-untyped-call]
        event = self._events[len(self._marks)]
        event.record()
        self._marks.append(event)

    def _times(self) -> list[float]:
        self._marks[-1].synchronize()
        # Neighbours are compared because CUDA's elapsed times are single precision.
        gaps = [a.elapsed_time(b) for a, b in zip(self._marks, self._marks[1:], strict=False)]
        return list(np.cumsum([0.0, *gaps]) / 1000)


def phase_times(marks: NDArray[Any], pauses: NDArray[Any]) -> NDArray[Any]:
    """Give the time between marks as steps × phases, less pauses, which are starts and ends."""
    starts, ends = pauses[::2], pauses[1::2]
    paused = np.append(0, np.cumsum(ends - starts))[np.searchsorted(ends, marks, side="right")]
    return np.reshape(np.diff(marks - paused), (-1, len(PHASES)))


def phase_totals(seconds: NDArray[np.float64]) -> Phases:
    return Phases(**dict(zip(PHASES, seconds.sum(0).tolist(), strict=True)))


def step_quantiles(seconds: NDArray[np.float64]) -> dict[str, float]:
    steps = np.sort(seconds.sum(1))
    return {f"step_seconds_p{q}": float(steps[len(steps) * q // 100]) for q in QUANTILES}
