"""Checks stored runs of a user's code before a study builds on them, by training one again."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from app.database.engine import Row
from app.database.tables import jobs as table
from app.identity import work_key
from app.jobs import job_rows
from app.jobs.judging import withdraw
from app.jobs.repeats import RAN, Fingerprints, has_repeated, users_code
from app.ranking.summary import SUMMARY
from app.studies import study_rows
from app.studies.plan import StudyPlan
from optbench.schema.job import BOOKKEEPING, JobSpec
from optbench.schema.job_results import ACTIVE


def first_checks(
    connection: sa.Connection,
    study_id: int,
    plan: StudyPlan,
    wanted: Sequence[dict[str, Any]],
    present: Fingerprints,
    *,
    reuse: bool,
) -> list[dict[str, Any]]:
    """Make a check for each entry that has stored runs of a user's code, or could reuse some.

    `wanted` are the jobs that the study is about to queue.
    """
    ours = study_rows.jobs_of(connection, study_id)
    pending = {j.entry for j in study_rows.checks_of(connection, study_id) if j.status in ACTIVE}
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
            run = job_rows.get(connection, max(finished, key=_worth_checking).id)
            spec = JobSpec(**run.spec | entry.spec.model_dump(include=BOOKKEEPING))
            place = {"study_id": study_id, "entry": index, "stop_after": run.stop_after}
            made.append(job_rows.new_row(spec, **place, checks=run.id))
    return made


def settle_check(connection: sa.Connection, check: Row) -> None:
    """Trust the stored runs if the check repeated its run, and else restart the entry."""
    plan, stored = (
        study_rows.plan_of(connection, check.study_id),
        job_rows.find(connection, check.checks),
    )
    if stored and has_repeated(connection, check, stored):
        if stored.status == "succeeded":  # any version may diverge, so that proves nothing
            plan.entries[check.entry].trusted = [check.study_id, stored.study_id or check.study_id]
    elif stale := study_rows.jobs_of(connection, check.study_id, table.c.entry == check.entry):
        withdraw(connection, stale)
        plan.restarted = True
    study_rows.update(connection, check.study_id, plan=plan.model_dump())


def _reusable(
    connection: sa.Connection, wanted: Sequence[dict[str, Any]], present: Fingerprints
) -> list[Row]:
    """Find the latest stored run of any of this work, with the other runs of its entry."""
    keys = [work_key(JobSpec(**row["spec"]), row["stop_after"]) for row in wanted]
    query = sa.select(*study_rows.JOB_COLUMNS, table.c.study_id).where(table.c.work_key.in_(keys))
    for run in connection.execute(query.order_by(table.c.id.desc())).all():
        if (code := users_code(run.code)) and {*code.values()} <= {*present.values()}:
            of_entry = table.c.entry == run.entry
            others = study_rows.jobs_of(connection, run.study_id, of_entry) if run.study_id else []
            return [run, *(job for job in others if job.code == run.code)]
    return []


def _worth_checking(job: Row) -> tuple[object, ...]:
    """Rank a run as one to check. A whole run that learnt is the likeliest to show a change."""
    run = SUMMARY.validate_json(job.summary)
    return not run.diverged, run.has_learnt, job.rung is None, job.rung or 0, -job.id
