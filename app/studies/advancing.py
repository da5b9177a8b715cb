"""Moves a study through its stages: tune, choose a winner, and repeat it on fresh seeds.

It moves on inside the transaction that ends one of its jobs, so it survives any restart, holds no
worker, and does not depend on the order in which jobs finish.
"""

import logging
from typing import Any

import sqlalchemy as sa

from app.database.engine import Row
from app.database.tables import jobs as job_table
from app.jobs import job_rows
from app.jobs.routing import Router
from app.studies import study_rows
from app.studies.checks import settle_check
from app.studies.plan import StudyPlan
from app.studies.searches import Search, by_search, present_code
from optbench.schema.job_results import ACTIVE

log = logging.getLogger("optbench")


def advance(router: Router, ended: Row) -> None:
    """Queue whatever the end of this job allows, and end the study after its last."""
    connection, study_id = router.connection, ended.study_id
    if ended.checks:
        settle_check(connection, job_rows.get(connection, ended.id))
        plan = study_rows.plan_of(connection, study_id)
        job_rows.insert_many(connection, missing_jobs(connection, study_id, plan))
    elif ended.rung is not None and not study_rows.search_goes_on(connection, ended):
        of_search = job_table.c.entry == ended.entry, job_table.c.search == ended.search
        rows = study_rows.jobs_of(connection, study_id, *of_search)
        search = Search(study_rows.plan_of(connection, study_id), ended.entry, ended.search, rows)
        job_rows.insert_many(
            connection, [row | {"study_id": study_id} for row in search.next_jobs()]
        )
    carry_on(router, study_id)


def carry_on(router: Router, study_id: int) -> None:
    """Give a study's next jobs their tickets, or end it if none is left."""
    connection = router.connection
    if study_rows.has_active_job(connection, study_id) or _add_remaining_jobs(connection, study_id):
        router.feed_study(study_id)
        return
    is_ranked = job_table.c.board_key.is_not(None), job_table.c.status != "failed"
    status = "succeeded" if study_rows.has_job(connection, study_id, *is_ranked) else "failed"
    study_rows.end(connection, study_id, status)
    log.info("study %d %s", study_id, status)


def missing_jobs(connection: sa.Connection, study_id: int, plan: StudyPlan) -> list[dict[str, Any]]:
    """Make the rows of all the jobs that can be queued now.

    Entries take turns, so that early results are balanced.
    """
    if any(check.status in ACTIVE for check in study_rows.checks_of(connection, study_id)):
        return []
    made = []
    for searches in by_search(plan, study_rows.jobs_of(connection, study_id)):
        # Once an entry has a winner, also run the seeds of its searches in which every trial
        # diverged or failed. Leaving those out would flatter it. A shard cannot know whether
        # another has one.
        has_winner = bool(plan.shards) or any(search.at(None) for search in searches)
        made += [row for s in searches for row in s.next_jobs(even_if_lost=has_winner)]
    # Group the jobs by problem, since a worker keeps one data set in memory.
    made.sort(key=lambda row: (plan.entries[row["entry"]].problem, row["search"]))
    return [row | {"study_id": study_id} for row in made]


def _add_remaining_jobs(connection: sa.Connection, study_id: int) -> bool:
    """Add the jobs that an idle study still lacks, and tell whether there were any.

    Above all, these repeat the jobs that ran before the code or the data was edited.
    """
    plan, rows = study_rows.plan_of(connection, study_id), study_rows.jobs_of(connection, study_id)
    outdated = [
        job.id
        for searches, code in zip(by_search(plan, rows), present_code(plan, rows), strict=True)
        for search in searches
        if not search.entry.version
        for job in search.outdated(code)
    ]
    if outdated and plan.may_repeat:
        log.warning("study %d repeats %d jobs that ran before an edit", study_id, len(outdated))
        plan.repeats += 1
        study_rows.update(connection, study_id, plan=plan.model_dump())
        study_rows.set_aside(connection, outdated)
    made = missing_jobs(connection, study_id, plan)
    job_rows.insert_many(connection, made)
    return bool(made)
