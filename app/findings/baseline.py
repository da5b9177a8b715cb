"""Compares a run with other runs over the epochs that they share, and says what changed."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from pydantic import JsonValue

from app.findings.phases import lagging_phase, slowest_phase
from app.findings.series import Series, jitter, last_stretch, median, series
from app.findings.timings import BUSY, Pace, Timings
from app.findings.wording import Report, against, apart, figure
from optbench.schema.findings import Finding
from optbench.schema.job import BOOKKEEPING, JobSpec
from optbench.schema.job_results import Environment
from optbench.schema.measures import METRICS, ON_TEST, Epoch

SHARED_EPOCHS = 2  # the fewest timed epochs that both runs must have
# Identical runs on a shared machine can differ by this factor in every phase, without any counter
# showing why.
MACHINE_SPREAD = 1.9
NOTABLE = 1.25  # the ratio of times from which a difference is reported


@dataclass(frozen=True)
class Baseline:
    job_id: str
    epochs: Sequence[Epoch]
    environment: Environment
    spec: JobSpec | None = None


class Obstacle(NamedTuple):
    """Says why two runs cannot be compared."""

    reason: str


class Changes(NamedTuple):
    settings: list[str]
    software: list[str]  # versions, code and data

    @property
    def listed(self) -> list[str]:
        return self.settings + self.software

    @property
    def advice(self) -> str:
        if not self.listed:
            return "No setting, version or code changed: run the job again to confirm."
        undo = " Undo one change at a time to find the cause." if len(self.listed) > 1 else ""
        return f"What changed: {', '.join(self.listed)}.{undo}"


def changes_between(
    their_spec: JobSpec | None, theirs: Environment, spec: JobSpec | None, ours: Environment | None
) -> Changes:
    """List what differs between a baseline and a run, each as "the baseline's → the run's"."""
    settings = _changed_settings(their_spec, spec) if their_spec and spec else []
    if ours is None:
        return Changes(settings, [])
    versions = [
        f"{name} {theirs.versions.get(name, 'absent')} → {ours.versions.get(name, 'absent')}"
        for name in sorted(ours.versions | theirs.versions)
        if ours.versions.get(name) != theirs.versions.get(name)
    ]
    sources = [
        "the data" if name == "data" else f"the {name}'s code"
        for name in sorted(ours.fingerprints | theirs.fingerprints)
        if ours.fingerprints.get(name) != theirs.fingerprints.get(name)
    ]
    return Changes(settings, versions + sources)


def _changed_settings(before: JobSpec, after: JobSpec) -> list[str]:
    old, new = _flat(before), _flat(after)
    # If the optimizer changed, leave out the keywords that only one of the two has.
    return [
        f"{name} {_literal(old.get(name))} → {_literal(new.get(name))}"
        for name in old | new
        if old.get(name) != new.get(name)
        and (before.optimizer == after.optimizer or (name in old and name in new))
    ]


def _flat(spec: JobSpec) -> dict[str, Any]:
    fields = spec.model_dump(mode="json", exclude=BOOKKEEPING)
    keywords: dict[str, Any] = fields.pop("hyperparameters")
    # Older specs lack `state_bits`, so its default is no change.
    keywords = {k: v for k, v in keywords.items() if (k, v) != ("state_bits", 32)}
    return {"optimizer": spec.optimizer} | keywords | fields


def _literal(value: Any) -> str:
    if isinstance(value, float):
        return f"{value:.10g}"
    return value if isinstance(value, str) else json.dumps(value)


# A finding if the run is behind, a note if it is ahead, and None if it is level.
Verdict = Finding | str | Obstacle | None


def compare(
    epochs: Sequence[Epoch],
    environment: Environment | None,
    spec: JobSpec | None,
    baselines: Sequence[Baseline],
) -> Report:
    """Report where a run is behind its baselines or ahead of them, in speed and in results."""
    if not baselines:
        return
    timings = Timings(epochs)
    speeds: list[Verdict] = []
    results: list[Verdict] = []
    differences = [changes_between(b.spec, b.environment, spec, environment) for b in baselines]
    for baseline, changes in zip(baselines, differences, strict=True):
        unlike = _why_times_differ(environment, baseline.environment)
        speeds.append(Obstacle(unlike) if unlike else _speed(timings, baseline, changes))
        results.append(_result(epochs, environment, baseline, changes))
    first = baselines[0].job_id
    report = [
        *_agreed(speeds, f"Speed was not compared with job {first}"),
        *_agreed(results, f"Results were not compared with job {first}"),
    ]
    yield from report
    if differences[0].settings and not any(isinstance(item, Finding) for item in report):
        yield f"What changed from job {first}: {', '.join(differences[0].listed)}."


def _agreed(verdicts: list[Verdict], not_compared: str) -> Report:
    """Report the verdict only if all the baselines that could be compared agree on it."""
    compared = [verdict for verdict in verdicts if not isinstance(verdict, Obstacle)]
    if not compared and isinstance(verdicts[0], Obstacle):
        yield f"{not_compared}: {verdicts[0].reason}."
    elif compared[0] and all(type(verdict) is type(compared[0]) for verdict in compared):
        yield compared[0]


def _why_times_differ(ours: Environment | None, theirs: Environment) -> str | None:
    """Say why the times of two runs cannot be compared, if they cannot."""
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


def _speed(timings: Timings, baseline: Baseline, changes: Changes) -> Verdict:
    """Compare the run's median epoch time with the baseline's."""
    last = timings.epochs[-1].epoch if timings.epochs else 0
    theirs = Timings([epoch for epoch in baseline.epochs if epoch.epoch <= last])
    shared = min(len(timings.epochs), len(theirs.epochs))
    if shared < SHARED_EPOCHS:
        return Obstacle(f"that takes {SHARED_EPOCHS} timed epochs of each")
    # The first epoch may be cold.
    before, after = theirs.pace(slice(1, shared)), timings.pace(slice(1, shared))
    ratio = after.seconds / before.seconds
    pace = f"The median epoch after the first takes {against(after.seconds, before.seconds)}"
    phase = lagging_phase(before, after) if ratio > 1.15 else None
    if phase is None:
        if max(before.lost, after.lost) > BUSY or after.has_gpu_neighbour:
            return Obstacle("the machine was busy or throttled during one of the two")
        if ratio < 1 / NOTABLE and (changes.listed or ratio < 1 / MACHINE_SPREAD):
            return f"This job is faster than job {baseline.job_id}. {pace}."
        if ratio < NOTABLE:
            return None
        # A slower machine slows every phase. New software may slow several, but spares one.
        phases = after.phases.keys() & before.phases.keys()
        spared = any(ratio > NOTABLE * after.phases[p] / before.phases[p] for p in phases)
        if phases and ratio < MACHINE_SPREAD and not (changes.listed and spared):
            return Obstacle(
                f"epochs take {against(after.seconds, before.seconds)}, but no phase stands out, "
                "as on a slower machine"
            )
        phase = slowest_phase(before, after)
    elif shared == SHARED_EPOCHS and ratio < NOTABLE:
        return Obstacle("two epochs are too few for so small a difference")
    if not after.is_beyond_jitter(after.seconds - before.seconds):
        return Obstacle("its epochs are too short for so small a difference")

    message = f"{pace} in job {baseline.job_id}."
    if phase:
        message += f" The {phase} phase takes {against(after.phases[phase], before.phases[phase])}."
    return Finding(
        kind="slower_than_baseline",
        first_epoch=timings.epochs[0].epoch,
        message=f"{message} {changes.advice}",
        evidence={
            "baseline": baseline.job_id,
            "ratio": figure(ratio),
            "seconds": figure(after.seconds),
            "baseline_seconds": figure(before.seconds),
            "phases": _phase_seconds(after),
            "baseline_phases": _phase_seconds(before),
            "changed": list(changes.listed),
        },
        phase=phase,
    )


def _phase_seconds(pace: Pace) -> JsonValue:
    return {phase: figure(seconds) for phase, seconds in pace.phases.items()}


def _result(
    epochs: Sequence[Epoch], environment: Environment | None, baseline: Baseline, changes: Changes
) -> Verdict:
    """Compare the run's last scores with the baseline's, allowing for the luck of a seed."""
    other = baseline.environment
    if environment and (environment.classes, environment.task) != (other.classes, other.task):
        return Obstacle("it has another task, or its data has another number of classes")
    on_test = ON_TEST[other.objective]
    validated = all(series(run, other.objective).epochs for run in (epochs, baseline.epochs))
    metric = METRICS[other.objective if validated else on_test]
    ours, theirs = _paired(epochs, baseline.epochs, metric.name)
    if not ours.epochs:
        return Obstacle(f"no epoch has a {metric.label} in both")
    score, expected = median(ours.values[-3:]), median(theirs.values[-3:])
    # Gaps are signed so that they are positive where the leading run is ahead.
    is_ahead = metric.sign * (score - expected) > 0
    sign, leading = (-metric.sign, score) if is_ahead else (metric.sign, expected)
    gaps = sign * (theirs.values - ours.values)
    # Another seed or rounding moves the error rate by a tenth, and by more in the first epochs.
    relative, scale = 0.15 if len(gaps) >= 3 else 0.4, 1.0
    figures = f"{score:.2%}", f"{expected:.2%}"
    if metric.unit == "loss":  # a loss is smoother than an accuracy, so its margin is smaller
        relative, scale, figures = relative / 3, other.untrained_loss, apart(score, expected)
    margin = max(
        0.01 * abs(scale), relative * min(abs(leading), scale - leading), 3 * jitter(gaps[-10:])
    )
    if abs(expected - score) <= margin or gaps[-3:].min() <= margin / 2:
        return None
    # A small validation set has luck of its own, so the test set must not contradict it.
    our_test, their_test = _paired(epochs, baseline.epochs, on_test)
    if median(sign * (their_test.values - our_test.values)[-3:]) <= margin / 2:
        return None
    quoted = ours.epochs[-3:]
    which = f"The median {metric.label} of epochs {quoted[0]} to {quoted[-1]}"
    if len(quoted) == 1:
        which = f"The {metric.label} in epoch {quoted[0]}"
    comparison = f"{which} is {' against '.join(figures)} in job {baseline.job_id}."
    if is_ahead:
        return f"This job is better than job {baseline.job_id}. {comparison}"
    return Finding(
        kind="worse_than_baseline",
        first_epoch=ours.epochs[last_stretch(gaps > margin / 2)],
        message=f"{comparison} {changes.advice}",
        evidence={
            "baseline": baseline.job_id,
            metric.name: figure(score),
            f"baseline_{metric.name}": figure(expected),
            "epochs": list(quoted),
            "changed": list(changes.listed),
        },
    )


def _paired(ours: Sequence[Epoch], theirs: Sequence[Epoch], field: str) -> list[Series]:
    """Collect `field` from both runs, over the epochs in which both have it."""
    shared = set(series(ours, field).epochs) & set(series(theirs, field).epochs)
    return [series([e for e in run if e.epoch in shared], field) for run in (ours, theirs)]
