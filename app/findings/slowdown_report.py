"""Writes the findings for slowdowns and pauses, with their evidence and advice."""

import math

import numpy as np
from pydantic import JsonValue

from app.findings.phases import Lag, others_ratio
from app.findings.series import SMALLEST_RISE, Rise, despike, median
from app.findings.timings import Pace, Timings
from app.findings.wording import against, figure, written
from optbench.schema.findings import Blame, Cause, Finding, Phase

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
        "The job spent much of the extra time waiting for a processor that other work was using. "
        "Run it again on a quiet machine, or with fewer workers."
    ),
    ("machine", "throttling"): (
        "The processor was throttled. Check the container's CPU quota, or the GPU's cooling and "
        "power limit, and run the job again."
    ),
    ("machine", "unknown"): (
        "No phase stands out from the others, which points to the machine: a lower clock, or a "
        "neighbour on the same core or cache. Run the job again to confirm."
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
WORKLOAD_ADVICE = (
    "A change of workload looks like this too, and is no fault if it was planned: larger images "
    "or longer sequences, another batch size, more data, or unfrozen layers."
)


def lag_finding(timings: Timings, lags: list[Lag]) -> Finding:
    """Report the phases that fell behind the others from one cause. `lags` are costliest first."""
    phase, rise, cause, _ = lags[0]
    before, after = _quoted(timings, rise, cause)
    others = (before.phases.keys() & after.phases.keys()) - {lag.phase for lag in lags}
    sentences = [f"The {phase} phase slowed {_since(timings, rise)}, and now takes"]
    for lag in lags:
        if lag.phase != phase:
            sentences.append(f"The {lag.phase} phase takes")
        sentences.append(f"{against(after.phases[lag.phase], before.phases[lag.phase])}.")
    was, now = (sum(pace.phases[name] for name in others) for pace in (before, after))
    if after.phases[phase] <= before.phases[phase]:
        sentences[0] = f"The {phase} phase fell behind the others {_since(timings, rise)}. It takes"
    sentences.append(f"The other phases take {against(now, was)}.")
    sentences.append(f"Whole epochs take {against(after.seconds, before.seconds)}.")
    finding = _finding(timings, rise, "run", cause, phase, " ".join(sentences))
    finding.evidence["other_phases_ratio"] = figure(others_ratio(before, after, phase))
    return finding


def passing_note(earlier: Timings, lag: Lag) -> str:
    """Describe a lag from subnormal numbers that the run's later epochs no longer show."""
    before, after = earlier.paces(lag.rise, from_first=True)
    return (
        f"By epoch {earlier.epochs[-1].epoch}, the {lag.phase} phase had fallen behind the others "
        f"as numbers turned subnormal, and took "
        f"{against(after.phases[lag.phase], before.phases[lag.phase])}. It has caught up, but they "
        "are still there. Compare with the fused implementation, which flushes them to zero."
    )


def epoch_finding(
    timings: Timings,
    rise: Rise,
    blame: Blame,
    cause: Cause,
    phase: Phase | None,
    subject: str = "Epochs",
) -> Finding:
    """Report that whole epochs slowed."""
    before, after = _quoted(timings, rise, cause)
    message = (
        f"{subject} slowed {_since(timings, rise)}, and now take "
        f"{against(after.seconds, before.seconds)}."
    )
    if phase and blame == "run":
        message += f" The {phase} phase takes {against(after.phases[phase], before.phases[phase])}."
    return _finding(timings, rise, blame, cause, phase, message)


def _quoted(timings: Timings, rise: Rise, cause: Cause) -> tuple[Pace, Pace]:
    """Return the paces to quote. Subnormal numbers set in early, and may then ebb."""
    return timings.paces(rise, from_first=True) if cause == "subnormals" else timings.ends(rise)


def _since(timings: Timings, rise: Rise) -> str:
    how = "suddenly at" if rise.sudden else "gradually from"
    if not rise.sudden and rise.settled - rise.start > 2 and _is_staircase(timings, rise):
        how = "in steps from"
    return f"{how} epoch {timings.epochs[rise.start].epoch}"


def _is_staircase(timings: Timings, rise: Rise) -> bool:
    """Tell whether a few jumps, with level stretches between them, make up most of the rise."""
    logs = despike(np.log(timings.seconds))
    jumps = np.sort(np.diff(logs[rise.start - 1 :]))[::-1][: min(6, (len(logs) - rise.start) // 3)]
    height = logs[-1] - median(logs[: rise.start])
    stairs = jumps[jumps > max(height / 8, SMALLEST_RISE)]
    return bool(len(stairs) and stairs.sum() > 0.8 * height)


def _finding(
    timings: Timings, rise: Rise, blame: Blame, cause: Cause, phase: Phase | None, message: str
) -> Finding:
    before, after = _quoted(timings, rise, cause)
    evidence: dict[str, JsonValue] = {
        "shape": "sudden" if rise.sudden else "gradual",
        "ratio": figure(after.seconds / before.seconds),
        "seconds_before": figure(before.seconds),
        "seconds_after": figure(after.seconds),
    }
    if phase:
        was, now = before.phases[phase], after.phases[phase]
        evidence |= {"phase_seconds_before": figure(was), "phase_seconds_after": figure(now)}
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
    if (blame, cause) == ("run", "unknown") and (rise.sudden or _is_staircase(timings, rise)):
        advice = f"{advice} {WORKLOAD_ADVICE}"
    return Finding(
        kind="slowdown",
        blame=blame,
        first_epoch=timings.epochs[rise.start].epoch,
        message=f"{message} {advice}",
        evidence=evidence,
        phase=phase,
        cause=cause,
    )


def pause_finding(pauses: dict[int, float]) -> Finding:
    """Report that the process stood still. `pauses` has the seconds for each epoch's number."""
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
