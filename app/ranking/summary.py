"""Sums up a finished job for the leaderboard, and finds the board and entry that it belongs to."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from statistics import fmean
from typing import NamedTuple

from pydantic import Field, TypeAdapter

from app.digest import digest
from app.findings import disturbed
from app.findings.curves import scaled
from app.identity import entry_key, significant
from optbench.schema.findings import Finding
from optbench.schema.job import JobSpec, StoredProblem
from optbench.schema.job_results import Environment, guessing_loss
from optbench.schema.measures import (
    METRICS,
    Epoch,
    EpochMetric,
    Metric,
    Objective,
    OwnMetrics,
    metric_of,
    metrics_of,
)

LEAST_LEARNT = 0.03  # a run has learnt once it is this far from guessing to a perfect score
LEAST_GAINED = 0.005  # of a `Problem`'s first score: a pretrained model has little to gain
LUCKY_ERRORS = 3  # standard errors by which guesses may be right on one validation set
OVERSHOT = 1.1  # an epoch's loss above this many times the first shows a rate that is too high


class Problem(StoredProblem):
    """Holds all that must be equal for jobs to be compared fairly. Each problem has one board."""

    classes: int
    steps_per_epoch: int
    fingerprints: dict[str, str]
    # These follow from the rest.
    task: str = "classification"
    objective: Objective = "val_accuracy"
    untrained_loss: float = Field(default_factory=guessing_loss)
    blind_accuracy: float | None = None
    own_metrics: OwnMetrics | None = None

    @classmethod
    def of(cls, spec: JobSpec, environment: Environment) -> "Problem":
        shared = {k: v for k, v in environment.fingerprints.items() if k != "optimizer"}
        return cls.model_validate(dict(spec) | dict(environment) | {"fingerprints": shared})

    @property
    def key(self) -> str:
        derived = {"task", "objective", "untrained_loss", "blind_accuracy", "own_metrics"}
        return digest(significant(self.model_dump(exclude=derived)))

    @property
    def metrics(self) -> list[str]:
        return metrics_of(self.objective, self.own_metrics)

    def metric(self, name: str) -> Metric:
        return metric_of(name, self.own_metrics)

    def untrained_score(self, metric: Metric) -> float:
        if self.own_metrics and metric.unit != "loss":
            return self.own_metrics.untrained.get(f"val_{metric.name.partition('_')[2]}", 0)
        return 1 / self.classes if metric.unit == "fraction" else self.untrained_loss

    def lost_score(self, metric: Metric, finished: Iterable[float]) -> float:
        """Score a run that diverged: as untrained, or where scores have no bound, as the worst."""
        untrained = self.untrained_score(metric)
        if metric.unit == "fraction" or metric.higher_is_better is None:
            return untrained
        return (min if metric.higher_is_better else max)([untrained, *finished])

    def shows_learning(self, metric: Metric, score: float | None) -> bool:
        """Tell whether a score is clearly better than guessing, or than a model's first weights."""
        if score is None:
            return False
        guessing = self.untrained_score(metric)
        if metric.unit != "fraction":
            least = LEAST_GAINED if self.own_metrics else LEAST_LEARNT
            return metric.sign * (score - guessing) > least * abs(guessing)
        if not self.own_metrics:  # whose blind accuracy is that of one seed
            guessing = max(guessing, self.blind_accuracy or 0)
        luck = LUCKY_ERRORS * math.sqrt(guessing * (1 - guessing) / max(1, self.validation_size))
        return score - guessing > max(luck, LEAST_LEARNT * (1 - guessing))


class Algorithm(NamedTuple):
    """Names an entry across boards, whatever its tuning."""

    optimizer: str
    precision: str
    implementation: str
    fingerprint: str | None


@dataclass(frozen=True, slots=True)
class Summary:
    job_id: int
    entry: str  # equal for jobs that are the same work, or won the same search, but for the seed
    algorithm: Algorithm
    seed: int
    diverged: bool  # also set if it `failed`, which scores the same
    val_accuracy: float | None = None
    val_loss: float | None = None
    train_loss: float | None = None
    test_accuracy: float | None = None
    hardware: str | None = None  # None when the times say nothing: emulated, shared or disturbed
    seconds_per_epoch: float | None = None
    # Each new best of the objective, its epoch and the training seconds so far: enough to find
    # when any target was first reached.
    records: tuple[tuple[float, int, float], ...] = ()
    peak_memory_bytes: int | None = None
    findings: tuple[str, ...] = ()
    tuning_trials: int = 0
    test_loss: float | None = None
    notes: tuple[str, ...] = ()
    optimizer_state_bytes: int | None = None
    # Only where a step takes more than one gradient, as SAM's does.
    gradients_per_epoch: float | None = None
    gradients_to_records: tuple[int, ...] = ()
    failed: bool = False  # in its own code
    # These show a search which way the rate must go.
    has_learnt: bool = True
    overshot: bool = False
    output_layer: tuple[str, ...] = ()
    own_scores: Mapping[str, float | None] | None = None

    def score(self, name: str) -> float | None:
        return getattr(self, name) if name in METRICS else (self.own_scores or {}).get(name)


