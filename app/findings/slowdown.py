"""Detects epochs that grew slower, and finds since when, in which phase, why and by whose fault."""

import math
from collections import Counter
from collections.abc import Sequence

import numpy as np

from app.findings.phases import (
    FEWEST_SUBNORMALS,
    Lag,
    cause_of,
    lagging_phase,
    slowest_phase,
    worst_lag,
)
from app.findings.series import ENOUGH_EPOCHS, Floats, Rise, despike, find_rise, median
from app.findings.slowdown_report import epoch_finding, lag_finding, passing_note, pause_finding
from app.findings.timings import Pace, Timings, spoiled
from app.findings.wording import Report, Unchecked
from optbench.schema.findings import Cause, Finding
from optbench.schema.measures import Epoch


def slowdown(epochs: Sequence[Epoch], leaking: bool, resolution: float) -> Report:
    """Report a run's slowdowns and pauses. Its times were rounded to `resolution` seconds."""
    timings = Timings(epochs)
    pauses = timings.pauses
    threads = Counter(epoch.evidence.threads for epoch in timings.epochs if epoch.evidence.threads)
    if len(threads) > 1:
        [(usual, _)] = threads.most_common(1)
        yield f"The thread count changed, so only the epochs on {usual} were judged for speed."
        timings = Timings([epoch for epoch in epochs if epoch.evidence.threads == usual])
    count = len(timings.epochs)
    if _starts_short(timings):
        yield "The first row is much shorter than the next, so it was not judged for speed."
        timings = Timings(timings.epochs[1:])
    if count and np.ptp(timings.scale) > 0.05:
        steps = "one step" if timings.usual_steps < 1.5 else f"{timings.usual_steps:,.0f} steps"
        yield f"The rows differ in their steps, so times are for {steps}."

    if report := list(_by_phase(timings, leaking)) or list(_as_whole(timings, leaking, resolution)):
        yield from report
    elif count < ENOUGH_EPOCHS:
        yield Unchecked(f"Speed takes {ENOUGH_EPOCHS} timed epochs to judge; this has {count}.")
    elif spoiled(timings):
        yield (
            "The machine was busy or throttled, so these times overstate what the run costs, "
            "and may hide a small slowdown."
        )
    if not any(isinstance(item, Finding) for item in report):
        yield from _passing_subnormals(timings)
    if pauses:
        yield pause_finding(pauses)


def _starts_short(timings: Timings) -> bool:
    """Tell whether a log's first row is so short that it may cover only part of an epoch.

    The rows after it would otherwise look like a slowdown.
    """
    seconds = timings.seconds
    if timings.instrumented or timings.phases or len(seconds) < 4:
        return False
    following = median(seconds[1:4]) if len(seconds) > 10 else seconds[1:].min()
    following = min(following, seconds[1] - (seconds[3] - seconds[1]) / 2)  # it may begin a climb
    return bool(seconds[0] < (0.88 if len(seconds) > 10 else 0.55) * following)


def _by_phase(timings: Timings, leaking: bool) -> Report:
    """Report the phases that fell behind the rest, and blame the machine if the rest slowed too."""
    by_cause: dict[Cause, list[Lag]] = {}
    rest = timings
    while lag := worst_lag(rest, leaking):
        by_cause.setdefault(lag.cause, []).append(lag)
        rest = rest.without(lag.phase)
    for lags in by_cause.values():
        yield lag_finding(timings, lags)
    if by_cause and timings.instrumented and (rise := _slower(rest, brief=True)):
        cause = _machine_cause(*rest.paces(rise)) or "unknown"
        yield epoch_finding(rest, rise, "machine", cause, None, "The other phases also")


def _passing_subnormals(timings: Timings) -> Report:
    """Note a lag from subnormal numbers earlier in the run, which a faster machine may now hide."""
    share, times = timings.reading("subnormal_state"), timings.phases.get("optimizer")
    if times is None or len(timings.phases) < 2 or not median(share[-3:]) > FEWEST_SUBNORMALS:
        return
    worst = int(despike(times / timings.without("optimizer").seconds).argmax())
    earlier = Timings(timings.epochs[: worst + 2])
    if (lag := worst_lag(earlier, leaking=False)) and lag.cause == "subnormals":
        yield passing_note(earlier, lag)


