"""Writes a study and its ended jobs to a file, a few rows at a time."""

import gzip
import heapq
import io
from base64 import b64encode
from collections.abc import Iterator
from itertools import count
from operator import itemgetter
from typing import IO, Any

import sqlalchemy as sa
from pydantic_core import to_json

from app.database.backend import Backend
from app.database.tables import epochs, jobs, logs
from app.jobs import checkpoints
from app.studies import study_rows
from app.studies.plan import StudyPlan
from app.transfer.records import CARRIED, FLAGS
from optbench.schema.job_results import ACTIVE
from optbench.schema.transfer import Header

ROWS_AT_ONCE = 200
COMPRESSION = 3  # higher levels take twice as long, to save a tenth

Records = Iterator[tuple[int, dict[str, Any]]]  # each with its job's id


def export_study(backend: Backend, study_id: int, file: IO[bytes]) -> None:
    with (
        backend.database.read() as connection,
        gzip.GzipFile("", "wb", COMPRESSION, file, mtime=0) as packed,
        io.BufferedWriter(packed, 1 << 20) as lines,
    ):
        study = study_rows.get(connection, study_id)
        plan = StudyPlan(**study.plan)
        ended = sa.select(jobs.c.id).filter_by(study_id=study_id).where(~jobs.c.status.in_(ACTIVE))
        header = Header(
            **study._asdict() | {"plan": plan.model_dump()},
            jobs=connection.execute(ended.with_only_columns(sa.func.count())).scalar_one(),
            entry_names=plan.entry_names(),
        )
        lines.write(header.model_dump_json().encode() + b"\n")
        kinds = (kind(connection, ended) for kind in (_jobs, _epochs, _logs, _weights))
        for _, record in heapq.merge(*kinds, key=itemgetter(0)):
            lines.write(to_json(record, inf_nan_mode="null") + b"\n")


def _jobs(connection: sa.Connection, ended: sa.Select[int]) -> Records:
    flags = [jobs.c[name].is_not(None).label(flag) for flag, name in FLAGS.items()]
    for job_id, row in _rows(connection, jobs.c.id, ended, *CARRIED, *flags):
        yield job_id, {"job": row}


def _epochs(connection: sa.Connection, ended: sa.Select[int]) -> Records:
    for job_id, row in _rows(connection, epochs.c.job_id, ended, *epochs.c):
        measures = row.pop("measures")
        yield job_id, {"epoch": row | measures}


def _logs(connection: sa.Connection, ended: sa.Select[int]) -> Records:
    for job_id, row in _rows(connection, logs.c.job_id, ended, *logs.c):
        yield job_id, {"log": row}


def _weights(connection: sa.Connection, ended: sa.Select[int]) -> Records:
    kept = ended.where(jobs.c.status == "succeeded", jobs.c.spec["keep_weights"].as_boolean())
    for job_id in connection.scalars(kept.order_by(jobs.c.id)).all():
        for part in count():
            if not (data := checkpoints.read_part(connection, job_id, checkpoints.WEIGHTS, part)):
                break
            yield job_id, {"weights": b64encode(data).decode()}


def _rows(
    connection: sa.Connection, job_id: sa.Column[int], ended: sa.Select[int], *columns: Any
) -> Records:
    """Stream these columns of the rows whose `job_id` is among the `ended`."""
    wanted = [
        sa.cast(column, study_rows.QuickJson) if isinstance(column.type, sa.JSON) else column
        for column in columns
        if column is not job_id
    ]
    names = [column.name for column in columns if column is not job_id]
    query = sa.select(job_id, *wanted).where(job_id.in_(ended.correlate(None)))
    query = query.order_by(*job_id.table.primary_key).execution_options(yield_per=ROWS_AT_ONCE)
    for own_id, *values in connection.execute(query):
        yield own_id, dict(zip(names, values, strict=True))
