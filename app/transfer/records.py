"""Defines the records of a study's file, from the tables and the schema, and reads them."""

import gzip
import re
import zlib
from collections.abc import Iterator
from typing import IO, Annotated, Any, Literal

import sqlalchemy as sa
from pydantic import BaseModel, Field, create_model
from pydantic_core import from_json

from app.database.tables import jobs
from app.errors import RequestError
from optbench.schema.findings import Diagnosis
from optbench.schema.job import JobSpec
from optbench.schema.job_results import Environment
from optbench.schema.measures import Epoch
from optbench.schema.transfer import MAX_FILE_BYTES, MAX_LINE_BYTES, Moment

# A job's columns all travel, except these: its place in this database and its queue, and what an
# import works out again. Without `work_key` and `baseline_key`, no local job relies on its results.
LOCAL = {
    *("id", "study_id", "idempotency_key", "request_digest", "ticket", "queue", "claim", "stage"),
    *("worker_id", "checkpoint_key", "checkpoint_epoch", "work_key", "baseline_key", "summary"),
    *("dataset", "model", "optimizer", "precision", "device", "priority", "label_digest"),
    *("board_version", "epochs_done"),
}
# These point at other rows, so a file says only whether they are set.
FLAGS = {"is_check": "checks", "is_reused": "reused_from", "is_on_board": "board_key"}
CARRIED = [column for column in jobs.c if column.name not in {*LOCAL, *FLAGS.values()}]
ELSEWHERE = -1  # the id of a job in another database

Count = Annotated[int, Field(ge=0, lt=1 << 31)]
TYPES: dict[str, Any] = {
    "status": Literal["succeeded", "diverged", "failed", "cancelled"],
    "spec": JobSpec,
    "environment": Environment,
    "diagnosis": Diagnosis,
}
NUL = re.compile(rb"(?<!\\)(?:\\\\)*\\u0000")


class BadFileError(RequestError):
    """A file is not a study that this release can import."""


def _field(column: sa.Column[Any]) -> tuple[Any, Any]:
    plain = dict[str, Any] if isinstance(column.type, sa.JSON) else column.type.python_type
    kind = TYPES.get(column.name) or {int: Count, float: Moment}.get(plain, plain)
    if column.nullable:
        return kind | None, None
    return kind, getattr(column.default, "arg", ...)


def _job_record() -> Any:
    fields: dict[str, Any] = {column.name: _field(column) for column in CARRIED}
    fields |= dict.fromkeys(FLAGS, (bool, False))
    return create_model("JobRecord", **fields)


JobRecord = _job_record()


class EpochRecord(Epoch):
    trace: dict[str, Any] | None = None  # the part of `Trace` that its own steps make


class LogRecord(BaseModel):
    attempt: Count
    text: str


def read_lines(file: IO[bytes]) -> Iterator[tuple[Any, int]]:
    """Yield each line's JSON and its size. Damage may show only after the last line."""
    if file.read(2) != b"\x1f\x8b":
        raise BadFileError("it is not an exported study. If it was unpacked, `gzip` it again")
    file.seek(0)
    total = 0
    try:
        with gzip.open(file) as unpacked:
            while line := unpacked.readline(MAX_LINE_BYTES + 1):
                total += len(line)
                if len(line) > MAX_LINE_BYTES:
                    raise ValueError(f"it is over the limit of {MAX_LINE_BYTES >> 20} MiB")
                if total > MAX_FILE_BYTES:
                    raise ValueError(f"the file is over the limit of {MAX_FILE_BYTES >> 30} GiB")
                if b"\\u0000" in line and NUL.search(line):  # PostgreSQL cannot store it
                    raise ValueError("text may not contain a NUL character")
                yield from_json(line, allow_inf_nan=False), len(line)
    except (gzip.BadGzipFile, EOFError, zlib.error):
        raise BadFileError("it is damaged or cut short; export or copy it again") from None
