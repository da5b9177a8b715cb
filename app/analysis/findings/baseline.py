"""Compare a run with other runs, over the epochs that they share."""

from collections.abc import Sequence
from dataclasses import dataclass

from pydantic import JsonValue

from app.analysis.findings.finding import Finding, Report, figure, increase
from app.analysis.findings.machine import BUSY, Pace, Timings, lagging_phase, slowest_phase
from app.analysis.findings.series import (
    Series,
    jitter,
    last_stretch,
    median,
    series,
)
from app.spec.epoch import Environment, Epoch
from app.spec.metrics import METRICS, ON_TEST

SHARED_EPOCHS = 2
# Identical runs on one shared machine differ this much in every phase, with no counter to show it.
MACHINE_SPREAD = 1.9
NOTABLE = 1.25


@dataclass(frozen=True)
class Baseline:
    job_id: str
    epochs: Sequence[Epoch]
    environment: Environment


def compare(
    epochs: Sequence[Epoch], environment: Environment | None, baselines: Sequence[Baseline]
) -> Report:
    """A run is flagged only if it falls behind every baseline that it can be compared with."""
    if baselines:
        yield from _speed(epochs, environment, baselines)
        yield from _quality(epochs, environment, baselines)


def _speed(
    epochs: Sequence[Epoch], environment: Environment | None, baselines: Sequence[Baseline]
) -> Report:
    timings = Timings(epochs)
    verdicts: list[Finding | None] = []
    obstacles: list[str] = []
    for baseline in baselines:
        verdict = _unlike(environment, baseline.environment) or _slower(
            timings, baseline, _changes(environment, baseline.environment)
        )
        if isinstance(verdict, str):
            obstacles.append(f"Speed was not compared with job {baseline.job_id}: {verdict}.")
        else:
            verdicts.append(verdict)
    if not verdicts:
        yield obstacles[0]
    elif all(verdicts):
        yield next(filter(None, verdicts))


def _unlike(ours: Environment | None, theirs: Environment) -> str | None:
    if ours is None:
        return "this run's hardware is not known"
    if ours.hardware != theirs.hardware:
        them, us = theirs.hardware, ours.hardware
        return (
            f"it ran on other hardware ({them.name}, threads: {them.threads}; "
            f"this run {us.name}, threads: {us.threads})"
        )
    if "shared" in (ours.launch, theirs.launch):
        return "one of the two shared its GPU with other trials"
    if ours.launch != theirs.launch:
        return f"its steps were {theirs.launch}, and these {ours.launch}"
    if ours.emulated != theirs.emulated:
        return "one of the two emulated its 16-bit arithmetic"
    if ours.steps_per_epoch != theirs.steps_per_epoch:
        return f"its epochs have {theirs.steps_per_epoch} steps, and these {ours.steps_per_epoch}"
    return None


def _slower(timings: Timings, baseline: Baseline, changes: list[str]) -> Finding | str | None:
    """A finding, or why there can be none, or None if the run kept up."""
    last = timings.epochs[-1].epoch if timings.epochs else 0
    theirs = Timings([epoch for epoch in baseline.epochs if epoch.epoch <= last])
    shared = min(len(timings.epochs), len(theirs.epochs))
    if shared < SHARED_EPOCHS:
        return f"that takes {SHARED_EPOCHS} timed epochs of each"
    # The first epoch may be cold.
    before, after = theirs.pace(slice(1, shared)), timings.pace(slice(1, shared))
    ratio = after.seconds / before.seconds
    phase = lagging_phase(before, after) if ratio > 1.15 else None
    if phase is None:
        if max(before.lost, after.lost) > BUSY or after.has_gpu_neighbour:
            return "the machine was busy or throttled during one of the two"
        if ratio < NOTABLE:
            return None
        # New software may slow several phases at once, but unlike a machine it spares one.
        phases = after.phases.keys() & before.phases.keys()
        spared = any(ratio > NOTABLE * after.phases[p] / before.phases[p] for p in phases)
        if phases and ratio < MACHINE_SPREAD and not (changes and spared):
            return f"epochs take {increase(ratio)}, but evenly, as on a slower machine"
        phase = slowest_phase(before, after)
    elif shared == SHARED_EPOCHS and ratio < NOTABLE:
        return "two epochs are too few for so small a difference"

    message = (
        f"Epochs take {increase(ratio)}: {after.seconds:.3g} s against {before.seconds:.3g} s "
        f"in job {baseline.job_id}."
    )
    if phase:
        message += (
            f" The {phase} phase takes {after.phases[phase]:.3g} s "
            f"against {before.phases[phase]:.3g} s."
        )
    return Finding(
        kind="slower_than_baseline",
        first_epoch=timings.epochs[0].epoch,
        message=f"{message} {_advice(changes)}",
        evidence={
            "baseline": baseline.job_id,
            "ratio": figure(ratio),
            "seconds": figure(after.seconds),
            "baseline_seconds": figure(before.seconds),
            "phases": _phase_seconds(after),
            "baseline_phases": _phase_seconds(before),
            "changed": list(changes),
        },
        phase=phase,
    )


