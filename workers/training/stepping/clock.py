"""Times the phases of an epoch's steps, without making a GPU wait for the host."""

import time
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

    def mark(self) -> None:
        self._marks.append(time.perf_counter())

    def seconds(self) -> NDArray[np.float64]:
        """Return the time between the marks, as steps × phases."""
        return np.diff(self._times()).reshape(-1, len(PHASES))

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


def phase_totals(seconds: NDArray[np.float64]) -> Phases:
    return Phases(**dict(zip(PHASES, seconds.sum(0).tolist(), strict=True)))


def step_quantiles(seconds: NDArray[np.float64]) -> dict[str, float]:
    steps = np.sort(seconds.sum(1))
    return {f"step_seconds_p{q}": float(steps[len(steps) * q // 100]) for q in QUANTILES}
