"""Before a study reuses or extends stored runs of a user's code, it trains one of them again."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from app.analysis.summary import SUMMARY
from app.lifecycle.judging import withdraw
from app.lifecycle.repeats import RAN, Fingerprints, has_repeated, users_code
from app.spec import JobSpec
from app.spec.identity import NOT_WORK, work_key
from app.spec.plan import StudyPlan
from app.store import jobs, studies
from app.store.database import Row
from app.store.tables import jobs as table


def first_checks(
    connection: sa.Connection,
    study_id: int,
    plan: StudyPlan,
    wanted: Sequence[dict[str, Any]],
    present: Fingerprints,
    *,
    reuse: bool,
) -> list[dict[str, Any]]:
    """Make a job for each entry that has such runs, or whose `wanted` jobs could take some."""
    ours = studies.jobs_of(connection, study_id)
    pending = {j.entry for j in studies.checks_of(connection, study_id) if j.status in jobs.ACTIVE}
    made = []
    for index, entry in enumerate(plan.entries):
        parts = ("optimizer", entry.spec.optimizer), ("model", entry.spec.model)
        if entry.version or index in pending or not any(part in present for part in parts):
            continue
        own = [job for job in ours if job.entry == index and users_code(job.code)]
        stored = own
        if reuse and not own:
            stored = _reusable(
                connection, [row for row in wanted if row["entry"] == index], present
            )
        if finished := [job for job in stored if job.status in RAN]:
            run = jobs.get(connection, max(finished, key=_worth_checking).id)
            spec = JobSpec(**run.spec | entry.spec.model_dump(include=NOT_WORK))
            place = {"study_id": study_id, "entry": index, "stop_after": run.stop_after}
            made.append(jobs.new_row(spec, **place, checks=run.id))
    return made


def settle_check(connection: sa.Connection, check: Row) -> None:
    """Trust the stored runs if this one was repeated. Otherwise the entry starts afresh."""
    plan, stored = studies.plan_of(connection, check.study_id), jobs.find(connection, check.checks)
    if stored and has_repeated(connection, check, stored):
        if stored.status == "succeeded":  # any version may diverge
            plan.entries[check.entry].trusted = [check.study_id, stored.study_id or check.study_id]
    elif stale := studies.jobs_of(connection, check.study_id, table.c.entry == check.entry):
        withdraw(connection, stale)
        plan.restarted = True
    studies.update(connection, check.study_id, plan=plan.model_dump())


def _reusable(
    connection: sa.Connection, wanted: Sequence[dict[str, Any]], present: Fingerprints
) -> list[Row]:
    """Find the latest stored run of any of this work, with the other runs of its entry."""
    keys = [work_key(JobSpec(**row["spec"]), row["stop_after"]) for row in wanted]
    query = sa.select(*studies.JOB_COLUMNS, table.c.study_id).where(table.c.work_key.in_(keys))
    for run in connection.execute(query.order_by(table.c.id.desc())).all():
        if (code := users_code(run.code)) and {*code.values()} <= {*present.values()}:
            of_entry = table.c.entry == run.entry
            others = studies.jobs_of(connection, run.study_id, of_entry) if run.study_id else []
            return [run, *(job for job in others if job.code == run.code)]
    return []


def _worth_checking(job: Row) -> tuple[object, ...]:
    """A whole run that learnt something shows the most of a change."""
    run = SUMMARY.validate_json(job.summary)
    return not run.diverged, run.has_learnt, job.rung is None, job.rung or 0, -job.id
