"""Chooses the ranges that an entry searches, and finds how far a search may leave them.

The optimizer is asked in advance which values it accepts, so that no later round is refused.
"""

import re
from collections.abc import Callable
from functools import partial
from typing import Any

from pydantic import ValidationError

from app.errors import FieldError
from app.jobs.resolving import resolve_keywords
from app.studies.plan import MULTIPLIER, Domain, EntryPlan
from app.studies.rounds import sample
from app.studies.thorough import thorough_ranges, without
from optbench.schema.fields import described, unknown
from optbench.schema.job import SEARCHABLE, JobSpec, TrainingRequest, flat
from optbench.schema.ranges import LARGEST, Range
from optbench.schema.study import SEARCHED_UNLESS_GIVEN, Contender, StudyRequest
from optim.registry import Recipe

# How far beyond an open range a search may ever go.
FARTHEST_DECADES, FARTHEST_WIDTHS = 12, 20
# These are the decay rates of averages. They must stay below 1, which few constructors check.
AVERAGING = re.compile(r"beta|momentum|rho|alpha|dampening", re.IGNORECASE)
NEARLY_ONE = 0.99999
CHECKED_TRIALS = 8
HALVINGS = 20
FACTORS = {"lr_multipliers"}


def catalog_ranges(recipe: Recipe) -> dict[str, Range]:
    """Give the ranges that are searched by default. They are open, so a search may leave them."""
    usual = recipe.ranges
    return {name: Range(low=low, high=high, open=True) for name, (low, high) in usual.items()}


def choose_ranges(
    request: StudyRequest,
    overlay: dict[str, Any],
    contender: Contender,
    spec: JobSpec,
    recipe: Recipe,
    *,
    is_text: bool,
) -> dict[str, Range]:
    """Give the default ranges, overridden by the study, the problem and then the contender."""
    ranges = catalog_ranges(recipe)
    if request.tune == "thorough":
        given_fields = SEARCHED_UNLESS_GIVEN & request.model_fields_set
        added = thorough_ranges(spec, recipe, is_text=is_text)
        added = without(added, {*given_fields, *flat(request.model_dump(include=FACTORS))})
        asked = {path.lower() for path in (*ranges, *request.ranges, *contender.ranges)}
        whole = {path for path in asked if isinstance(spec.hyperparameters.get(path), list)}
        ranges |= without(added, {*whole, *ranges})
    names = (
        *(n for n in SEARCHABLE if n not in FACTORS),
        *spec.hyperparameters,
        *recipe.optional_keywords,
    )
    paths = {name.lower(): name for name in names}
    for name, value in spec.hyperparameters.items():
        if isinstance(value, list):
            paths |= {f"{name.lower()}.{i}": f"{name}.{i}" for i in range(len(value))}
    own_fields = contender.model_dump(include=set(SEARCHABLE), exclude_none=True)
    overlay_fields = {name: overlay[name] for name in overlay.keys() & SEARCHABLE}
    paths |= {p.lower(): p for p in request.ranges | contender.ranges if p.startswith(MULTIPLIER)}
    for keywords, searched in (
        ([*request.hyperparameters], request.ranges),
        ([*overlay.get("hyperparameters", ()), *flat(overlay_fields)], {}),
        ([*contender.hyperparameters, *flat(own_fields)], contender.ranges),
    ):
        fixed = {name.lower() for name in keywords}
        ranges = without(ranges, fixed)
        for path, given in searched.items():
            if path.lower() not in paths:
                message = unknown("hyperparameter", path, paths.values())
                raise FieldError(message, "ranges", path)
            if path.lower() in fixed:
                raise FieldError("is also given a fixed value", "ranges", path)
            if not request.trials:
                raise FieldError("must be at least 1 to search ranges", "trials")
            ranges[paths[path.lower()]] = given
    for path in ranges:
        if "." in path and path.partition(".")[0] in ranges:
            raise FieldError("search either the whole list or its items", "ranges", path)
    return ranges if request.trials else {}


def find_domains(entry: EntryPlan, recipe: Recipe) -> dict[str, Domain]:
    """Check an entry's ranges, and find how far each may be left."""
    trials = sample(entry.ranges, CHECKED_TRIALS, 0)
    for values in trials:
        _resolve(entry, recipe, values)

    def spell(path: str, value: Any) -> Any:
        return _resolve(entry, recipe, trials[0] | {path: value})[path]

    return {path: _domain(path, each, partial(spell, path)) for path, each in entry.ranges.items()}


def _domain(path: str, searched: Range, spell: Callable[[Any], Any]) -> Domain:
    ends = [spell(value) for value in searched.extremes()]
    if searched.choices:
        return Domain(choices=ends)
    assert searched.low is not None and searched.high is not None
    is_share = searched.scale == "log1m" or (AVERAGING.search(path) and searched.high <= 1)
    ceiling = max(searched.high, NEARLY_ONE) if is_share else LARGEST
    floor = (
        -LARGEST
        if searched.low < 0
        else min(searched.low, 1 / LARGEST if searched.scale == "log" else 0)
    )

    def accepts(value: float) -> bool:
        try:
            spell(value)
        except FieldError:
            return False
        return True

    def limit(end: int, side: int, unlimited: float) -> float:
        def at(distance: float) -> float:
            return min(max(searched.at(end + side * distance), floor), ceiling)

        if not searched.open:  # only find out whether the optimizer's limit is at this end
            return unlimited if accepts(at(1 / (searched.count or 100))) else at(0)
        good, bad = 0.0, FARTHEST_DECADES / d if (d := searched.decades) else FARTHEST_WIDTHS
        if accepts(at(bad)):
            return at(bad)
        for _ in range(HALVINGS):
            middle = (good + bad) / 2
            good, bad = (middle, bad) if accepts(at(middle)) else (good, middle)
        return at(good)

    least, most = limit(0, -1, floor), limit(1, 1, ceiling)
    return Domain(least=least, most=most, is_float=isinstance(ends[0], float))


def _resolve(entry: EntryPlan, recipe: Recipe, values: dict[str, Any]) -> dict[str, Any]:
    """Check one trial's values, and return them as a job's spec would spell them."""
    spec = entry.spec_with(values)
    names = {path.partition(".")[0] for path in values} & {*SEARCHABLE}
    checked = _check_fields(spec, names - spec.hyperparameters.keys())
    values = values | {p: v for p, v in (checked | flat(checked)).items() if p in values}
    try:
        canonical = resolve_keywords(recipe, spec.hyperparameters, spec.implementation)
    except FieldError as error:
        raise FieldError(str(error), "ranges", *error.path[1:]) from None
    return values | {name: canonical[name] for name in values.keys() & canonical}


def _check_fields(spec: JobSpec, names: set[str]) -> dict[str, Any]:
    """Check the job's own searched fields as its request would, and give them as it spells them."""
    given = {name: getattr(spec, name) for name in names}
    try:
        request = TrainingRequest.model_validate(given | {"dataset": spec.dataset})
    except ValidationError as error:
        name, message = error.errors()[0]["loc"][0], error.errors()[0]["msg"]
        if choices := described(TrainingRequest)[str(name)].choices:
            message = unknown(str(name), str(given[str(name)]), choices)
        raise FieldError(message, "ranges", name) from None
    if request.warmup_epochs > spec.epochs:
        raise FieldError(f"must be from 0 to epochs, {spec.epochs}", "ranges", "warmup_epochs")
    return request.model_dump(include=names)
