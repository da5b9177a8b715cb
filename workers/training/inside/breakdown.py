"""Finds the first step and tensor of a run that were not finite."""

import math
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from optbench.schema.measures import Breakdown
from workers.training.inside.watch import Watch

WATCHED_STEPS = 1000  # before the loss stopped being finite
LOOKS_BACK = (1, 2, 3, 5, 10, 20, 50, 100, 200, 500)  # the steps whose gradient norms are kept


def first_bad(losses: NDArray[np.float64]) -> int | None:
    """Give the place of the first loss that is not finite."""
    bad = np.flatnonzero(~np.isfinite(losses))
    return int(bad[0]) if len(bad) else None


def locate(
    watch: Watch, start: NDArray[np.float64], numbers: Sequence[int], loss_is_finite: bool
) -> Breakdown | None:
    """Examine watched steps, of which only the last may have a loss that is not finite.

    `start` has the weights' norms before them. A gradient counts only if it ruins a weight, since
    fp16 skips such a step and some optimizers absorb it.
    """
    were_finite = np.isfinite(start)  # a mask may be infinite on purpose
    weights = start
    for place, number in enumerate(numbers):
        gradients = ~np.isfinite(watch.by_tensor(number, "gradient_norm"))
        before, weights = weights, watch.by_tensor(number, "weight_norm")
        ruined = ~np.isfinite(weights) & were_finite
        if number == numbers[-1] and not loss_is_finite:
            part, bad = "loss", gradients
        elif ruined.any():
            part, bad = ("gradient", gradients) if gradients.any() else ("weights", ruined)
        else:
            continue
        earlier = numbers[: place + (part == "weights")]
        kept = {*earlier[:1], *(earlier[-back] for back in LOOKS_BACK if back <= len(earlier))}
        norms = {step + 1: watch.totals(step)["gradient_norm"] for step in sorted(kept)}
        return Breakdown(
            step=number + 1,
            part=part,
            tensors=[name for name, is_bad in zip(watch.names, bad, strict=True) if is_bad],
            gradient_norms={step: norm for step, norm in norms.items() if math.isfinite(norm)},
            weight_growth=math.hypot(*before[were_finite]) / (math.hypot(*start[were_finite]) or 1),
        )
    return None
