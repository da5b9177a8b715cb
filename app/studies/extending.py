"""Adds seeds, trials or optimizers to a study, and queues what it left undone."""

from collections import Counter
from typing import Any, NamedTuple

import sqlalchemy as sa

from app.boards import board_rows
from app.catalog import Catalog
from app.database import tables
from app.database.backend import Backend
from app.database.engine import Row
from app.errors import ConflictError, FieldError
from app.jobs import job_rows
from app.jobs.judging import withdraw
from app.jobs.repeats import Fingerprints, present_fingerprints
from app.jobs.resolving import find_recipe
from app.jobs.routing import Router
from app.jobs.submitting import earlier, identity_of
from app.plugins.inspected import InspectedPlugins
from app.studies import study_rows, versions
from app.studies.domains import catalog_ranges
from app.studies.plan import EntryPlan, StudyPlan
from app.studies.planning import Planner, names_in_study
from app.studies.searches import by_search
from app.studies.starting import start_study
from optbench.schema.fields import unknown
from optbench.schema.ranges import Range
from optbench.schema.study import Extension, StudyRequest


class Extended(NamedTuple):
    before: Row
    request: StudyRequest
    plan: StudyPlan
    present: Fingerprints
    retuned: set[int]  # places among the request's optimizers
    jobs: list[Row]  # as they were when it was planned

    def voided(self, rows: list[Row]) -> tuple[list[Row], list[Row]]:
        """Find the jobs that were sized for other data, and those that more tuning replaces."""
        old, resized, replaced = StudyPlan(**self.before.plan), [], []
        for job in rows:
            was, now = old.entries[job.entry], self.plan.entries[job.entry]
            rungs, grown = old.rungs(was), self.plan.rungs(now)
            if now.contender in self.retuned or (
                rungs != grown and (job.rung != 0 or rungs[0].epochs != grown[0].epochs)
            ):
                replaced.append(job)
            elif was.spec != now.spec:
                resized.append(job)
        return resized, replaced


def plan_extension(
    backend: Backend, plugins: InspectedPlugins, study_id: int, extension: Extension
) -> Extended:
    with backend.database.read() as connection:
        before, rows = (
            study_rows.get(connection, study_id),
            study_rows.jobs_of(connection, study_id),
        )
    request, earlier = StudyRequest(**before.request), StudyPlan(**before.plan)
    known = len(request.optimizers)
    added = [("optimizer", contender.name) for contender in extension.optimizers]
    catalog = plugins.catalog([*names_in_study(request), *added])
    with backend.database.read() as connection:
        present = present_fingerprints(connection, catalog.current_fingerprints)
    retuned = _restate(request, earlier, extension, catalog)
    # An edited plug-in's old code cannot run on new seeds, so the new code joins as another entry.
    # With more trials, the new code takes the old entry's place instead.
    is_kept = (extension.trials or request.trials) == request.trials
    edited = versions.retire_edited(request, earlier, rows, present, retuned) if is_kept else []
    _grow(request, earlier, extension)
    asked = [(each.name.lower(), each.label) for each in extension.optimizers]
    request.optimizers += extension.optimizers
    request.optimizers += [c for c in edited if (c.name.lower(), c.label) not in asked]
    on_gpu = earlier.entries[0].spec.device == "cuda"
    try:
        plan = Planner(request, catalog, gpu_is_live=on_gpu).plan(earlier, retuned)
    except FieldError as error:
        raise _in_extension(error, known, extension) from None
    # Each new look at results that could be tested is another chance of a false winner.
    seeds = Counter(job.entry for job in rows if job.rung is None and job.summary)
    was_tested = sum(count > 1 for count in seeds.values()) > 1
    has_grown = retuned or not is_kept or len(plan.seeds) > len(earlier.seeds)
    plan.looks = earlier.looks + bool(was_tested and has_grown)
    return Extended(before, request, plan, present, retuned, rows)


def _grow(request: StudyRequest, plan: StudyPlan, extension: Extension) -> None:
    """Raise the request's totals. Its searches keep their first round, and gain later ones."""
    had_trials = request.trials
    for name in ("seeds", "trials"):
        total = getattr(extension, name) or getattr(request, name)
        if total < getattr(request, name):
            raise FieldError(
                f"is the new total, so it must be at least {getattr(request, name)}", name
            )
        setattr(request, name, total)
    if request.trials > had_trials:
        request.spread = plan.spread or None
        if any(entry.version for entry in plan.entries):
            message = "an earlier version cannot have more, so start a new study without it"
            raise FieldError(message, "trials")


