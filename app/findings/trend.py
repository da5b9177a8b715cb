"""Find a lasting rise in a series of times.

Timing noise is multiplicative, mostly upward, and comes in bursts. So the logarithms are cleared of
spikes and fitted with the best of all shapes that are level, climb, and are level again: a step is
the shortest climb, and a ramp is one that has not ended.
"""

import math
from dataclasses import dataclass

import numpy as np

from app.findings.series import Floats, despike, median

# Shared machines drift by a tenth or so on their own.
SMALLEST_RISE = math.log(1.14)
GROSS_RISE = math.log(2)
ENOUGH_EPOCHS = 5
STANDARD_ERRORS = 2.5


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
