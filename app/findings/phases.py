"""Finds the phase of a step that slowed, by comparing each phase with the others.

A slower machine slows every phase, if not quite equally, even where no counter shows it: a busy
sibling thread or a lower clock. The other phases are therefore the control, which also cancels
the machine's noise and a machine that speeds up.
"""

import math
from typing import NamedTuple

import numpy as np

from app.findings.series import Floats, Rise, despike, find_rise, median
from app.findings.timings import BUSY, Pace, Timings
from optbench.schema.findings import Cause, Phase

# Each pair is the factor by which a phase must fall behind the others, and the share of the epoch
# that this must cost.
CLEAR_LAG, COSTLY_LAG = (1.4, 0.05), (1.25, 0.1)
TWIN_LAG = (1.18, 0.06)  # for a phase in `TWINS`
EXPLAINED_LAG = (1.08, 0.04)  # where the share of subnormal numbers rose with it
# A busy cache slows the phases that wait for memory by more than it slows the rest.
UNEVENNESS = 0.5
# These two do the same kind of work, so a machine slows them very much alike.
TWINS: dict[Phase, Phase] = {"forward": "backward", "backward": "forward"}
CLOSE_CORRELATION = 0.85
FEWEST_SUBNORMALS = 0.0005  # the least share of subnormal numbers that can be a cause


class Lag(NamedTuple):
    phase: Phase
    rise: Rise
    cause: Cause
    cost: float  # as a share of the epoch


def worst_lag(timings: Timings, leaking: bool) -> Lag | None:
    """Find the costliest phase that slowed in a way that the machine does not explain."""
    total = sum(timings.phases.values(), np.zeros_like(timings.seconds))
    if len(timings.phases) < 2 or np.isnan(total).any():
        return None
    lags = []
    for phase, times in timings.phases.items():
        relative = times / sum(t for other, t in timings.phases.items() if other != phase)
        if not (rise := find_rise(relative, smallest=math.log(EXPLAINED_LAG[0]))):
            continue
        cause = cause_of(relative, timings, phase, leaking)
        before, after = timings.paces(rise, from_first=cause == "subnormals")
        if cost := _unexplained_cost(before, after, phase, cause):
            # Date it by 1 + relative, the epoch's time on a steady machine, which is less noisy.
            lags.append(Lag(phase, find_rise(1 + relative) or rise, cause, cost))
    return max(lags, key=lambda lag: lag.cost, default=None)


def _unexplained_cost(before: Pace, after: Pace, phase: Phase, cause: Cause) -> float | None:
    """Return the share of the epoch that `phase` lost against the others, if that is enough."""
    if after.has_gpu_neighbour:  # the other process's time all lands in the phase that ends a step
        return None
    ratios = phase_ratios(before, after)
    own = ratios.pop(phase)
    twin = TWINS.get(phase)
    typical = ratios[twin] if twin in ratios else median(np.array(list(ratios.values())))
    control = max(others_ratio(before, after, phase), typical)
    if own < 1.1:  # it hardly slowed, so it lags only if every other phase sped up
        control = max(ratios.values())
    lag = own / control
    extra = after.phases[phase] * (1 - 1 / lag)
    cost = extra / sum(after.phases.values())
    # Count only time that the phase really gained, unless subnormal numbers explain its lag.
    added = extra if cause == "subnormals" else after.phases[phase] - before.phases[phase]
    if not after.is_beyond_jitter(min(added, extra)):
        return None
    if after.lost > BUSY / 2 and not _outlasts_waiting(before, after, extra):
        return None
    # Waiting falls unevenly on the phases, so a change in it calls for a wider margin.
    margin = 1 + 2 * abs(after.lost - before.lost)
    uneven = max(control, 1.0) ** (UNEVENNESS / 2 if twin else UNEVENNESS)
    enough = [CLEAR_LAG, TWIN_LAG if twin else COSTLY_LAG]
    if cause == "subnormals":
        enough.append(EXPLAINED_LAG)
    for least, share in enough:
        if lag > min(least * uneven, CLEAR_LAG[0]) * margin and cost > share * margin:
            return cost
    return None