def _restate(
    request: StudyRequest, plan: StudyPlan, extension: Extension, catalog: Catalog
) -> set[int]:
    """Open the ranges of the entries to retune, and search the rate where it was fixed."""
    if extension.ranges and not extension.retune:
        raise FieldError("name the entries that should search these in `retune`", "ranges")
    entries = dict(zip(plan.entry_names(), plan.entries, strict=True))
    uses = Counter(contender.name.lower() for contender in request.optimizers)
    for name in extension.retune:
        if name not in entries:
            raise FieldError(unknown("entry", name, entries), "retune")
        if entries[name].version:
            raise FieldError(f"{name} is an earlier version, which cannot run again", "retune")
        if not (extension.trials or request.trials):
            raise FieldError("must be at least 1 to retune", "trials")
        contender = request.optimizers[entries[name].contender]
        ranges = _opened(entries[name], catalog) | extension.ranges
        if entries[name].start:  # planning adds its other ranges again, to fit each problem
            kept = {"lr", *map(str.lower, request.ranges | contender.ranges | extension.ranges)}
            ranges = {path: each for path, each in ranges.items() if path.lower() in kept}
        elif not ranges:
            raise FieldError(
                f"{name} has no range of its own, so give it one in `ranges`", "retune"
            )
        searched = {path.lower() for path in ranges}
        fixed = contender.hyperparameters.items()
        contender.hyperparameters = {k: v for k, v in fixed if k.lower() not in searched}
        contender.ranges = ranges
        if uses[contender.name.lower()] > 1:  # it may now equal another entry
            contender.label = contender.label or f"{name[:90]} (retuned)"
    return {entries[name].contender for name in extension.retune}


def _opened(entry: EntryPlan, catalog: Catalog) -> dict[str, Range]:
    """Give an entry's ranges, all open, with the catalog's for a rate that was not."""
    usual = catalog_ranges(find_recipe(entry.spec.optimizer, catalog))
    ranges = {p: r.model_copy(update={"open": not r.choices}) for p, r in entry.ranges.items()}
    if "lr" in usual and not ("lr" in ranges and ranges["lr"].open):
        ranges["lr"] = usual["lr"]
    return ranges or usual


def extend_study(
    backend: Backend,
    plugins: InspectedPlugins,
    study_id: int,
    extension: Extension,
    key: str | None,
) -> None:
    """Extend a study once. The last new job stores `key`; with no new job, a repeat is harmless."""
    identity = identity_of(key and f"extension of study {study_id}: {key}", extension)

    def is_repeat() -> bool:
        with backend.database.read() as connection:
            return bool(earlier(connection, tables.jobs, identity))

    if key and is_repeat():
        return
    try:
        _extend(backend, plugins, study_id, extension, identity)
    except (ConflictError, FieldError, sa.exc.IntegrityError):  # a repeat may have come first
        if not (key and is_repeat()):
            raise


def _extend(
    backend: Backend,
    plugins: InspectedPlugins,
    study_id: int,
    extension: Extension,
    identity: dict[str, Any],
) -> None:
    extended = plan_extension(backend, plugins, study_id, extension)
    before, request, plan, present, *_ = extended
    with backend.database.write() as connection:
        study_rows.lock(connection, study_id)
        if study_rows.get(connection, study_id).request != before.request:
            raise ConflictError(
                f"study {study_id} was extended meanwhile; look at it and try again"
            )
        resized, replaced = extended.voided(study_rows.jobs_of(connection, study_id))
        withdraw(connection, resized + replaced)
        board_rows.take_off(connection, replaced)
        plan.restarted = bool(resized)
        searches = by_search(plan, study_rows.jobs_of(connection, study_id))
        live = (search for own in searches for search in own if not search.entry.version)
        study_rows.set_aside(connection, [job.id for search in live for job in search.given_up()])
        newest = sa.select(sa.func.max(tables.jobs.c.id)).filter_by(study_id=study_id)
        last_before, router = connection.scalar(newest), Router(backend, connection)
        try:
            start_study(backend, router, study_id, request, plan, present)
        except FieldError as error:
            raise _in_extension(error, len(before.request["optimizers"]), extension) from None
        if (last := connection.scalar(newest)) != last_before:
            job_rows.update(connection, last, **identity)


def _in_extension(error: FieldError, known: int, extension: Extension) -> FieldError:
    """Move an error in the whole request to the field of the extension that caused it."""
    match error.path:
        case ("optimizers", int(index), *rest) if 0 <= index - known < len(extension.optimizers):
            return FieldError(str(error), "optimizers", index - known, *rest)
    given = (
        name for name in ("ranges", "retune", "optimizers", "trials") if getattr(extension, name)
    )
    return FieldError(str(error), next(given, "seeds"))
