"""Turns the jobs that pool into one entry into a score per seed, for each measure."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable
from typing import Literal, NamedTuple, get_args

from app.analysis.ranking.statistics import Interval, Sample
from app.analysis.summary import Problem, Summary

RankBy = Literal[
    "val_accuracy",
    "val_loss",
    "train_loss",
    "seconds_per_epoch",
    "steps_to_target",
    "seconds_to_target",
]
Measure = RankBy | Literal["test_accuracy"]
MEASURES: tuple[Measure, ...] = (*get_args(RankBy), "test_accuracy")
TIMED = ("seconds_per_epoch", "seconds_to_target")
TO_TARGET = ("steps_to_target", "seconds_to_target")
MISS_PENALTY = 2  # a seed that misses the target is charged this many whole runs


class Conditions(NamedTuple):
    """The choices on which some measures depend."""

    target: float | None = None  # a validation accuracy
    hardware: str | None = None

    def for_measure(self, measure: Measure) -> "Conditions":
        return self if measure in TIMED or measure in TO_TARGET else Conditions()


class Pool:
    """An entry's jobs. It never changes, so it keeps the samples that it has worked out."""

    __slots__ = ("_samples", "by_seed", "hardware", "problem", "runs")

    def __init__(self, problem: Problem, runs: Iterable[Summary]) -> None:
        self.problem = problem
        self.runs = sorted(runs, key=lambda run: run.job_id)
        self.by_seed = _once_per_seed(self.runs)
        self.hardware = {run.hardware for run in self.runs if run.hardware}
        self._samples: dict[Measure, tuple[Conditions, Sample | None]] = {}

    def sample(self, measure: Measure, conditions: Conditions) -> Sample | None:
        conditions = conditions.for_measure(measure)
        known = self._samples.get(measure)
        if known is None or known[0] != conditions:
            known = self._samples[measure] = conditions, self._score(measure, conditions)
        return known[1]

    def interval(self, measure: Measure, conditions: Conditions) -> Interval:
        sample = self.sample(measure, conditions)
        if sample is None or (measure in TO_TARGET and sample.failures == len(sample.values)):
            return Interval()
        return sample.interval().clipped(0, 1 if measure.endswith("accuracy") else math.inf)

    def _score(self, measure: Measure, conditions: Conditions) -> Sample | None:
        if measure in TO_TARGET:
            return self._to_target(measure, conditions)
        if measure == "seconds_per_epoch":
            runs = self._timed(conditions.hardware).values()
            times = {run.seed: run.seconds_per_epoch for run in runs if run.seconds_per_epoch}
            return Sample(times, failures=sum(run.diverged for run in runs)) if times else None
        problem = self.problem
        if measure.startswith("val_") and not problem.validation_size:
            return None
        chance = 1 / problem.classes if measure.endswith("accuracy") else math.log(problem.classes)
        scores = {s: None if r.diverged else getattr(r, measure) for s, r in self.by_seed.items()}
        return Sample(
            {seed: chance if score is None else score for seed, score in scores.items()},
            resolution=1 / problem.validation_size if measure == "val_accuracy" else 0,
            failures=sum(score is None for score in scores.values()),
        )

    def _to_target(self, measure: Measure, conditions: Conditions) -> Sample | None:
        in_steps = measure == "steps_to_target"
        runs = self.by_seed if in_steps else self._timed(conditions.hardware)
        if not runs or conditions.target is None or not self.problem.validation_size:
            return None
        costs, misses, per_epoch = {}, 0, 0.0
        for seed, run in runs.items():
            per_epoch = self.problem.steps_per_epoch if in_steps else run.seconds_per_epoch or 0
            first = bisect_left(run.records, (conditions.target,))
            if run.diverged or first == len(run.records):
                misses += 1
                costs[seed] = MISS_PENALTY * self.problem.epochs * per_epoch
            else:
                _, epoch, seconds = run.records[first]
                costs[seed] = epoch * per_epoch if in_steps else seconds
        if not in_steps:
            # A seed that missed has missed on any machine, so a lost timing does not excuse it.
            steps = self.sample("steps_to_target", conditions)
            assert steps
            missed = MISS_PENALTY * self.problem.epochs
            for seed in steps.values.keys() - costs.keys():
                if steps.values[seed] == missed * self.problem.steps_per_epoch:
                    misses += 1
                    costs[seed] = missed * per_epoch
        return Sample(costs, resolution=per_epoch, failures=misses)

    def _timed(self, hardware: str | None) -> dict[int, Summary]:
        return _once_per_seed(run for run in self.runs if hardware and run.hardware == hardware)


def _once_per_seed(runs: Iterable[Summary]) -> dict[int, Summary]:
    """The latest run of each seed, except that a repeat never hides a divergence."""
    return {run.seed: run for run in sorted(runs, key=lambda run: run.diverged)}


def pool_by_entry(problem: Problem, runs: Iterable[Summary]) -> dict[str, Pool]:
    by_entry = defaultdict(list)
    for run in runs:
        by_entry[run.entry].append(run)
    return {entry: Pool(problem, pooled) for entry, pooled in by_entry.items()}
