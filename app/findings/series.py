"""Turns epochs into arrays, and has the robust statistics that the detectors share."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from optbench.schema.measures import Epoch

# Far beyond any real reading, and small enough that no product or ratio overflows.
LARGEST = 1e60
# Shared machines drift by a tenth or so on their own.
SMALLEST_RISE = math.log(1.14)
GROSS_RISE = math.log(2)
ENOUGH_EPOCHS = 5
STANDARD_ERRORS = 2.5

Floats = NDArray[np.float64]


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


@dataclass(frozen=True)
class Rise:
    start: int  # the index of the first slower value
    settled: int  # the values from here on show the final level
    sudden: bool


def find_rise(
    values: Floats, *, smallest: float = SMALLEST_RISE, brief: bool = False
) -> Rise | None:
    """The rise in these positive values that lasts to their end, if it stands out from noise.

    A `brief` one need only have lasted for two values, however many there are.
    """
    count = len(values)
    if count < 3:
        return None
    logs = np.log(values)
    smooth = despike(logs)
    smallest = smallest if count >= ENOUGH_EPOCHS else GROSS_RISE
    if smooth[-3:].max() - smooth.min() < smallest:
        return None
    # Time that was lost and won back is a burst, and must not bend the fit.
    capped = np.minimum(smooth, smooth[-max(2, count // 10) :].max())
    start, length = best_climb(capped)
    shape = ((np.arange(count) - start + 1) / length).clip(0, 1)
    centred = shape - shape.mean()
    height = centred @ capped / (centred @ centred)
    residuals = logs - height * shape
    floor = median(residuals)
    error = 1.483 * median(np.abs(residuals - floor)) / math.sqrt(centred @ centred)
    if height < max(smallest, min(STANDARD_ERRORS * error, GROSS_RISE)):
        return None
    # The longer the run, the longer the bursts that it is likely to end in.
    is_gross = logs[-2:].min() - floor > GROSS_RISE
    lasting = 2 if brief or count <= 10 or is_gross else 3 + count // 50
    if count - start < min(lasting, 10):
        return None
    return Rise(start, min(start + length - 1, count - 2), sudden=length == 1)


def best_climb(values: Floats) -> tuple[int, int]:
    """The start and length of the climb that fits best by least squares, in O(n log n)."""
    count = len(values)
    lengths = np.unique(np.geomspace(1, count - 1, 12).round().astype(int))[:, None]
    starts = np.arange(1, count)
    lengths = np.minimum(lengths, count - starts)
    level = count - starts - lengths
    # hinge[k] is the product of the centred values with 0, ..., 0, 1, 2, 3, ..., whose 1 is at k.
    hinge = np.append((values - values.mean())[::-1].cumsum().cumsum()[::-1], 0)
    product = (hinge[starts] - hinge[starts + lengths]) / lengths
    total = (lengths + 1) / 2 + level
    squares = (lengths + 1) * (2 * lengths + 1) / (6 * lengths) + level
    fit = product / np.sqrt(squares - total**2 / count)
    row, col = np.unravel_index(fit.argmax(), fit.shape)
    return int(starts[col]), int(lengths[row, col])
