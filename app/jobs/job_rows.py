"""Reads and writes the rows of jobs and their epochs."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

import sqlalchemy as sa

from app.database.engine import Now, Row, upsert
from app.database.tables import epochs, jobs
from app.digest import digest
from app.errors import NotFoundError
from optbench.schema.job import JobSpec
from optbench.schema.measures import Epoch

WAITING = "waiting its turn"  # the stage of a trial that a worker holds and has not started
# The queue of a job that a worker could not run. It has no valid ticket until a worker that has
# what it needs takes it up.
PARKED = "parked"
NEEDS = jobs.c.optimizer, jobs.c.model, jobs.c.dataset  # what a worker may lack
# Building a statement costs several times more than running it, so those that every job needs are
# built once, here and in the other modules that a worker writes through.
_IS_JOB = jobs.c.id == sa.bindparam("job_id")
_FIND = jobs.select().where(_IS_JOB)
_LOCK = _FIND.with_for_update(key_share=True)
_UPDATE = jobs.update().where(_IS_JOB)
_INSERT = jobs.insert().values(created_at=Now())
_EPOCHS = (
    sa.select(*(column for column in epochs.c if column is not epochs.c.trace))
    .where(epochs.c.job_id.in_(sa.bindparam("job_ids")), epochs.c.epoch > sa.bindparam("after"))
    .order_by(epochs.c.job_id, epochs.c.epoch)
)


def needs_of(job: Row) -> list[str]:
    """Name what a worker must have to run the job, as in "optimizer adam"."""
    return [f"{column.name} {job._mapping[column]}" for column in NEEDS]


def needs_any(needs: Iterable[str]) -> sa.ColumnElement[bool]:
    """Build the condition for jobs that need any of these, written as `needs_of` writes them."""
    pairs = (need.partition(" ") for need in needs)
    return sa.or_(sa.false(), *(jobs.c[kind] == name for kind, _, name in pairs))


def new_row(spec: JobSpec, **columns: Any) -> dict[str, Any]:
    copied = ("model", "optimizer", "precision", "device", "priority")
    return {name: getattr(spec, name) for name in copied} | {
        "status": "queued",
        "dataset": spec.dataset.lower(),
        "label_digest": None if spec.label is None else digest(spec.label),
        "spec": spec.model_dump(),
        **columns,
    }


def insert(connection: sa.Connection, row: dict[str, Any]) -> Row:
    return connection.execute(_INSERT.returning(jobs), row).one()


def insert_many(connection: sa.Connection, rows: list[dict[str, Any]]) -> None:
    if rows:
        connection.execute(_INSERT, rows)


def find(connection: sa.Connection, job_id: int, *, lock: bool = False) -> Row | None:
    return connection.execute(_LOCK if lock else _FIND, {"job_id": job_id}).first()


def get(connection: sa.Connection, job_id: int) -> Row:
    if job := find(connection, job_id):
        return job
    raise NotFoundError(f"there is no job {job_id}")


def update(connection: sa.Connection, job_id: int, **columns: Any) -> None:
    timed = tuple(name for name, value in columns.items() if isinstance(value, Now))
    given = {name: value for name, value in columns.items() if name not in timed}
    connection.execute(_update_at_now(timed), given | {"job_id": job_id})


@cache
def _update_at_now(names: tuple[str, ...]) -> sa.Update:
    return _UPDATE.values(dict.fromkeys(names, Now())) if names else _UPDATE


def count_queued(connection: sa.Connection) -> int:
    return connection.execute(
        sa.select(sa.func.count()).where(jobs.c.status == "queued")
    ).scalar_one()


def add_epoch(
    connection: sa.Connection, job_id: int, epoch: Epoch, trace: dict[str, Any] | None = None
) -> None:
    """Store an epoch. Doing so twice is harmless, so a commit with a lost reply can be retried."""
    row = epoch_row(job_id, epoch, trace)
    connection.execute(upsert(connection, epochs).on_conflict_do_nothing(), row)


def epoch_row(job_id: int, epoch: Epoch, trace: dict[str, Any] | None) -> dict[str, Any]:
    measures = epoch.model_dump()
    row = {name: measures.pop(name) for name in ("epoch", "phases", "evidence")}
    return row | {"job_id": job_id, "measures": measures, "trace": trace}


def read_epochs(connection: sa.Connection, job_id: int, after: int = 0) -> list[Epoch]:
    return epochs_by_job(connection, [job_id], after)[job_id]


def epochs_by_job(
    connection: sa.Connection, job_ids: Sequence[int], after: int = 0
) -> dict[int, list[Epoch]]:
    found = defaultdict(list)
    for row in connection.execute(_EPOCHS, {"job_ids": job_ids, "after": after}):
        found[row.job_id].append(Epoch.model_validate(row._asdict() | row.measures))
    return found


def copy_epochs(connection: sa.Connection, source_id: int, job_id: int) -> int:
    """Copy one job's epochs to another, and return their number."""
    columns = [sa.literal(job_id) if c is epochs.c.job_id else c for c in epochs.c]
    rows = sa.select(*columns).where(epochs.c.job_id == source_id)
    copying = epochs.insert().from_select(list(epochs.c), rows).returning(epochs.c.epoch)
    return len(connection.execute(copying).all())


def drop_epochs(connection: sa.Connection, job_id: int, after: int) -> None:
    connection.execute(epochs.delete().where(epochs.c.job_id == job_id, epochs.c.epoch > after))
