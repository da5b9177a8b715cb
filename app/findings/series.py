"""Epochs as arrays, and the robust statistics that the detectors share."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from optbench.schema.measures import Epoch

Floats = NDArray[np.float64]

# Far beyond any real reading, and small enough that no product or ratio overflows.
LARGEST = 1e60


class Series(NamedTuple):
    """One reading, over the epochs that have it."""

    epochs: list[int]
    values: Floats


def column(readings: Iterable[float | None]) -> Floats:
    """Readings as an array, with NaN for the absent ones."""
    return np.array(list(readings), dtype=np.float64).clip(-LARGEST, LARGEST)


def series(epochs: Sequence[Epoch], *fields: str) -> Series:
    """Of the first of these fields that any epoch has."""
    for field in fields:
        if present := [epoch for epoch in epochs if getattr(epoch, field) is not None]:
            return Series([e.epoch for e in present], column(getattr(e, field) for e in present))
    return Series([], column([]))


def median(values: Floats) -> float:
    """The median of the readings present, or NaN. On short arrays, 20 times NumPy's speed."""
    ordered = sorted(value for value in values.tolist() if not math.isnan(value))
    if not ordered:
        return math.nan
    return float(ordered[len(ordered) // 2] + ordered[(len(ordered) - 1) // 2]) / 2


def despike(values: Floats) -> Floats:
    """A running median of three, which removes lone spikes and keeps ramps and steps."""
    if len(values) < 3:
        return values
    first = [min(values[:2])]
    left, middle, right = np.append(first, values[1:-2]), values[1:-1], values[2:]
    inner = np.maximum(np.minimum(left, middle), np.minimum(np.maximum(left, middle), right))
    # The last value may continue a climb, but not start one or leap from one.
    climb = inner[-1] - inner[-2] if len(inner) > 1 else 0.0
    if climb < 0 or values[-1] - inner[-1] > 6 * climb:
        climb = 0.0
    return np.concatenate([first, inner, [min(values[-1], inner[-1] + climb)]])


def jitter(values: Floats) -> float:
    """The standard deviation of the noise from epoch to epoch, whatever the trend."""
    if len(values) < 4:
        return 0.0
    # A curve that keeps its direction is its own running median, and white noise lies about half
    # a deviation from it. The largest distance may be the curve's turn.
    distances = np.sort(np.abs(values - despike(values))[1:-1])
    return 2 * float(distances[:-1].mean())


def last_stretch(holds: NDArray[np.bool_]) -> int:
    """The index from which a condition holds to the end; the length, if it fails there."""
    failures = np.flatnonzero(~holds)
    return int(failures[-1]) + 1 if len(failures) else 0
