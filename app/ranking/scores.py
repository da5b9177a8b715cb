"""Turns the jobs that pool into one entry into a score per seed, for each metric."""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable
from statistics import fmean
from typing import NamedTuple

from app.ranking.statistics import Sample
from app.ranking.summary import Problem, Summary
from optbench.schema.measures import METRICS, Interval, MetricName

MISS_PENALTY = 2  # a seed that misses the target is charged this many whole runs
EXPLODED = 2  # a loss of this many times an untrained model's counts as a failure


class Conditions(NamedTuple):
    """Holds the choices on which some metrics depend."""

    target: float | None = None  # a value of the objective
    hardware: str | None = None

    def for_metric(self, name: MetricName) -> "Conditions":
        """Drop the conditions if the metric ignores them, so that its cached scores stay valid."""
        metric = METRICS[name]
        return self if metric.unit == "seconds" or metric.needs_target else Conditions()


class Race(NamedTuple):
    """Holds an entry's mean costs towards a target.

    An entry that `stopped` before another had `reached` the target might have won, had its runs
    been longer.
    """

    reached: float  # the mean over the seeds that reached it; 0 if none did
    stopped: float  # the mean with each miss at its run's cost; infinite if its misses diverged


class Pool:
    """Holds an entry's jobs. It never changes, so it caches the samples that it has worked out."""

    __slots__ = ("_samples", "by_seed", "hardware", "problem", "runs")

    def __init__(self, problem: Problem, runs: Iterable[Summary]) -> None:
        self.problem = problem
        self.runs = sorted(runs, key=lambda run: run.job_id)
        self.by_seed = _once_per_seed(self.runs)
        self.hardware = {run.hardware for run in self.runs if run.hardware}
        self._samples: dict[MetricName, tuple[Conditions, Sample | None]] = {}

    def sample(self, name: MetricName, conditions: Conditions) -> Sample | None:
        conditions = conditions.for_metric(name)
        known = self._samples.get(name)
        if known is None or known[0] != conditions:
            known = self._samples[name] = conditions, self._score(name, conditions)
        return known[1]

    def interval(self, name: MetricName, conditions: Conditions) -> Interval:
        sample = self.sample(name, conditions)
        metric = METRICS[name]
        if sample is None or (metric.needs_target and sample.failures == len(sample.values)):
            return Interval()
        floor = metric.low if min(sample.values.values()) >= metric.low else -math.inf
        return sample.interval().clipped(floor, metric.high or math.inf)

    def _score(self, name: MetricName, conditions: Conditions) -> Sample | None:
        problem, metric = self.problem, self.problem.metric(name)
        lacks_data = metric.needs_validation and not problem.validation_size
        if lacks_data or name not in problem.metrics:
            return None
        if metric.needs_target:
            return self._to_target(name, conditions)
        if name == "seconds_per_epoch":
            runs = self._timed(conditions.hardware).values()
            times = {run.seed: run.seconds_per_epoch for run in runs if run.seconds_per_epoch}
            return Sample(times, failures=sum(run.diverged for run in runs)) if times else None
        scores = {s: None if r.diverged else r.score(name) for s, r in self.by_seed.items()}
        finished = [score for score in scores.values() if score is not None]
        if metric.unit == "score" and not finished and not any(r.diverged for r in self.runs):
            return None  # it was never a number
        penalty, limit = problem.lost_score(metric, finished), EXPLODED * problem.untrained_loss
        exploded = sum(0 < limit < score for score in finished) if metric.unit == "loss" else 0
        return Sample(
            {seed: penalty if score is None else score for seed, score in scores.items()},
            resolution=1 / problem.validation_size if name == "val_accuracy" else 0,
            failures=len(scores) - len(finished) + exploded,
        )

    def when_reached(self, name: MetricName, conditions: Conditions) -> Interval:
        """Return the interval of a cost to the target, over only the seeds that reached it."""
        costs, _, resolution = self._costs(name, conditions)
        return Sample(costs, resolution).interval().clipped(0, math.inf) if costs else Interval()

    def race(self, name: MetricName, conditions: Conditions) -> Race:
        costs, penalties, _ = self._costs(name, conditions)
        sound = [x / MISS_PENALTY for s, x in penalties.items() if not self.by_seed[s].diverged]
        stopped = fmean([*costs.values(), *sound]) if 2 * len(sound) > len(penalties) else math.inf
        return Race(fmean(costs.values() or [0]), stopped)

    def gains(self, name: MetricName, conditions: Conditions) -> Sample | None:
        """Score each seed so that more is better, and an untrained model or a miss has nothing."""
        metric, sample = self.problem.metric(name), self.sample(name, conditions)
        if not sample:
            return None
        if metric.unit not in ("seconds", "steps"):
            untrained = self.problem.untrained_score(metric)
            gains = {s: max(0, metric.sign * (x - untrained)) for s, x in sample.values.items()}
            return Sample(gains, sample.resolution)
        missed = self._costs(name, conditions)[1] if metric.needs_target else ()
        speeds = {s: 0 if s in missed else 1 / cost for s, cost in sample.values.items()}
        return Sample(speeds, sample.resolution / sample.mean**2)

    def _to_target(self, name: MetricName, conditions: Conditions) -> Sample | None:
        costs, penalties, resolution = self._costs(name, conditions)
        scores = costs | penalties
        return Sample(scores, resolution, failures=len(penalties)) if scores else None

    def _costs(
        self, name: MetricName, conditions: Conditions
    ) -> tuple[dict[int, float], dict[int, float], float]:
        """Return the costs of the seeds that reached the target, and the penalties of the others.

        The third value is the mean cost of one epoch, which is the resolution of both.
        """
        in_steps = name == "steps_to_target"
        runs = self.by_seed if in_steps else self._timed(conditions.hardware)
        if not runs or conditions.target is None:
            return {}, {}, 0
        problem, target = self.problem, conditions.target
        sign = METRICS[problem.objective].sign
        costs, penalties, epoch_costs = {}, {}, []
        # Whether a seed reached the target does not depend on the machine. So a seed without usable
        # times still counts, at the mean pace of the others.
        pace = fmean(run.seconds_per_epoch or 0 for run in runs.values())
        for seed, run in (self.by_seed | runs).items():
            per_epoch = (run.seconds_per_epoch or 0) if seed in runs else pace
            if in_steps:
                per_epoch = run.gradients_per_epoch or problem.steps_per_epoch
            epoch_costs.append(per_epoch)
            first = bisect_left(run.records, sign * target, key=lambda record: sign * record[0])
            if run.diverged or first == len(run.records):
                penalties[seed] = MISS_PENALTY * problem.epochs * per_epoch
            elif in_steps and run.gradients_to_records:
                costs[seed] = float(run.gradients_to_records[first])
            else:
                _, epoch, seconds = run.records[first]
                costs[seed] = seconds if seed in runs and not in_steps else epoch * per_epoch
        return costs, penalties, fmean(epoch_costs)

    def _timed(self, hardware: str | None) -> dict[int, Summary]:
        return _once_per_seed(run for run in self.runs if hardware and run.hardware == hardware)


def _once_per_seed(runs: Iterable[Summary]) -> dict[int, Summary]:
    """Pick the latest run of each seed, except that a repeat never hides a divergence."""
    return {run.seed: run for run in sorted(runs, key=lambda run: run.diverged and not run.failed)}


def pool_by_entry(problem: Problem, runs: Iterable[Summary]) -> dict[str, Pool]:
    by_entry = defaultdict(list)
    for run in runs:
        by_entry[run.entry].append(run)
    return {entry: Pool(problem, pooled) for entry, pooled in by_entry.items()}
