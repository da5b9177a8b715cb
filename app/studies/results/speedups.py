"""Gives each entry its speed-up over the baseline, from several horizons or from one."""

from bisect import bisect_right
from collections.abc import Sequence

import numpy as np

from app.ranking.scores import Conditions, Pool
from app.ranking.speedup import Progression, in_seconds, speedup
from app.ranking.statistics import Sample
from app.studies.results.rankings import Problems, RankedProblem
from optbench.schema.measures import METRICS, Interval
from optbench.schema.study_results import StudyEntry, StudyTable

MAX_POINTS = 100
SAME = Interval(mean=1, low=1, high=1)


def add_speedups(
    top: StudyTable, problems: Problems, baseline: str, alpha: float, *, by_horizon: bool
) -> None:
    """Fill in a study's speed-ups. A suite has overall ones only if it is a sweep of horizons."""
    for table in (top, *(table for table, _ in problems)):
        table.baseline = baseline
    if by_horizon:
        _from_horizons(top, problems, baseline, alpha)
        return
    for table, problem in problems:
        _from_curves(table, problem, baseline, alpha)


def _from_curves(table: StudyTable, problem: RankedProblem, baseline: str, alpha: float) -> None:
    """Fill in the speed-ups on one problem, from the best result up to each epoch."""
    table.speedup_from = "curves"
    if not ((theirs := problem.entries[baseline].pool) and _has_learnt(theirs, None)):
        return
    curve = _curve(theirs)
    for entry in table.entries:
        if ours := problem.entries[entry.name].pool:
            resolution = _resolution(ours, ours.problem.objective)
            steps = SAME if ours is theirs else speedup(curve, _curve(ours), alpha, resolution)
            _fill(entry, steps, theirs, ours, table.hardware, alpha)


def _from_horizons(top: StudyTable, problems: Problems, baseline: str, alpha: float) -> None:
    """Fill in the speed-ups at each horizon, and overall, from the final results across them."""
    measure = top.objective

    def pools(name: str) -> list[Pool]:
        found = (problem.entries[name].pool for _, problem in problems)
        return sorted((p for p in found if p and p.sample(measure, Conditions())), key=_steps)

    theirs = pools(baseline)
    rankings = [*problems, (top, None)]
    for table, _ in rankings:
        table.speedup_from = "horizons"
    if not any(_has_learnt(pool, measure) for pool in theirs):
        return
    finals, resolution = _finals(theirs, measure), _resolution(theirs[0], measure)
    for table, problem in rankings:
        for entry in table.entries:
            ours = pools(entry.name)
            if ours := [p for p in ours if not problem or p is problem.entries[entry.name].pool]:
                steps = speedup(finals, _finals(ours, measure), alpha, resolution)
                beside = (problem and problem.entries[baseline].pool) or theirs[-1]
                steps = SAME if entry.name == baseline else steps
                _fill(entry, steps, beside, ours[-1], table.hardware, alpha)


def _fill(
    entry: StudyEntry, steps: Interval, theirs: Pool, ours: Pool, hardware: str | None, alpha: float
) -> None:
    def pace(pool: Pool) -> Sample | None:
        times = pool.sample("seconds_per_epoch", Conditions(hardware=hardware))
        return times and Sample({s: t / _per_epoch(pool) for s, t in times.values.items()})

    entry.speedup = steps
    if (their_pace := pace(theirs)) and (our_pace := pace(ours)):
        seconds = in_seconds(steps, their_pace, our_pace, alpha)
        entry.speedup_seconds = SAME if ours is theirs else seconds


def _has_learnt(pool: Pool, measure: str | None) -> bool:
    """Tell whether a baseline beat guessing. If it did not, it has no result to match."""
    metric = pool.problem.metric(measure or pool.problem.objective)
    sample = pool.sample(metric.name, Conditions())
    return bool(sample and pool.problem.shows_learning(metric, sample.mean))


def _resolution(pool: Pool, measure: str) -> float:
    sample = pool.sample(measure, Conditions())
    return sample.resolution if sample else 0


def _per_epoch(pool: Pool) -> float:
    """Count an epoch's steps as the leaderboard does, in which a second gradient is one more."""
    counts = (run.gradients_per_epoch or 0 for run in pool.by_seed.values() if not run.diverged)
    return max(counts, default=0) or pool.problem.steps_per_epoch


def _steps(pool: Pool) -> float:
    return pool.problem.epochs * _per_epoch(pool)


def _finals(pools: Sequence[Pool], measure: str) -> Progression:
    """Gather the final results of rising horizons, on the seeds that all of them have."""
    by_steps = {_steps(p): s.values for p in pools if (s := p.sample(measure, Conditions()))}
    seeds = set.intersection(*map(set, by_steps.values()))
    sign = pools[0].problem.metric(measure).sign
    costs = {seed: [-sign * scores[seed] for scores in by_steps.values()] for seed in seeds}
    return Progression(list(by_steps), costs)


def _curve(pool: Pool) -> Progression:
    """Give each seed's best result up to each epoch. One that diverged counts as untrained."""
    problem, metric = pool.problem, METRICS[pool.problem.objective]
    epochs = np.unique(np.geomspace(1, problem.epochs, MAX_POINTS).round())
    untrained, costs = problem.untrained_score(metric), {}
    for seed, run in pool.by_seed.items():
        records = () if run.diverged else run.records
        scores = [untrained, *(score for score, _, _ in records)]
        reached = [epoch for _, epoch, _ in records]
        costs[seed] = [-metric.sign * scores[bisect_right(reached, epoch)] for epoch in epochs]
    return Progression((epochs * _per_epoch(pool)).tolist(), costs)