def _as_whole(timings: Timings, leaking: bool, resolution: float) -> Report:
    """Report a rise in the time of whole epochs, or note why the times are too coarse to tell."""
    if not (rise := _slower(timings)) or _takes_larger_steps(timings, rise):
        return
    before, after = timings.paces(rise)
    if after.seconds - before.seconds < 1.01 * resolution:
        yield Unchecked(
            f"Times are rounded to {resolution:.3g} s, which is too coarse to tell whether "
            f"{before.seconds:.3g} s to {after.seconds:.3g} s is a slowdown."
        )
        return
    if not timings.instrumented and _is_irregular(timings.seconds, rise, before, after):
        yield Unchecked(
            f"The times are too irregular to tell whether {before.seconds:.3g} s to "
            f"{after.seconds:.3g} s is a slowdown."
        )
        return
    finding = _blamed(timings, rise, leaking)
    is_jitter = timings.instrumented and not after.is_beyond_jitter(after.seconds - before.seconds)
    if finding.blame == "run" and is_jitter:
        yield (
            f"The epochs are too short to tell whether {before.seconds:.3g} s to "
            f"{after.seconds:.3g} s is a slowdown."
        )
    else:
        yield finding


def _is_irregular(seconds: Floats, rise: Rise, before: Pace, after: Pace) -> bool:
    """Tell whether times leap about, keep coming back down, or first fell as far as they rose."""
    falls = -np.diff(np.log(seconds))
    earlier = falls[1 : rise.start - 1].max(initial=0) if len(seconds) < 8 else 0
    is_back = seconds[rise.settled :] < before.seconds**0.8 * after.seconds**0.2
    leaps_about = np.mean(falls > 0.4) > 0.25 or is_back.sum() > max(2, len(is_back) / 5)
    return bool(leaps_about or earlier > 0.9 * math.log(after.seconds / before.seconds))


def _slower(timings: Timings, *, brief: bool = False) -> Rise | None:
    """Find a rise that the medians before and after it confirm, since findings quote those."""
    if rise := find_rise(timings.seconds, brief=brief):
        before, after = timings.paces(rise)
        if min(after.seconds, median(timings.seconds[-3:])) > 1.01 * before.seconds:
            return rise
    return None


def _takes_larger_steps(timings: Timings, rise: Rise) -> bool:
    """Tell whether a larger batch explains the rise: fewer, slower steps, but no slower epochs."""
    logged = timings.seconds / timings.scale
    is_level = median(logged[rise.settled :]) < 1.05 * median(logged[: rise.start])
    return is_level and 1 < len(np.unique(timings.scale)) <= 1 + len(logged) // 4


def _blamed(timings: Timings, rise: Rise, leaking: bool) -> Finding:
    """Write the finding for a slowdown, blaming either the run or the machine."""
    before, after = timings.paces(rise)
    lagging = lagging_phase(before, after)
    phase = lagging or slowest_phase(before, after)
    if not lagging and (cause := _machine_cause(before, after)):
        return epoch_finding(timings, rise, "machine", cause, phase)
    own = (timings.phases[phase] if phase else timings.seconds) * (1 - timings.lost)
    cause = cause_of(own, timings, phase, leaking)
    # The phases kept their proportions, so only a gross slowdown with a cause is the run's.
    innocent = not lagging and (cause == "unknown" or after.seconds < 2 * before.seconds)
    if timings.instrumented and len(timings.phases) > 1 and phase and innocent:
        return epoch_finding(timings, rise, "machine", "unknown", phase)
    return epoch_finding(timings, rise, "run", cause, phase)


def _machine_cause(before: Pace, after: Pace) -> Cause | None:
    """Name what the machine did, if that accounts for a good part of the slowdown."""
    if after.has_gpu_neighbour:
        return "contention"
    explained = math.log((1 - before.lost) / (1 - after.lost))
    if explained <= max(0.0, math.log(after.seconds / before.seconds)) / 3:
        return None
    throttled = after.throttling - before.throttling >= (after.contention - before.contention) / 2
    return "throttling" if throttled else "contention"
