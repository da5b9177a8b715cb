"""Lets a plug-in's earlier version compete in a study, with the runs that it once had."""

from collections.abc import Container

import sqlalchemy as sa

from app.database.engine import Row
from app.database.tables import jobs as table
from app.errors import FieldError
from app.jobs import job_rows, reuse
from app.jobs.judging import close
from app.jobs.repeats import Fingerprints
from app.studies import study_rows
from app.studies.plan import EntryPlan, StudyPlan, Version
from app.studies.searches import by_search, present_code
from app.studies.sweeps import overlays_of
from optbench.schema.job import BOOKKEEPING, JobSpec
from optbench.schema.job_results import ACTIVE
from optbench.schema.study import Contender, StudyRequest

KEPT = (
    *("rung", "search", "trial", "searched", "stop_after", "tuning_trials", "search_key"),
    *("own_fault", "started_at"),
)


def bring_in(
    connection: sa.Connection,
    study_id: int,
    request: StudyRequest,
    plan: StudyPlan,
    present: Fingerprints,
) -> None:
    """Copy the runs of each `version` that is asked for, and pin it in `request` and `plan`."""
    for index, entry in enumerate(plan.entries):
        contender = request.optimizers[entry.contender]
        if not contender.version or entry.version:
            continue
        earlier, version, runs = _find(connection, request, plan, entry, present)
        entry.spec.hyperparameters, entry.version = earlier.spec.hyperparameters, version
        entry.ranges, entry.domains, entry.start = earlier.ranges, earlier.domains, earlier.start
        contender.version = version.fingerprint
        for run in runs:
            if run.search in plan.searches(entry) and (
                run.rung is not None or run.seed in plan.seeds
            ):
                _copy(connection, run.id, study_id, index)


def retire_edited(
    request: StudyRequest,
    plan: StudyPlan,
    rows: list[Row],
    present: Fingerprints,
    retuned: Container[int],
) -> list[Contender]:
    """Pin each finished entry whose plug-in has been edited to the version that it ran.

    Returns those contenders as they were before they were pinned.
    """
    retired: dict[int, Contender] = {}
    codes, busy = present_code(plan, rows), {j.entry for j in rows if j.status in ACTIVE}
    for place, contender in enumerate(request.optimizers):
        own = [index for index, entry in enumerate(plan.entries) if entry.contender == place]
        ran = {codes[index].get("optimizer") for index in own}
        now = present.get(("optimizer", plan.entries[own[0]].spec.optimizer))
        ends = [job.finished_at for job in rows if job.entry in own and job.board_key]
        is_changing = place in retuned or busy.intersection(own) or len(ran) > 1
        if contender.version or is_changing or not (now and ends):
            continue
        if (fingerprint := ran.pop()) and fingerprint != now:
            retired[place], contender.version = contender.model_copy(), fingerprint
            for index in own:
                plan.entries[index].version = Version(fingerprint=fingerprint, ran_at=max(ends))
    return list(retired.values())


def _find(
    connection: sa.Connection,
    request: StudyRequest,
    plan: StudyPlan,
    entry: EntryPlan,
    present: Fingerprints,
) -> tuple[EntryPlan, Version, list[Row]]:
    """Find the latest entry of the wanted version that was tuned in the same way, and its runs."""
    spec, contender = entry.spec, request.optimizers[entry.contender]
    last = sa.func.max(table.c.finished_at)
    query = (
        sa.select(table.c.study_id, table.c.entry, last)
        .filter_by(optimizer=spec.optimizer, dataset=spec.dataset.lower(), model=spec.model)
        .where(table.c.search.is_not(None), table.c.board_key.is_not(None))
        .group_by(table.c.study_id, table.c.entry)
        .order_by(last.desc())
    )
    nearest = ""
    for study_id, index, ran_at in connection.execute(query).all():
        study, rows = study_rows.get(connection, study_id), study_rows.jobs_of(connection, study_id)
        theirs = StudyPlan(**study.plan)
        earlier, code = theirs.entries[index], present_code(theirs, rows)[index]
        source = code.get("optimizer", "")
        if contender.version == "previous":
            is_wanted = source not in ("", present.get(("optimizer", spec.optimizer)))
        else:
            is_wanted = source.startswith(str(contender.version))
        if not is_wanted:
            continue
        given = _given(request, entry) | _given(StudyRequest(**study.request), earlier)
        ours, others = (
            _tuning_conditions(plan, entry, given),
            _tuning_conditions(theirs, earlier, given),
        )
        if differing := [name for name in ours | others if ours.get(name) != others.get(name)]:
            nearest = nearest or f". Study {study_id} differs in {', '.join(differing)}"
            continue
        searches = [s for s in by_search(theirs, rows)[index] if not s.outdated(code)]
        runs = [job for search in searches for job in search.jobs if job.summary or job.own_fault]
        return earlier, earlier.version or Version(fingerprint=source, ran_at=ran_at), runs
    message = (
        f"no earlier study has tuned that version of {contender.name} in the same way "
        f"on {spec.model} and {spec.dataset}{nearest}"
    )
    raise FieldError(message, "optimizers", entry.contender, "version")


def _given(request: StudyRequest, entry: EntryPlan) -> set[str]:
    """Name the values that a request fixes for an entry, or gives a range."""
    contender = request.optimizers[entry.contender]
    overlay = (overlays_of(request) or [{}])[entry.problem].get("hyperparameters")
    parts = request.hyperparameters, overlay or {}, contender.hyperparameters
    return {name.lower() for part in (*parts, request.ranges, contender.ranges) for name in part}


def _tuning_conditions(plan: StudyPlan, entry: EntryPlan, given: set[str]) -> dict[str, object]:
    """Describe how an entry is tuned, to find an earlier one that was tuned alike.

    The plug-in's own defaults and ranges are left out, since an edit may change them.
    """
    fixed = entry.spec.hyperparameters.items()
    conditions = entry.spec.model_dump(exclude={*BOOKKEEPING, "hyperparameters"})
    conditions |= {name: value for name, value in fixed if name.lower() in given}
    for path, searched in entry.ranges.items():
        conditions[path] = searched if path.lower() in given else "searched"
    if entry.ranges:
        conditions |= {"trials": plan.rungs(entry), "spread": plan.spread, "tuning": plan.tuning}
        conditions["tune"] = bool(entry.start)
        conditions["objective"] = plan.problems[entry.problem].objective
    return conditions


def _copy(connection: sa.Connection, source_id: int, study_id: int, index: int) -> None:
    source = job_rows.get(connection, source_id)
    place = {name: source._mapping[name] for name in KEPT} | {"study_id": study_id, "entry": index}
    job = job_rows.insert(connection, job_rows.new_row(JobSpec(**source.spec), **place))
    status = reuse.take(connection, job, source_id) or "cancelled"
    close(connection, job_rows.get(connection, job.id), status, source.error)
