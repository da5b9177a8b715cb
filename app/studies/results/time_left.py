"""Estimates how long a study still needs, at the pace that it has kept."""

from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean, median

from app.database.engine import Row
from app.studies.plan import StudyPlan
from optbench.schema.job_results import ACTIVE

RECENT_JOBS = 200


def seconds_left(plan: StudyPlan, jobs: Sequence[Row], now: float) -> float | None:
    """Estimate the seconds left, or None until a job has run. It assumes that none is reused."""

    def epochs(job: Row) -> int:
        entry, rung = plan.entries[int(job.entry)], job.rung
        return entry.spec.epochs if rung is None else plan.rungs(entry)[int(rung)].epochs

    ran = [job for job in jobs if job.status == "succeeded" and not job.reused_from]
    if not ran:
        return None
    paces = defaultdict(list)
    for job in ran:
        paces[job.entry].append((job.finished_at - job.started_at) / epochs(job))
    # An entry's first job also loads and compiles, which the median leaves out.
    pace = {index: median(own) for index, own in paces.items()}
    usual = fmean(pace.values())
    left = {
        index: len(plan.seeds) * entry.spec.epochs
        + len(plan.searches(entry)) * sum(rung.trials * rung.epochs for rung in plan.rungs(entry))
        for index, entry in enumerate(plan.entries)
    }
    under_way = 0.0
    for job in jobs:
        if job.status not in ACTIVE:
            left[job.entry] -= epochs(job)
        elif job.status == "running" and job.started_at:
            under_way += min(now - job.started_at, epochs(job) * pace.get(job.entry, usual))
    active = {job.entry for job in jobs if job.status in ACTIVE}
    work = sum(left[index] * pace.get(index, usual) for index in active) - under_way
    return max(0, work) / _jobs_at_once(sorted(ran, key=lambda job: job.started_at)[-RECENT_JOBS:])


def _jobs_at_once(jobs: Sequence[Row]) -> float:
    """Measure how many jobs ran at once on average, ignoring times when none was running."""
    covered, until = 0.0, 0.0
    for job in jobs:
        covered += max(0, job.finished_at - max(job.started_at, until))
        until = max(until, job.finished_at)
    return sum(job.finished_at - job.started_at for job in jobs) / covered if covered else 1
