"""Turns a sweep into a suite's problems, and finds the entry that a study names as its baseline."""

from typing import Any

from pydantic import ValidationError

from app.errors import FieldError
from app.studies.plan import StudyPlan
from optbench.schema.fields import unknown
from optbench.schema.job import BOOKKEEPING, MAPPINGS
from optbench.schema.study import OF_A_PROBLEM, StudyRequest, SuiteProblem
from optbench.schema.typed import assignments

BY_ITEM = (*MAPPINGS, "hyperparameters")
SWEPT = [name for name in OF_A_PROBLEM if name not in (*BOOKKEEPING, *BY_ITEM)]


def overlays_of(request: StudyRequest) -> list[dict[str, Any]]:
    """Give the fields that each of a suite's problems sets. Any other study has none."""
    if not request.sweep:
        return [problem.model_dump(exclude_none=True) for problem in request.problems or ()]
    if request.problems:
        raise FieldError("makes the study's problems, so leave out `problems`", "sweep")
    [(path, values)] = request.sweep.items()
    name, _, item = path.partition(".")
    if not (name in BY_ITEM if item else path in SWEPT):
        choices = [*SWEPT, *(f"{name}.NAME" for name in BY_ITEM)]
        raise FieldError(unknown("field to sweep", path, choices), "sweep")
    overlays = []
    for place, value in enumerate(values):
        label = assignments({path.removeprefix("model_options."): value})
        if value in values[:place]:
            raise FieldError(f"{label[:100]} is listed twice", "sweep")
        try:
            problem = SuiteProblem.model_validate({name: {item: value} if item else value})
        except ValidationError as error:
            raise FieldError(f"{label[:100]}: {error.errors()[0]['msg']}", "sweep") from None
        overlays.append(problem.model_dump(include={name}) | {"label": label[:100]})
    return overlays


def find_baseline(request: StudyRequest, plan: StudyPlan) -> tuple[int, int] | None:
    """Give the baseline's places among the optimizers and the precisions.

    Of several entries of one optimizer, its name means the one with no settings of its own.
    """
    if request.baseline is None:
        return None
    entries = dict(zip(plan.entry_names(), plan.entries, strict=True))
    wanted = request.baseline.lower()
    of_optimizer = [name for name, entry in entries.items() if entry.spec.optimizer == wanted]
    own = {name: request.optimizers[entries[name].contender] for name in of_optimizer}
    for found in (
        [name for name in entries if name == request.baseline],
        [name for name, e in entries.items() if wanted in (name.lower(), (e.label or "").lower())],
        of_optimizer,
        [name for name in own if own[name].model_dump(exclude_defaults=True).keys() == {"name"}],
    ):
        if len(found) == 1:
            return entries[found[0]].contender, entries[found[0]].variant
    if of_optimizer:
        message = f"several entries are {wanted}; name one of {', '.join(of_optimizer)}"
        raise FieldError(message, "baseline")
    raise FieldError(unknown("entry", request.baseline, entries), "baseline")
