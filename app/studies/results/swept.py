"""Sums up a sweep: each entry's best rate along it, and its critical batch size."""

import math
from collections.abc import Mapping, Sequence
from itertools import pairwise
from statistics import fmean

import numpy as np

from app.ranking.entrants import eased
from app.ranking.scores import Conditions
from app.ranking.statistics import Sample, critical_t
from app.ranking.summary import Summary
from app.studies.results.entries import EntryJobs
from app.studies.results.rankings import RankedProblem
from optbench.schema.measures import METRICS, Interval
from optbench.schema.study_results import SweepEntry

# A search finds a rate to within about this factor, so seeds that agree prove nothing finer.
RATE_RESOLUTION = 2
REACHED_BY = 0.75  # the share of a sweep's results that reach its default target
ROUGHNESS = 1.15  # steps are interpolated between epochs, so seeds that agree prove no exact fit
FARTHEST = 100  # a critical batch size is fitted within this factor of those that ran


def common_target(entries: Sequence[EntryJobs]) -> float | None:
    """Choose one target for all of a sweep's batch sizes, which most of its results reach."""
    pools = [entry.pool for entry in entries if entry.pool]
    if not pools:
        return None
    metric = METRICS[pools[0].problem.objective]
    samples = (pool.sample(metric.name, Conditions()) for pool in pools)
    means = [each.mean for each in samples if each]
    learnt = [mean for mean in means if pools[0].problem.shows_learning(metric, mean)] or means
    learnt.sort(reverse=metric.sign > 0)
    return eased(learnt[math.ceil(REACHED_BY * len(learnt)) - 1], metric) if learnt else None


def describe_sweep(
    field: str, problems: Sequence[RankedProblem], names: Sequence[str], alpha: float
) -> list[SweepEntry]:
    found = []
    for name in names:
        parts = [problem.entries[name] for problem in problems]
        rates = [_log_rates(part) for part in parts]
        entry = SweepEntry(name=name, best_rates=[_geometric(own, 0.05) for own in rates])
        if len(parts) > 1:
            shifts = {
                seed: rates[-1][seed] - rates[0][seed] for seed in rates[0].keys() & rates[-1]
            }
            entry.rate_shift = _geometric(shifts, alpha / len(names))
            is_found = not any("lr" in part.edges for part in (parts[0], parts[-1]))
            entry.rate_moved = _has_moved(entry.rate_shift) if is_found else None
        if field == "batch_size":
            entry.critical_batch_size = critical_batch_size(_steps_by_batch(problems, name), alpha)
        found.append(entry)
    return found


def _log_rates(entry: EntryJobs) -> dict[int, float]:
    """Give the logarithm of each search's winning rate, unless that search's seed was lost."""
    won = (job for job in entry.seeds if job.status == "succeeded" and job.searched)
    rates = {job.search: job.searched.get("lr") for job in won}
    return {n: math.log(r) for n, r in rates.items() if isinstance(r, int | float) and r > 0}


def _geometric(logarithms: Mapping[int, float], alpha: float) -> Interval:
    if not logarithms:
        return Interval()
    found = Sample(logarithms, math.log(RATE_RESOLUTION)).interval(alpha)
    return Interval(**{end: math.exp(min(x, 700)) for end, x in found if x is not None})


def _has_moved(shift: Interval) -> bool | None:
    if shift.low is None or shift.high is None:
        return None
    if shift.low > 1 or shift.high < 1:
        return True
    return False if shift.low >= 1 / RATE_RESOLUTION and shift.high <= RATE_RESOLUTION else None


def _steps_by_batch(problems: Sequence[RankedProblem], name: str) -> dict[int, Mapping[int, float]]:
    """Give each seed's steps to the target, at the batch sizes at which they are all known.

    A seed that reached it in its first epoch may have done so at any step of that.
    """
    found: dict[int, Mapping[int, float]] = {}
    for problem in problems:
        target = problem.conditions.target
        if (pool := problem.entries[name].pool) and target is not None:
            sign = METRICS[pool.problem.objective].sign
            epochs = {s: _epochs_to(target, run, sign) for s, run in pool.by_seed.items()}
            if all(epochs.values()):
                size = min(pool.problem.batch_size, pool.problem.train_size)
                found[size] = {s: x * pool.problem.steps_per_epoch for s, x in epochs.items()}
    return found


def _epochs_to(target: float, run: Summary, sign: int) -> float:
    """Interpolate when a run reached a target. It is 0 for a miss, and within the first epoch."""
    for (before, _, _), (score, epoch, _) in pairwise(() if run.diverged else run.records):
        if sign * before < sign * target <= sign * score:
            return epoch - (score - target) / (score - before)
    return 0


def critical_batch_size(steps: Mapping[int, Mapping[int, float]], alpha: float) -> Interval:
    """Fit steps = least × (1 + critical / batch), as McCandlish et al. (2018) do.

    `steps` has each seed's, by batch size. The interval is the jackknife's over the seeds. What
    lies outside the batch sizes that ran is None, so that only a bound is left.
    """
    seeds = sorted(set.intersection(*map(set, steps.values()))) if len(steps) > 2 else []
    if not seeds:
        return Interval()
    sizes = np.array(list(steps))
    least, most = math.log(sizes.min()), math.log(sizes.max())
    logs = np.log([[own[seed] for own in steps.values()] for seed in seeds])
    candidates = np.linspace(least - math.log(FARTHEST), most + math.log(FARTHEST), 2000)
    shapes = np.log1p(np.exp(candidates)[:, None] / sizes)

    def fit(means: Sequence[float]) -> float:
        return float(candidates[(means - shapes).var(1).argmin()])

    mean, margin, count = fit(logs.mean(0)), 0.0, len(seeds)
    if count > 1:
        others = [fit((logs.sum(0) - own) / (count - 1)) for own in logs]
        centre = fmean(others)
        error = math.sqrt((count - 1) * fmean((each - centre) ** 2 for each in others))
        margin = math.hypot(critical_t(count - 1, alpha) * error, math.log(ROUGHNESS))
    if count == 1 and least <= mean <= most:
        return Interval(mean=math.exp(mean))
    return Interval(
        mean=math.exp(mean) if least <= mean <= most else None,
        low=math.exp(min(mean - margin, most)) if mean - margin >= least else None,
        high=math.exp(max(mean + margin, least)) if mean + margin <= most else None,
    )
