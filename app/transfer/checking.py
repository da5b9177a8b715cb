"""Checks that a file's records make sense together, as the pages that show them take for granted.

Each function raises a `ValueError` that says what is wrong.
"""

from collections.abc import Sequence
from typing import Any

from app.studies.plan import EntryPlan, StudyPlan
from app.studies.sweeps import overlays_of
from optbench.schema.inside import NORMS, Trace
from optbench.schema.job import MAX_SEED, JobSpec
from optbench.schema.job_results import Environment
from optbench.schema.measures import EPOCH_METRICS, Epoch
from optbench.schema.study import MAX_STUDY_ENTRIES, MAX_STUDY_JOBS, StudyRequest

LARGEST = 1e100  # the squares of larger measures would overflow in their intervals
SHORTEST, LONGEST = 1e-9, 1e9  # seconds in an epoch
SAME_PROBLEM = ("dataset", "model", "epochs")  # which neither a search nor a change of data moves


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise ValueError(otherwise)


def check_numbers(value: Any, largest: float = LARGEST) -> None:
    """Refuse JSON with a number that would overflow."""
    for each in value.values() if type(value) is dict else value:
        kind = type(each)
        if kind is dict or kind is list:
            check_numbers(each, largest)
        elif (kind is float and abs(each) > largest) or (kind is int and abs(each) >> 64):
            raise ValueError("a number is too large")


def is_divisible(plan: StudyPlan) -> bool:
    """Tell whether no search serves several seeds."""
    return plan.tuning == "each-seed" or not any(entry.ranges for entry in plan.entries)


def check_plan(request: StudyRequest, plan: StudyPlan) -> None:
    problems = len(overlays_of(request)) or 1
    variants = len(set(request.precisions or [request.precision]))
    require(len(plan.entries) <= MAX_STUDY_ENTRIES, "the plan has too many entries")
    places = sorted((entry.problem, entry.contender, entry.variant) for entry in plan.entries)
    sizes = problems, len(request.optimizers), variants
    is_alike = (
        len(places) == sizes[0] * sizes[1] * sizes[2] == len(set(places))
        and all(0 <= n < size for place in places for n, size in zip(place, sizes, strict=True))
        and len(plan.problems) == problems
        and plan.seeds == [(request.seed + n + 1) % (MAX_SEED + 1) for n in range(request.seeds)]
        and plan.tuning == request.tuning
    )
    require(is_alike, "the plan is not that of the request")
    require(1 <= plan.looks <= MAX_STUDY_JOBS and plan.repeats >= 0, "the plan's counts are wrong")
    require(0 <= plan.spread <= MAX_STUDY_JOBS, "the plan's first round is too large")
    require(plan.baseline is None or plan.baseline_name(), "the baseline is not an entry")
    for entry in plan.entries:
        _check_searches(plan, entry)
    whole = plan.model_copy(update={"shards": None})
    require(sum(map(whole.count_jobs, plan.entries)) <= MAX_STUDY_JOBS, "it plans too many jobs")
    if shards := plan.shards:
        numbers = [*shards.missing, *([] if shards.own is None else [shards.own])]
        is_possible = 1 <= shards.count <= len(plan.seeds) and len(set(numbers)) == len(numbers)
        require(is_possible and all(1 <= n <= shards.count for n in numbers), "no such shard")
        require(shards.count == 1 or is_divisible(plan), "one search cannot be divided")


def _check_searches(plan: StudyPlan, entry: EntryPlan) -> None:
    rungs = plan.problems[entry.problem].rungs
    is_possible = all(1 <= r.trials <= MAX_STUDY_JOBS and 1 <= r.epochs < 1 << 31 for r in rungs)
    require(is_possible and len(rungs) < 20, "a search's stages are wrong")
    require(not entry.ranges or (rungs and plan.spread), "a search has no trials")
    known = {*entry.domains, *(path for path, _ in entry.start)} <= entry.ranges.keys()
    require(known, "a search limits a value that it does not search")
    for path, domain in entry.domains.items():
        choices = entry.ranges[path].choices
        is_alike = domain.choices is None or len(domain.choices) == len(choices or ())
        require(is_alike and domain.least <= domain.most, f"the limits of {path} are wrong")
    JobSpec(**dict(entry.spec_with({path: each.at(0) for path, each in entry.ranges.items()})))


