"""Epochs that grew slower: since when, in which phase, why, and who is to blame."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
from pydantic import JsonValue

from app.analysis.findings.finding import Blame, Cause, Finding, Phase, Report, figure, increase
from app.analysis.findings.machine import Pace, Timings, lagging_phase, slowest_phase, spoiled
from app.analysis.findings.series import Floats, despike, median
from app.analysis.findings.trend import ENOUGH_EPOCHS, Rise, find_rise
from app.spec.epoch import Epoch

ADVICE: dict[tuple[Blame, Cause], str] = {
    ("run", "subnormals"): (
        "The time rose with the share of subnormal numbers, on which many processors are slow. "
        "Use the fused implementation, which flushes them to zero, or call "
        "torch.set_flush_denormal(True) before any other torch work."
    ),
    ("run", "memory_growth"): (
        "The time rose with the memory in use. Look for a list or cache that keeps tensors "
        "from every step."
    ),
    ("run", "unknown"): (
        "Nothing recorded shows why. Profile a late epoch beside an early one, and look for work "
        "that grows with the step count."
    ),
    ("machine", "contention"): (
        "The job spent the extra time waiting for a processor that other work was using. "
        "Run it again on a quiet machine, or with fewer workers."
    ),
    ("machine", "throttling"): (
        "The processor was throttled. Check the container's CPU quota, or the GPU's cooling and "
        "power limit, and run the job again."
    ),
    ("machine", "unknown"): (
        "The phases slowed together, which points to the machine: a lower clock, or a neighbour "
        "on the same core or cache. Run the job again to confirm."
    ),
}
GPU_NEIGHBOUR_ADVICE = (
    "Another process was using the GPU. Find it with nvidia-smi, and run the job again without it."
)
UNINSTRUMENTED_ADVICE = (
    "Times alone cannot show why, or rule out a busy machine. If it happens again, look for "
    "subnormal numbers in the optimizer's state and for growing memory, or run it as a job, "
    "which records both."
)


def slowdown(epochs: Sequence[Epoch], *, leaking: bool) -> Report:
    timings = Timings(epochs)
    threads = Counter(epoch.evidence.threads for epoch in timings.epochs if epoch.evidence.threads)
    if len(threads) > 1:
        [(usual, _)] = threads.most_common(1)
        yield f"The thread count changed, so only the epochs on {usual} were judged for speed."
        timings = Timings([epoch for epoch in epochs if epoch.evidence.threads == usual])

    if finding := _explain(timings, leaking):
        yield finding
    elif len(timings.epochs) < ENOUGH_EPOCHS:
        yield f"Speed takes {ENOUGH_EPOCHS} timed epochs to judge; this has {len(timings.epochs)}."
    elif spoiled(timings):
        yield (
            "The machine was busy or throttled, so these times overstate what the run costs, "
            "and may hide a small slowdown."
        )


def _explain(timings: Timings, leaking: bool) -> Finding | None:
    overall = find_rise(timings.seconds)
    for rise in _suspects(timings, overall):
        before, after = _paces(timings, rise)
        if phase := lagging_phase(before, after):
            return _finding(timings, rise, "run", _run_cause(timings, phase, leaking), phase)
    if overall is None:
        return None

    before, after = _paces(timings, overall)
    slowest = slowest_phase(before, after)
    if cause := _machine_cause(before, after):
        return _finding(timings, overall, "machine", cause, slowest)
    cause = _run_cause(timings, slowest, leaking)
    # The phases kept their proportions, so only a gross slowdown with a cause is the run's.
    innocent = cause == "unknown" or after.seconds < 2 * before.seconds
    if timings.instrumented and len(timings.phases) > 1 and slowest and innocent:
        return _finding(timings, overall, "machine", "unknown", slowest)
    return _finding(timings, overall, "run", cause, slowest)


def _suspects(timings: Timings, overall: Rise | None) -> Iterator[Rise]:
    """Rises that may be the run's own, the clearest first.

    Dividing the epoch by the phases that are not under suspicion cancels the machine's noise, so
    it dates a fault well and shows one that a busy machine hides.
    """
    total = sum(timings.phases.values(), np.zeros_like(timings.seconds))
    if len(timings.phases) > 1 and not np.isnan(total).any():
        for phase in timings.phases:
            others = sum(times for other, times in timings.phases.items() if other != phase)
            if rise := find_rise(total / others):
                before, after = _paces(timings, rise)
                if after.seconds > 1.1 * before.seconds and slowest_phase(before, after) == phase:
                    yield rise
    if overall:
        yield overall


def _paces(timings: Timings, rise: Rise) -> tuple[Pace, Pace]:
    # A ramp may start at once, and the first epoch alone is no measure: it may be cold.
    early = max(rise.start, min(3, rise.settled - 1), rise.settled // 5)
    return timings.pace(slice(early)), timings.pace(slice(rise.settled, None))


def _machine_cause(before: Pace, after: Pace) -> Cause | None:
    """The reading that accounts for a good part of the slowdown."""
    if after.has_gpu_neighbour:
        return "contention"
    explained = math.log((1 - before.lost) / (1 - after.lost))
    if explained <= max(0.0, math.log(after.seconds / before.seconds)) / 3:
        return None
    throttled = after.throttling - before.throttling >= (after.contention - before.contention) / 2
    return "throttling" if throttled else "contention"


def _run_cause(timings: Timings, phase: Phase | None, leaking: bool) -> Cause:
    """The reading that the time moved with. Being high is not enough."""
    readings: list[tuple[Cause, Floats]] = []
    if leaking:
        readings.append(("memory_growth", timings.reading("memory_bytes")))
    for name, slows in (
        ("subnormal_state", phase in ("optimizer", None)),
        ("subnormal_weights", phase != "data"),
    ):
        share = timings.reading(name)
        if slows and median(share[-3:]) > 0.001 + 1.5 * np.nan_to_num(share[0]):
            readings.append(("subnormals", share))
    own = (timings.phases[phase] if phase else timings.seconds) * (1 - timings.lost)
    ranked = [(_correlation(own, reading), cause) for cause, reading in readings]
    closeness, cause = max(ranked, default=(0.0, "unknown"))
    return cause if closeness > 0.85 else "unknown"


def _correlation(times: Floats, reading: Floats) -> float:
    both = ~np.isnan(times + reading)
    if both.sum() < 3:
        return 0.0
    x, y = despike(times[both]), despike(reading[both])
    x, y = x - x.mean(), y - y.mean()
    spread = math.sqrt(x @ x) * math.sqrt(y @ y)
    return float(x @ y) / spread if spread else 0.0


def _finding(
    timings: Timings, rise: Rise, blame: Blame, cause: Cause, phase: Phase | None
) -> Finding:
    before, after = _paces(timings, rise)
    first = timings.epochs[rise.start].epoch
    ratio = after.seconds / before.seconds
    evidence: dict[str, JsonValue] = {
        "shape": "sudden" if rise.sudden else "gradual",
        "ratio": figure(ratio),
        "seconds_before": figure(before.seconds),
        "seconds_after": figure(after.seconds),
    }
    message = (
        f"Epochs slowed {'suddenly at' if rise.sudden else 'gradually from'} epoch {first}, and "
        f"now take {increase(ratio)}: {after.seconds:.3g} s against {before.seconds:.3g} s."
    )
    if phase:
        was, now = before.phases[phase], after.phases[phase]
        evidence |= {"phase_seconds_before": figure(was), "phase_seconds_after": figure(now)}
        if blame == "run":
            message += f" The {phase} phase went from {was:.3g} s to {now:.3g} s."
    if before.lost or after.lost:
        evidence["share_lost_before"] = figure(before.lost)
        evidence["share_lost_after"] = figure(after.lost)
    for name in ("subnormal_state", "subnormal_weights", "memory_bytes", "gpu_clock_mhz"):
        reading = timings.reading(name)
        was, now = median(reading[: rise.start]), median(reading[rise.settled :])
        if not math.isnan(was + now):
            evidence |= {f"{name}_before": figure(was), f"{name}_after": figure(now)}
    advice = GPU_NEIGHBOUR_ADVICE if after.has_gpu_neighbour else ADVICE[blame, cause]
    if cause == "unknown" and not timings.instrumented:
        advice = UNINSTRUMENTED_ADVICE
    return Finding(
        kind="slowdown",
        blame=blame,
        first_epoch=first,
        message=f"{message} {advice}",
        evidence=evidence,
        phase=phase,
        cause=cause,
    )