def _outlasts_waiting(before: Pace, after: Pace, extra: float) -> bool:
    """Tell whether a phase's extra time is more than the waits that may have landed in it."""
    # The counters miss a little of what the machine takes, such as caches that it left cold.
    uncounted = 0.15 * max(0.0, after.lost - before.lost) * after.seconds
    return (
        after.own_seconds - uncounted > 1.1 * before.own_seconds
        and after.seconds > 1.1 * before.seconds
        and extra > 0.6 * after.lost * after.seconds
    )


def phase_ratios(before: Pace, after: Pace) -> dict[Phase, float]:
    return {p: after.phases[p] / before.phases[p] for p in before.phases if p in after.phases}


def others_ratio(before: Pace, after: Pace, phase: Phase) -> float:
    """Return the factor by which all the phases but `phase` slowed together."""
    others = [other for other in phase_ratios(before, after) if other != phase]
    return sum(after.phases[p] for p in others) / sum(before.phases[p] for p in others)


def slowest_phase(before: Pace, after: Pace) -> Phase | None:
    """Find the phase that took most of the extra time, if the phases account for that time."""
    extra = {p: after.phases[p] - before.phases[p] for p in phase_ratios(before, after)}
    if sum(extra.values()) <= max(0.0, after.seconds - before.seconds) / 3:
        return None
    return max(extra, key=extra.__getitem__)


def lagging_phase(before: Pace, after: Pace) -> Phase | None:
    """Find the phase that is plainly to blame for a slower epoch, if one is."""
    ratios = phase_ratios(before, after)
    if after.has_gpu_neighbour or len(ratios) < 2 or after.own_seconds < 1.1 * before.own_seconds:
        return None
    margin = 1 + 2 * abs(after.lost - before.lost)
    total = sum(after.phases[p] for p in ratios) / sum(before.phases[p] for p in ratios)
    for phase in sorted(ratios, key=lambda p: before.phases[p] - after.phases[p]):
        control = margin * others_ratio(before, after, phase)
        is_clear = ratios[phase] > CLEAR_LAG[0] * control and total > 1.1 * control
        if is_clear and _unexplained_cost(before, after, phase, "unknown"):
            return phase
    # Several phases may slow together, as forward and backward do on subnormal weights.
    if total > 2 * margin**2 * min(ratios.values()) and after.own_seconds > 2 * before.own_seconds:
        return slowest_phase(before, after)
    return None


def cause_of(times: Floats, timings: Timings, phase: Phase | None, leaking: bool) -> Cause:
    """Name the reading that rose together with these times. One that is only high is no cause."""
    readings: list[tuple[Cause, Floats]] = []
    if leaking:
        readings.append(("memory_growth", timings.reading("memory_bytes")))
    for name, slows in (
        ("subnormal_state", phase in ("optimizer", None)),
        ("subnormal_weights", phase != "data"),
    ):
        share = timings.reading(name)
        if slows and median(share[-3:]) > FEWEST_SUBNORMALS + 1.5 * np.nan_to_num(share[0]):
            readings.append(("subnormals", share))
    ranked = [(_correlation(times, reading), cause) for cause, reading in readings]
    closeness, cause = max(ranked, default=(0.0, "unknown"))
    return cause if closeness > CLOSE_CORRELATION else "unknown"


def _correlation(times: Floats, reading: Floats) -> float:
    both = ~np.isnan(times + reading)
    if both.sum() < 3:
        return 0.0
    x, y = despike(times[both]), despike(reading[both])
    x, y = x - x.mean(), y - y.mean()
    spread = math.sqrt(x @ x) * math.sqrt(y @ y)
    return float(x @ y) / spread if spread else 0.0
