"""Turns epochs into arrays, and has the robust statistics that the detectors share."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from optbench.schema.measures import Epoch

# Readings are clipped to this, so that no product or ratio of them overflows.
LARGEST = 1e60
# Rises are in logarithms. Shared machines drift by a tenth or so, so a smaller one is ignored.
SMALLEST_RISE = math.log(1.14)
GROSS_RISE = math.log(2)  # large enough to report in a short or noisy run
ENOUGH_EPOCHS = 5  # to judge a run
STANDARD_ERRORS = 2.5  # by which a rise must stand out from the noise

Floats = NDArray[np.float64]


class Series(NamedTuple):
    """Holds one measure's values, and the numbers of the epochs that have it."""

    epochs: list[int]
    values: Floats


def column(readings: Iterable[float | None]) -> Floats:
    """Make an array of readings, with NaN for the absent ones."""
    return np.array(list(readings), dtype=np.float64).clip(-LARGEST, LARGEST)


def series(epochs: Sequence[Epoch], *fields: str) -> Series:
    """Collect the first of `fields` that any epoch has."""
    for field in fields:
        if present := [epoch for epoch in epochs if getattr(epoch, field) is not None]:
            return Series([e.epoch for e in present], column(getattr(e, field) for e in present))
    return Series([], column([]))


def median(values: Floats) -> float:
    """Return the median of the values that are not NaN, or NaN if there is none.

    On short arrays this is 20 times as fast as NumPy's.
    """
    ordered = sorted(value for value in values.tolist() if not math.isnan(value))
    if not ordered:
        return math.nan
    return float(ordered[len(ordered) // 2] + ordered[(len(ordered) - 1) // 2]) / 2


def despike(values: Floats) -> Floats:
    """Remove lone spikes with a running median of three, which keeps ramps and steps."""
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
    """Estimate the standard deviation of the noise from epoch to epoch, whatever the trend."""
    if len(values) < 4:
        return 0.0
    # A monotonic curve equals its running median, and white noise lies about half a standard
    # deviation from it. The largest distance is left out, as the curve may turn there.
    distances = np.sort(np.abs(values - despike(values))[1:-1])
    return 2 * float(distances[:-1].mean())


def last_stretch(holds: NDArray[np.bool_]) -> int:
    """Return the index from which `holds` is true to the end, or its length if it ends false."""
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
    """Find a rise in these positive values that lasts to their end and stands out from noise.

    Timing noise is multiplicative, mostly upward, and comes in bursts. So the logarithms are
    cleared of spikes and fitted with the best of all shapes that are level, climb, and are level
    again: a step is the shortest climb, and a ramp is one that has not ended.

    With `brief`, a rise counts once it has lasted for two values, however long the series is.
    """
    count = len(values)
    if count < 3:
        return None
    logs = np.log(values)
    smooth = despike(logs)
    smallest = smallest if count >= ENOUGH_EPOCHS else GROSS_RISE
    if smooth[-3:].max() - smooth.min() < smallest:
        return None
    # Cap the values at their final level, so that a burst that has passed does not bend the fit.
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
    # A long run may end in a long burst by chance, so its rise must last longer to count.
    is_gross = logs[-2:].min() - floor > GROSS_RISE
    lasting = 2 if brief or count <= 10 or is_gross else 3 + count // 50
    if count - start < min(lasting, 10):
        return None
    return Rise(start, min(start + length - 1, count - 2), sudden=length == 1)


def best_climb(values: Floats) -> tuple[int, int]:
    """Find the start and length of the climb that fits best by least squares, in O(n log n)."""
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
