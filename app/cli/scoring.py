"""Checks `--rank-by` and `--target` for a study that is not queued yet."""

import math
from typing import get_args

from app.cli.exits import UsageError
from app.notation import Percentage
from app.presentation.wording import Json
from app.spec.metrics import METRICS, Objective, StudyObjective, why_unavailable


def aim(request: Json, rank_by: str | None) -> Json:
    """The field to add, since a ranking is fair only if tuning aimed at what ranks."""
    can_aim = (rank_by or "").lower() in get_args(StudyObjective)
    return {"objective": rank_by} if can_aim and "objective" not in request else {}


def check_scoring(request: Json, catalog: Json, rank_by: str | None, target: float | None) -> None:
    """The service sees these only when the study is read, by which time its jobs are queued."""
    known = {name: name for name in catalog["rank_by"]}
    if rank_by is not None and rank_by.lower() not in known:
        raise UsageError(f"--rank-by: unknown metric {rank_by!r}; choose from {', '.join(known)}")
    if target is not None and not 0 < target < math.inf:
        raise UsageError("--target: must be a number greater than 0")
    if request.get("problems") or not (objective := _objective(request, catalog)):
        return  # a suite's problems differ in that, and the service refuses an unknown one
    if rank_by and (lacking := why_unavailable(known[rank_by.lower()], objective)):
        raise UsageError(f"--rank-by: {lacking}")
    metric = METRICS[objective]
    if isinstance(target, Percentage) and not metric.high:
        raise UsageError("--target: a percentage is an accuracy, and here the objective is a loss")
    if target and metric.high and target > metric.high:
        raise UsageError(f"--target: a {metric.label} is at most {metric.high:g}, as in 0.97")


def _objective(request: Json, catalog: Json) -> Objective | None:
    def find(kind: str, name: object) -> Json:
        return next((e for e in catalog[kind] if e["name"].lower() == str(name).lower()), {})

    dataset = find("datasets", request.get("dataset"))
    model = find("models", request.get("model") or dataset.get("default_model", ""))
    task = find("tasks", model.get("task", ""))
    return task["objective"] if task and task["data"] == dataset.get("kind") else None
