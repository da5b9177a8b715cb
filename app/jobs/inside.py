"""Stores and reads what a job printed, and reads its trace."""

from typing import Any

import sqlalchemy as sa

from app.database.backend import Backend
from app.database.engine import upsert
from app.database.tables import epochs, logs
from app.errors import NotFoundError
from app.jobs import job_rows
from optbench.schema.inside import LEFT_OUT, Log, Trace, clip_log
from optbench.schema.job import JobSpec


def write_log(connection: sa.Connection, job_id: int, attempt: int, printed: bytes) -> None:
    """Store all that an attempt has printed so far."""
    text = printed.replace(b"\0", b" ").decode(errors="replace")  # PostgreSQL refuses NUL
    row = upsert(connection, logs).values(job_id=job_id, attempt=attempt, text=text)
    connection.execute(
        row.on_conflict_do_update(index_elements=logs.primary_key, set_={"text": text})
    )


def copy_log(connection: sa.Connection, source_id: int, job_id: int) -> None:
    connection.execute(logs.delete().filter_by(job_id=job_id))
    rows = sa.select(sa.literal(job_id), logs.c.attempt, logs.c.text).filter_by(job_id=source_id)
    connection.execute(logs.insert().from_select(list(logs.c), rows))


def read_log(backend: Backend, job_id: int) -> Log:
    with backend.database.read() as connection:
        job = job_rows.get(connection, job_id)
        query = logs.select().filter_by(job_id=job_id).order_by(logs.c.attempt)
        rows = connection.execute(query).all()
    texts = [row.text for row in rows]
    if job.attempt > 1 or len(rows) > 1:
        texts = [f"[optbench] Attempt {row.attempt}:\n{row.text.rstrip()}\n" for row in rows]
    whole = clip_log("".join(texts).encode())
    return Log(text=whole.decode(errors="replace"), truncated=LEFT_OUT in whole)


def read_trace(backend: Backend, job_id: int) -> Trace:
    with backend.database.read() as connection:
        if not (every := JobSpec(**job_rows.get(connection, job_id).spec).trace_every):
            raise NotFoundError(f"job {job_id} has no trace: it did not set trace_every")
        query = sa.select(epochs.c.trace).filter_by(job_id=job_id).order_by(epochs.c.epoch)
        whole = {"every": every}
        for part in connection.scalars(query.where(epochs.c.trace.is_not(None))):
            _extend(whole, part)
    return Trace.model_validate(whole)


def _extend(whole: dict[str, Any], part: dict[str, Any]) -> None:
    for name, value in part.items():
        if isinstance(value, dict):
            _extend(whole.setdefault(name, {}), value)
        elif isinstance(value, list):
            whole.setdefault(name, []).extend(value)
        else:
            whole[name] = value