def _phase_seconds(pace: Pace) -> JsonValue:
    return {phase: figure(seconds) for phase, seconds in pace.phases.items()}


def _quality(
    epochs: Sequence[Epoch], environment: Environment | None, baselines: Sequence[Baseline]
) -> Report:
    verdicts = [_worse(epochs, environment, baseline) for baseline in baselines]
    compared = [verdict for verdict in verdicts if not isinstance(verdict, str)]
    if not compared:
        yield f"Results were not compared with job {baselines[0].job_id}: {verdicts[0]}."
    elif all(compared):
        yield next(filter(None, compared))


def _worse(
    epochs: Sequence[Epoch], environment: Environment | None, baseline: Baseline
) -> Finding | str | None:
    other = baseline.environment
    if environment and (environment.classes, environment.task) != (other.classes, other.task):
        return "it has another task, or its data has another number of classes"
    on_test = ON_TEST[other.objective]
    validated = all(series(run, other.objective).epochs for run in (epochs, baseline.epochs))
    metric = METRICS[other.objective if validated else on_test]
    ours, theirs = _paired(epochs, baseline.epochs, metric.name)
    if not ours.epochs:
        return f"no epoch has a {metric.label} in both"
    score, expected = median(ours.values[-3:]), median(theirs.values[-3:])
    gaps = metric.sign * (theirs.values - ours.values)
    # Another seed or rounding moves the error rate by a tenth, and by more in the first epochs.
    relative, scale, style = 0.15 if len(gaps) >= 3 else 0.4, 1.0, ".2%"
    if metric.unit == "loss":  # which has no jumps from one example to the next, and moves less
        relative, scale, style = relative / 3, other.untrained_loss, ".4g"
    margin = max(0.01 * scale, relative * min(expected, scale - expected), 3 * jitter(gaps[-10:]))
    if metric.sign * (expected - score) <= margin or gaps[-3:].min() <= margin / 2:
        return None
    # A small validation set has luck of its own, so the test set must not contradict it.
    our_test, their_test = _paired(epochs, baseline.epochs, on_test)
    if median(metric.sign * (their_test.values - our_test.values)[-3:]) <= margin / 2:
        return None
    changes = _changes(environment, other)
    return Finding(
        kind="worse_than_baseline",
        first_epoch=ours.epochs[last_stretch(gaps > margin / 2)],
        message=(
            f"By epoch {ours.epochs[-1]}, {metric.label} is {score:{style}} against "
            f"{expected:{style}} in job {baseline.job_id}. {_advice(changes)}"
        ),
        evidence={
            "baseline": baseline.job_id,
            metric.name: figure(score),
            f"baseline_{metric.name}": figure(expected),
            "changed": list(changes),
        },
    )


def _paired(ours: Sequence[Epoch], theirs: Sequence[Epoch], field: str) -> list[Series]:
    shared = set(series(ours, field).epochs) & set(series(theirs, field).epochs)
    return [series([e for e in run if e.epoch in shared], field) for run in (ours, theirs)]


def _changes(ours: Environment | None, theirs: Environment) -> list[str]:
    if ours is None:
        return []
    versions = [
        f"{name} {theirs.versions.get(name, 'absent')} → {ours.versions.get(name, 'absent')}"
        for name in sorted(ours.versions | theirs.versions)
        if ours.versions.get(name) != theirs.versions.get(name)
    ]
    return versions + [
        "the data" if name == "data" else f"the {name}'s code"
        for name in sorted(ours.fingerprints | theirs.fingerprints)
        if ours.fingerprints.get(name) != theirs.fingerprints.get(name)
    ]


def _advice(changes: list[str]) -> str:
    if changes:
        return f"What changed: {', '.join(changes)}. Undo one change at a time to find the cause."
    return "No version or code changed: compare the two specs, and run the job again to confirm."
