"""Reads a file to its end and checks all of it, before any of it reaches the database.

The rows wait in temporary files, so that the database is locked only while they are inserted.
"""

import pickle
import sys
import tempfile
from base64 import b64decode
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from typing import IO, Any, NamedTuple, cast

from pydantic import TypeAdapter, ValidationError
from pydantic_core import to_json

from app.database.engine import Row
from app.errors import FieldError
from app.jobs import job_rows
from app.jobs.judging import sum_up
from app.jobs.repeats import RAN
from app.ranking.summary import Problem, summarise_failure
from app.settings import PART_BYTES
from app.studies.plan import StudyPlan
from app.transfer import checking
from app.transfer.checking import require
from app.transfer.records import (
    ELSEWHERE,
    FLAGS,
    BadFileError,
    EpochRecord,
    JobRecord,
    LogRecord,
    read_lines,
)
from optbench.schema.measures import Epoch, Reading
from optbench.schema.study import StudyRequest
from optbench.schema.transfer import FORMAT, MAX_JOB_BYTES, VERSION, Header

BATCH_BYTES = 1 << 20
OWN_SCORES = TypeAdapter(dict[str, Reading])
# What values of the wrong kind or size make our own code raise.
NONSENSE = (ValueError, TypeError, LookupError, ArithmeticError, AttributeError, FieldError)


class Stamp(NamedTuple):
    """Identifies a job in any database."""

    entry: int
    rung: int | None
    trial: int | None
    seed: int
    created_at: float
    finished_at: float | None


class Mark(NamedTuple):
    """Holds what it takes to match a file's job with those of a stored study."""

    id: int  # in a file, its place
    search: int | None
    board_key: str | None
    code: str | None  # its fingerprints, if it has a summary
    hardware: str | None


