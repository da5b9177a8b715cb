"""Epochs in which the process stood still: stopped, swapped out, or on a machine that slept."""

from collections.abc import Sequence

import numpy as np

from app.findings.finding import figure, written
from app.findings.series import Floats, column
from optbench.schema.job_results import Finding
from optbench.schema.measures import Epoch

SHORTEST_SECONDS = 0.5
SMALLEST_SHARE = 0.03  # of the epoch
NEIGHBOURS = 2  # on each side


def paused_seconds(epochs: Sequence[Epoch]) -> Floats:
    """For each timed epoch, the time that fell in a few steps, and in which no thread ran."""
    seconds = column(epoch.seconds for epoch in epochs)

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
    extra = np.fmin(in_few_steps, seconds - _around(seconds))
    threads_at_work = np.fmin(_around(busy / seconds), reading("threads"))
    was_idle = busy - threads_at_work * (seconds - extra) < extra / 4
    is_long = extra > np.maximum(SHORTEST_SECONDS, SMALLEST_SHARE * seconds)
    return np.where(was_idle & is_long, extra, 0.0)


def _around(values: Floats) -> Floats:
    """The level of each value's neighbours: the higher of the two sides' lowest. NaN if none."""
    padded = np.pad(values, NEIGHBOURS, constant_values=np.nan)
    lowest = np.fmin.reduce(np.lib.stride_tricks.sliding_window_view(padded, NEIGHBOURS), axis=1)
    earlier, later = lowest[: len(values)], lowest[NEIGHBOURS + 1 :]
    # One later value shows no new level, since it may hold a pause too.
    later = np.where((np.arange(len(values)) == len(values) - 2) & (earlier > 0), np.nan, later)
    level: Floats = np.fmax(earlier, later)
    return level


def pause_finding(pauses: dict[int, float]) -> Finding:
    first, total = min(pauses), sum(pauses.values())
    where = f"epoch {first}" if len(pauses) == 1 else f"{len(pauses)} epochs, from epoch {first} on"
    return Finding(
        kind="slowdown",
        blame="machine",
        first_epoch=first,
        message=(
            f"The process stood still for about {written(total, 2)} s in {where}: it was stopped, "
            "or the machine slept or stalled. Its times are not ranked until it is run again."
        ),
        evidence={"shape": "pause", "paused_seconds": figure(total), "epochs": list(pauses)[:20]},
        cause="pause",
    )