def check_job(plan: StudyPlan, job: Any) -> None:
    """Check a job's place in the plan. One that was set aside may be of an earlier plan."""
    require(job.entry is not None and job.entry < len(plan.entries), "the job has no entry")
    require(job.finished_at is not None, "the job has no end")
    entry = plan.entries[job.entry]
    if job.environment:
        _check_environment(job.environment)
        own = plan.problems[entry.problem].own_objective
        require(job.search is None or job.environment.objective == own, "its objective is wrong")
    if job.is_on_board:
        is_whole = job.rung is job.stop_after is None and not job.is_check
        require(is_whole, "only a whole run on a fresh seed can be on a board")
        if job.search_key:
            entry.spec_with(job.searched)
    if job.search is None:
        return
    same = (getattr(job.spec, name) == getattr(entry.spec, name) for name in SAME_PROBLEM)
    require(all(same) and job.spec.optimizer == entry.spec.optimizer, "it is not of its entry")
    require(job.search in plan.searches(entry) and not job.is_check, "it is of no search")
    rungs = plan.rungs(entry)
    require(job.rung is None or job.rung < len(rungs), "it is of no stage of its search")
    require(rungs or job.searched is job.trial is job.search_key is None, "it had no search")
    if rungs:
        require(job.trial is not None and job.trial < rungs[0].trials, "it is of no trial")
        require((job.searched or {}).keys() == entry.ranges.keys(), "it searched other values")
        for path, value in job.searched.items():
            if not (searched := entry.ranges[path]).choices:
                require(type(value) in (int, float), f"its {path} is not a number")
                searched.position(value)


def _check_environment(environment: Environment) -> None:
    has_classes = environment.objective == "val_accuracy" and not environment.own_metrics
    classes = environment.classes + (not has_classes)
    counts = classes, environment.steps_per_epoch, environment.hardware.threads
    require(min(counts) >= 1, "a count in its environment is too low")
    has_keys = "data" in environment.fingerprints and "torch" in environment.versions
    require(has_keys, "its environment lacks the data's fingerprint or torch's version")


def check_epoch(epoch: Epoch, number: int) -> None:
    require(epoch.epoch == number, f"epoch {number} is missing")
    require(epoch.seconds is None or SHORTEST <= epoch.seconds <= LONGEST, "its time is impossible")
    for name, metric in EPOCH_METRICS.items():
        if (value := getattr(epoch, name)) is not None and metric.unit != "number":
            is_within = 0 <= value <= 1 if metric.unit == "fraction" else abs(value) <= LARGEST
            require(is_within, f"its {metric.label} is impossible")


def check_trace(part: dict[str, Any], tensors: list[str] | None) -> list[str] | None:
    """Check one epoch's part of a trace against the `tensors` so far, and return them."""
    trace = Trace.model_validate({"every": 1} | part, strict=True, extra="forbid")
    series = [getattr(each, name) for each in (trace, *trace.tensors.values()) for name in NORMS]
    lengths = {len(trace.steps), *map(len, [trace.loss, trace.lr, *series])}
    is_whole = len(lengths) == 1 and (trace.steps or not trace.tensors)
    require(is_whole and trace.every >= 1, "its trace lacks values")
    if not trace.steps:
        return tensors
    require(tensors in (None, sorted(trace.tensors)), "its trace is of other tensors than before")
    return sorted(trace.tensors)


def check_run(job: Any, epochs: Sequence[Epoch], has_weights: bool) -> None:
    """Check that a job has all that its status promises."""
    planned = job.stop_after or job.spec.epochs
    require(len(epochs) <= planned <= job.spec.epochs, "the job has too many epochs")
    require(not epochs or job.environment, "the job has epochs, but no environment")
    require(not job.own_fault or job.status == "failed", "only a failure can be its own fault")
    if job.status in ("succeeded", "diverged"):
        require(epochs and job.diagnosis and job.started_at, "the job has no results")
    require(job.status != "succeeded" or len(epochs) == planned, "the job lacks epochs")
    is_kept = job.status == "succeeded" and job.spec.keep_weights
    require(has_weights == is_kept, "the job's weights are missing, or were not asked for")
