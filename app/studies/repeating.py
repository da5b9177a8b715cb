"""Makes the request that repeats a stored study, although defaults have changed since."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from pydantic import ValidationError

from app.catalog import Catalog
from app.database.backend import Backend
from app.errors import FieldError
from app.plugins.inspected import InspectedPlugins
from app.studies import study_rows
from app.studies.plan import EntryPlan, StudyPlan
from app.studies.planning import Planner, names_in_study
from optbench.schema.study import Contender, StudyRequest
from optbench.schema.typed import literal


def request_to_repeat(backend: Backend, plugins: InspectedPlugins, study_id: int) -> dict[str, Any]:
    """Give the study's request, with each value that it had and would not get today."""
    with backend.database.read() as connection:
        study = study_rows.get(connection, study_id)
    request, plan = StudyRequest(**study.request), StudyPlan(**study.plan)
    catalog = plugins.catalog(names_in_study(request))
    for place, contender in enumerate(request.optimizers):
        if not contender.version:  # which is never run again
            with suppress(FieldError, ValidationError):  # its data or its plug-in may be gone
                _pin(request, contender, [e for e in plan.entries if e.contender == place], catalog)
    return request.stored()


def _pin(
    request: StudyRequest, contender: Contender, stored: list[EntryPlan], catalog: Catalog
) -> None:
    """Add to a contender what its `stored` entries had, where today's would differ."""
    alone = request.model_copy(update={"optimizers": [contender], "baseline": None})

    def plan_today() -> list[EntryPlan]:
        return Planner(alone, catalog, gpu_is_live=True).plan().entries

    stored.sort(key=lambda entry: (entry.problem, entry.variant))
    today = plan_today()
    fixed = _changed(stored, today, _fixed, today[0].spec.hyperparameters, literal)
    if fixed:
        contender.hyperparameters |= fixed
        today = plan_today()  # a fixed list takes the ranges of its items away
    contender.ranges |= _changed(stored, today, lambda entry: entry.ranges, stored[0].ranges, repr)


def _fixed(entry: EntryPlan) -> dict[str, Any]:
    return {name: v for name, v in entry.spec.hyperparameters.items() if name not in entry.ranges}


def _changed(
    stored: list[EntryPlan],
    today: list[EntryPlan],
    settings: Callable[[EntryPlan], dict[str, Any]],
    names: Iterable[str],
    spell: Callable[[Any], str],
) -> dict[str, Any]:
    """Find the settings that all the stored entries shared, and that one of today's lacks."""
    first = settings(stored[0])

    def all_have(entries: list[EntryPlan], name: str) -> bool:
        each = map(settings, entries)
        return all(name in own and spell(own[name]) == spell(first[name]) for own in each)

    return {n: first[n] for n in names if all_have(stored, n) and not all_have(today, n)}
