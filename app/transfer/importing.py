"""Puts a checked file into the study that it belongs to, or into a new one.

An import only adds jobs. A job that the study has already is recognised by its `Stamp`.
"""

from collections import Counter
from collections.abc import Container, Iterator
from dataclasses import replace
from typing import IO, Any

import sqlalchemy as sa

from app.boards import board_rows
from app.database import tables
from app.database.backend import Backend
from app.database.engine import Now
from app.jobs import checkpoints
from app.ranking.summary import SUMMARY
from app.studies import study_rows
from app.studies.results import reading
from app.transfer import joining
from app.transfer.joining import Held
from app.transfer.records import BadFileError
from app.transfer.staging import NONSENSE, Spool, Staged, Stamp, stage
from optbench.schema.leaderboard import Scoring
from optbench.schema.transfer import Imported

IMPORT_LOCK = int.from_bytes(b"importer")
MAX_TRIED_JOBS = 1000  # ranking a larger study would take more memory than importing it
# Without types, since an epoch's JSON is made before the database is locked.
EPOCHS = sa.table(tables.epochs.name, *(sa.column(column.name) for column in tables.epochs.c))


def import_study(backend: Backend, file: IO[bytes]) -> Imported:
    with stage(file) as staged, backend.database.write() as connection:
        if not backend.database.is_sqlite:  # or two shards at once would each begin a study
            connection.execute(sa.select(sa.func.pg_advisory_xact_lock(IMPORT_LOCK)))
        held, note = joining.find_study(connection, staged)
        added = 0
        if not (held and held.has(staged)):
            held = held or _begin_study(connection, staged)
            added = _update(connection, held, staged)
            if len(held.marks) + added <= MAX_TRIED_JOBS:
                _try_reading(backend, connection, held.study.id)
        shards = study_rows.plan_of(connection, held.study.id).shards
    missing = shards.missing if shards else []
    return Imported(study_id=held.study.id, added_jobs=added, missing_shards=missing, note=note)


def _begin_study(connection: sa.Connection, staged: Staged) -> Held:
    plan = staged.plan.model_copy(deep=True)
    if plan.shards and plan.shards.own:
        plan.shards.own, plan.shards.missing = None, list(range(1, plan.shards.count + 1))
    statement = tables.studies.insert().values(
        status="cancelled",
        request=staged.request.stored(),
        plan=plan.model_dump(),
        request_digest=joining.key_of(staged),
        created_at=staged.header.created_at,
    )
    return Held(connection, connection.execute(statement.returning(tables.studies)).one())


def _update(connection: sa.Connection, held: Held, staged: Staged) -> int:
    """Bring a study up to date with the file, and return the number of jobs that it gained."""
    header, study_id, plan = staged.header, held.study.id, held.plan
    _retire(connection, held, staged)
    added = add_jobs(connection, study_id, staged, held.marks)
    columns: dict[str, Any] = {"finished_at": header.finished_at or Now()}
    if (own := joining.shard_of(staged.plan)) and plan.shards:
        plan.repeats = max(plan.repeats, staged.plan.repeats)
        if header.status == "succeeded":
            plan.shards.missing = [number for number in plan.shards.missing if number != own]
        if not plan.shards.missing:
            joining.drop_needless_seeds(connection, study_id, plan)
        is_ranked = tables.jobs.c.board_key.is_not(None)
        status = "succeeded" if study_rows.has_job(connection, study_id, is_ranked) else "failed"
        status = "cancelled" if plan.shards.missing else status
    else:
        plan, status = staged.plan, "cancelled" if header.status == "running" else header.status
        columns |= {"request": staged.request.stored(), "request_digest": joining.key_of(staged)}
    study_rows.update(connection, study_id, **columns, plan=plan.model_dump(), status=status)
    return added


def _retire(connection: sa.Connection, held: Held, staged: Staged) -> None:
    """Set aside what the file has set aside since, and what is left of an abandoned start."""
    aside, unlisted = [], []
    for stamp, mark in held.share_of(staged).items():
        now = staged.marks.get(stamp)
        aside += [mark.id] if not now or now.search is None else []
        unlisted += [mark] if mark.board_key and not (now and now.board_key) else []
    study_rows.set_aside(connection, aside)
    board_rows.take_off(connection, unlisted)  # type: ignore[arg-type]


def add_jobs(
    connection: sa.Connection, study_id: int, staged: Staged, known: Container[Stamp]
) -> int:
    """Insert the file's jobs that are not `known`, and return their number."""
    new = {mark.id: mark for stamp, mark in staged.marks.items() if stamp not in known}
    listed = Counter(mark.board_key for mark in new.values() if mark.board_key)
    versions = {
        key: board_rows.add_job(connection, staged.problems[key], count)
        for key, count in sorted(listed.items())
    }
    ids: dict[int, int] = {}
    inserting = tables.jobs.insert().returning(tables.jobs.c.id, sort_by_parameter_order=True)
    summing_up = tables.jobs.update().where(tables.jobs.c.id == sa.bindparam("job"))
    for rows in _batches(staged.jobs, new):
        apart = [(row.pop("job_id"), row.pop("summary")) for row in rows]
        for row in rows:
            row |= {"study_id": study_id, "board_version": versions.get(row["board_key"])}
        summaries = []
        for (place, run), job_id in zip(apart, connection.scalars(inserting, rows), strict=True):
            ids[place] = job_id
            text = run and SUMMARY.dump_json(replace(run, job_id=job_id)).decode()
            summaries.append({"job": job_id, "summary": text})
        connection.execute(summing_up, summaries)
    for table, spool in (EPOCHS, staged.epochs), (tables.logs, staged.logs):
        for rows in _batches(spool, new):
            connection.execute(table.insert(), [r | {"job_id": ids[r["job_id"]]} for r in rows])
    for rows in _batches(staged.weights, new):
        for row in rows:
            place = ids[row["job_id"]], checkpoints.WEIGHTS, row["part"]
            checkpoints.add_part(connection, *place, row["data"])
    return len(new)


def _batches(spool: Spool, places: Container[int]) -> Iterator[list[dict[str, Any]]]:
    for batch in spool.batches():
        if rows := [row for row in batch if row["job_id"] in places]:
            yield rows


def _try_reading(backend: Backend, connection: sa.Connection, study_id: int) -> None:
    """Rank the study before it is committed, which shows any misfit that the checks let through."""
    try:
        stored = reading.stored_study(backend, connection, study_id)
        reading.describe_study(stored, Scoring())
    except (*NONSENSE, StopIteration) as error:
        raise BadFileError("it is damaged: its jobs cannot be ranked together") from error
