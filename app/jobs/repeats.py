"""Notices when a user's code has changed without its fingerprint, by comparing repeated runs.

A fingerprint cannot see a configuration file, an environment variable or a file of weights. But
training repeats to the bit, so a run with different results must be of another version.
"""

from collections.abc import Mapping

import sqlalchemy as sa

from app.database import tables
from app.database.engine import Row, upsert
from app.digest import digest
from app.identity import latest_version, work_key
from app.jobs import job_rows
from optbench.schema.job import JobSpec
from optbench.schema.job_results import Environment
from optbench.schema.measures import Epoch

Fingerprints = Mapping[tuple[str, str], str]  # the plug-ins' present ones, by kind and name
PARTS = ("model", "task", "optimizer")  # a new model or task starts a new board
RAN = ("succeeded", "diverged")
_SUPERSEDED = sa.select(tables.superseded.c.key)


def users_code(fingerprints: Mapping[str, str] | None) -> dict[str, str]:
    """Pick the fingerprints that are of plug-ins, and not of data or of built-in parts."""
    found = ((part, (fingerprints or {}).get(part)) for part in PARTS)
    return {part: code for part, code in found if code and not code.startswith("revision ")}


def read_superseded(connection: sa.Connection) -> set[str]:
    return set(connection.scalars(_SUPERSEDED))


def present_fingerprints(connection: sa.Connection, sources: Fingerprints) -> Fingerprints:
    """Replace each source's fingerprint with that of its latest version."""
    superseded = read_superseded(connection)
    return {key: latest_version(*key, code, superseded) for key, code in sources.items()}


def settle_version(connection: sa.Connection, job: Row, status: str) -> Row:
    """Give a job's code a new version if it did not repeat the stored run of the same work."""
    if status not in RAN or job.reused_from or not users_code(job.environment["fingerprints"]):
        return job
    twin = _stored_twin(connection, job)
    if not twin or _have_same_results(connection, job, twin):
        return job
    fingerprints = job.environment["fingerprints"]
    part = next(iter(users_code(fingerprints)))  # nothing shows which one has changed
    name = job.environment["task"] if part == "task" else job.spec[part]
    key = digest(part, name, fingerprints[part])
    connection.execute(upsert(connection, tables.superseded).on_conflict_do_nothing(), {"key": key})
    environment = job.environment | {"fingerprints": fingerprints | {part: key}}
    job_rows.update(connection, job.id, environment=environment)
    return job_rows.get(connection, job.id)


def has_repeated(connection: sa.Connection, check: Row, stored: Row) -> bool:
    """Tell whether an ended check gave what the run that it repeats gave."""
    is_alike = check.status in RAN and _ran_alike(check, stored)
    return is_alike and _have_same_results(connection, check, stored)


def _stored_twin(connection: sa.Connection, job: Row) -> Row | None:
    """Find the stored run that this job checks, or else an earlier one of the same work.

    Only runs from before the job's study count, since a study's own runs share one version.
    """
    table, studies = tables.jobs, tables.studies
    began = connection.scalar(sa.select(studies.c.created_at).filter_by(id=job.study_id))
    is_same_work = table.c.work_key == work_key(JobSpec(**job.spec), job.stop_after)
    is_twin = is_same_work & (table.c.finished_at < (began or job.started_at))
    query = table.select().where(table.c.id == job.checks if job.checks else is_twin)
    runs = connection.execute(query.order_by(table.c.id.desc())).all()
    return next((run for run in runs if _ran_alike(job, run)), None)


def _ran_alike(job: Row, other: Row) -> bool:
    return Environment(**job.environment).would_repeat(Environment(**other.environment))


def _have_same_results(connection: sa.Connection, job: Row, other: Row) -> bool:
    has_trial = job.rung is not None or other.rung is not None  # which skips the test set

    def results(epoch: Epoch) -> object:
        found = epoch.model_dump(exclude={"seconds", "phases", "evidence"})
        return {k: v for k, v in found.items() if not (has_trial and k.startswith("test_"))}

    ours, theirs = (
        map(results, job_rows.read_epochs(connection, each.id)) for each in (job, other)
    )
    return all(a == b for a, b in zip(ours, theirs, strict=False))  # a trial may have stopped early