class Spool:
    """Keeps the rows of one table in a temporary file. Each row's `job_id` is a place."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._batch, self._size = file, list[dict[str, Any]](), 0

    def add(self, row: dict[str, Any], size: int) -> None:
        self._batch.append(row)
        self._size += size
        if self._size > BATCH_BYTES:
            pickle.dump(self._batch, self._file)
            self._batch, self._size = [], 0

    def batches(self) -> Iterator[list[dict[str, Any]]]:
        end = self._file.tell()
        self._file.seek(0)
        while self._file.tell() < end:
            yield pickle.load(self._file)  # which only `add` has written
        yield self._batch


class Staged:
    """A file that has passed its checks."""

    def __init__(self, first_line: Any, files: ExitStack) -> None:
        if not isinstance(first_line, dict) or first_line.get("format") != FORMAT:
            raise BadFileError("it is not an exported study")
        if first_line.get("version") != VERSION:
            raise BadFileError("it is from a newer optbench; upgrade this one to import it")
        checking.check_numbers(first_line)
        self.header = Header.model_validate(first_line, extra="forbid")
        self.request = StudyRequest.model_validate(self.header.request)
        self.plan = StudyPlan.model_validate(self.header.plan, extra="forbid")
        checking.check_plan(self.request, self.plan)
        for entry in self.plan.entries:
            entry.trusted = []  # those are ids in another database
        self.marks: dict[Stamp, Mark] = {}
        self.problems: dict[str, Problem] = {}  # by their boards' keys
        self.jobs, self.epochs, self.logs, self.weights = (
            Spool(files.enter_context(tempfile.TemporaryFile()))  # noqa: SIM115
            for _ in range(4)
        )
        self._places: set[object] = set()
        self._run: Run | None = None

    def add(self, line: Any, size: int) -> None:
        require(isinstance(line, dict) and len(line) == 1, "it is not a record")
        [(kind, record)] = line.items()
        if kind == "job":
            self.end_job()
            require(len(self.marks) < self.header.jobs, "the file has more jobs than it says")
            self._run = Run(self, record, size)
        elif self._run and kind in ("epoch", "log", "weights"):
            getattr(self._run, f"add_{kind}")(record, size)
        else:
            raise ValueError("it is not a record that this optbench knows")

    def end_job(self) -> None:
        if not self._run:
            return
        job, row = self._run.job, self._run.row()
        stamp = Stamp(
            job.entry, job.rung, job.trial, job.spec.seed, job.created_at, job.finished_at
        )
        place = stamp if job.search is None else (job.search, *stamp[:4])
        require(stamp not in self.marks and place not in self._places, "a job is listed twice")
        self._places.add(place)
        ran = row["environment"] if row["summary"] else {}
        where = (as_text(ran.get(name)) for name in ("fingerprints", "hardware"))
        self.marks[stamp] = Mark(row["job_id"], job.search, row["board_key"], *where)
        self.jobs.add(row, self._run.own_size)
        self._run = None


class Run:
    """Gathers one job's records."""

    def __init__(self, staged: Staged, record: Any, size: int) -> None:
        self.job = JobRecord.model_validate(record, extra="forbid")
        checking.check_numbers(record, sys.float_info.max)
        checking.check_numbers([record.get("environment"), record.get("searched")])
        checking.check_job(staged.plan, self.job)
        self._staged, self._place = staged, len(staged.marks)
        self._epochs: list[Epoch] = []
        self._tensors: list[str] | None = None
        self.own_size = self._size = size
        self._attempt, self._parts = -1, 0

    def add_epoch(self, record: Any, size: int) -> None:
        self._count(size)
        own = self.job.environment and self.job.environment.own_metrics
        scores = {name: record.pop(name) for name in (own.scores if own else ()) if name in record}
        epoch = EpochRecord.model_validate(record, extra="forbid")
        epoch.__pydantic_extra__ = OWN_SCORES.validate_python(scores)
        checking.check_epoch(epoch, len(self._epochs) + 1)
        require(epoch.epoch <= self.job.spec.epochs, "the job has too many epochs")
        row = job_rows.epoch_row(self._place, epoch, epoch.trace)
        del row["measures"]["trace"]
        checking.check_numbers([row["evidence"], row["phases"], epoch.model_extra])
        if epoch.trace is not None:
            checking.check_numbers(epoch.trace, sys.float_info.max)
            self._tensors = checking.check_trace(epoch.trace, self._tensors)
        texts = {name: to_json(part).decode() for name, part in row.items() if type(part) is dict}
        self._staged.epochs.add(row | texts, size)
        epoch.trace = None
        self._epochs.append(epoch)

    def add_log(self, record: Any, size: int) -> None:
        self._count(size)
        log = LogRecord.model_validate(record, extra="forbid")
        require(log.attempt > self._attempt, "the job's logs are out of order")
        self._attempt = log.attempt
        self._staged.logs.add({"job_id": self._place, **dict(log)}, size)

    def add_weights(self, record: Any, size: int) -> None:
        data = b64decode(record, validate=True)
        require(0 < len(data) <= PART_BYTES, "a part of the weights has the wrong size")
        self._staged.weights.add({"job_id": self._place, "part": self._parts, "data": data}, size)
        self._parts += 1

    def row(self) -> dict[str, Any]:
        """Make the job's row. Its summary is worked out again, and so agrees with its epochs."""
        job, summary, board_key = self.job, None, None
        spec, environment = job.spec, job.environment
        checking.check_run(job, self._epochs, has_weights=bool(self._parts))
        if job.status in RAN:
            stored = cast(Row, SimpleNamespace(id=0, **dict(job)))
            diverged = job.status == "diverged"
            summary = sum_up(stored, spec, environment, self._epochs, job.diagnosis, diverged)
        elif job.own_fault and environment and job.is_on_board:
            require(job.started_at, "the job never began")
            summary = summarise_failure(0, spec, environment, job.search_key)
        if job.is_on_board:
            require(summary, "a job without results cannot be on a board")
            problem = Problem.of(spec, environment)
            board_key = sys.intern(problem.key)
            self._staged.problems.setdefault(board_key, problem)
        pointers = {name: ELSEWHERE if getattr(job, flag) else None for flag, name in FLAGS.items()}
        derived = {"summary": summary, "board_key": board_key, "epochs_done": len(self._epochs)}
        carried = job.model_dump(exclude={"spec", *FLAGS})
        return job_rows.new_row(spec, **carried | pointers | derived, job_id=self._place)

    def _count(self, size: int) -> None:
        self._size += size
        limit = f"the job is over the limit of {MAX_JOB_BYTES >> 20} MiB"
        require(self._size <= MAX_JOB_BYTES, limit)


def as_text(fields: dict[str, Any] | None) -> str | None:
    """Spell out a job's fingerprints or hardware, in a string that equal ones share."""
    return sys.intern(repr(sorted(fields.items()))) if fields else None


@contextmanager
def stage(file: IO[bytes]) -> Iterator[Staged]:
    """Check a whole file. Raises `BadFileError`, naming the line, if any of it is wrong."""
    with ExitStack() as files:
        lines, number = read_lines(file), 1
        try:
            staged = Staged(next(lines, [None])[0], files)
            number += 1
            for line, size in lines:
                staged.add(line, size)
                number += 1
            staged.end_job()
            require(len(staged.marks) == staged.header.jobs, "the file lacks some of its jobs")
        except NONSENSE as error:
            raise BadFileError(f"it is damaged at line {number}: {_explain(error)}") from None
        yield staged


def _explain(error: Exception) -> str:
    if not isinstance(error, ValidationError):
        return str(error)[:200] if isinstance(error, ValueError) else "its values do not fit"
    first = error.errors()[0]
    field = ".".join(map(str, first["loc"]))[:100]
    if first["type"] == "extra_forbidden":
        return f"{field} is unknown. If a newer optbench wrote the file, upgrade this one"
    return f"{field}: {first['msg'][:200]}"