SUMMARY = TypeAdapter(Summary)


def summarise(
    job_id: int,
    spec: JobSpec,
    environment: Environment,
    epochs: Sequence[Epoch],
    findings: Sequence[Finding],
    *,
    diverged: bool,
    tuning_trials: int,
    search_key: str | None = None,
) -> Summary:
    times = [epoch.seconds for epoch in epochs if epoch.seconds is not None]
    timed = (
        len(times) == len(epochs)
        and not environment.emulated
        and environment.launch != "shared"
        and not any(finding.blame == "machine" for finding in findings)
        and not disturbed(epochs)
    )
    records: list[tuple[float, int, float]] = []
    elapsed, sign = 0.0, METRICS[environment.objective].sign
    for epoch in epochs:
        elapsed += epoch.seconds or 0
        score = getattr(epoch, environment.objective)
        if score is not None and (not records or sign * score > sign * records[-1][0]):
            records.append((score, epoch.epoch, round(elapsed, 6)))
    last, problem = epochs[-1], Problem.of(spec, environment)
    start = max(environment.untrained_loss, environment.initial_loss or 0)
    overshot = any((epoch.train_loss or 0) > scaled(start, OVERSHOT) for epoch in epochs)
    # Weights that have hardly moved may have a lucky accuracy, but never a lucky loss.
    signs: list[EpochMetric] = ["train_loss", "val_loss"]
    signs += ["val_accuracy"] if overshot else []
    steps = environment.steps_per_epoch
    gradients = list(accumulate(e.evidence.gradient_evaluations or steps for e in epochs))
    takes_more = gradients[-1] != steps * len(epochs)
    return Summary(
        *_identity(job_id, spec, environment, search_key),
        diverged=diverged,
        val_accuracy=last.val_accuracy,
        val_loss=last.val_loss,
        train_loss=last.train_loss,
        test_accuracy=last.test_accuracy,
        hardware=hardware_name(environment) if timed else None,
        seconds_per_epoch=fmean(times) if timed else None,
        records=tuple(records),
        peak_memory_bytes=max(e.evidence.peak_memory_bytes or 0 for e in epochs) or None,
        findings=tuple(sorted({finding.kind for finding in findings})),
        tuning_trials=tuning_trials,
        test_loss=last.test_loss,
        notes=tuple(environment.notes),
        output_layer=tuple(environment.output_layer),
        optimizer_state_bytes=last.evidence.optimizer_state_bytes,
        gradients_per_epoch=gradients[-1] / len(epochs) if takes_more else None,
        gradients_to_records=tuple(gradients[n - 1] for _, n, _ in records if takes_more),
        has_learnt=any(problem.shows_learning(METRICS[n], getattr(last, n)) for n in signs),
        overshot=overshot,
        own_scores=last.model_extra or None,
    )


def summarise_failure(
    job_id: int, spec: JobSpec, environment: Environment, search_key: str | None
) -> Summary:
    return Summary(*_identity(job_id, spec, environment, search_key), diverged=True, failed=True)


def _identity(
    job_id: int, spec: JobSpec, environment: Environment, search_key: str | None
) -> tuple[int, str, Algorithm, int]:
    source = environment.fingerprints.get("optimizer")
    entry = digest(search_key, source) if search_key else entry_key(spec, environment)
    algorithm = Algorithm(spec.optimizer, spec.precision, spec.implementation, source)
    return job_id, entry, algorithm, spec.seed


def hardware_name(environment: Environment) -> str:
    """Name the hardware for pooling times. Replayed steps get a name of their own."""
    hardware = environment.hardware
    plural = "" if hardware.threads == 1 else "s"
    launch = "" if environment.launch == "eager" else f", {environment.launch}"
    return f"{hardware.name}, {hardware.threads} thread{plural}{launch}"
