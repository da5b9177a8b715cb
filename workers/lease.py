"""A worker's hold on a job. Every write checks it, so a worker that lost it can write nothing."""

import logging
import time
from collections.abc import Callable
from typing import Any, TypeVar

import sqlalchemy as sa

from app.database import tables
from app.database.backend import Backend
from app.database.engine import UNAVAILABLE, Now, Row
from app.database.queue import Ticket
from app.jobs import checkpoints, inside, job_rows, reuse
from app.jobs.ending import end_job, fail_job, lock_job, retry_or_fail
from app.jobs.routing import Router
from optbench.schema.inside import clip_log
from optbench.schema.job_results import Environment
from optbench.schema.measures import Epoch

log = logging.getLogger("optbench")
RETRY_SECONDS = 0.5
MAX_ERROR_LENGTH = 2000
Result = TypeVar("Result")
UPDATE_IF_HELD = tables.jobs.update().filter_by(
    id=sa.bindparam("job_id"), claim=sa.bindparam("held_by"), status="running"
)


class LeaseLostError(Exception):
    """The job was cancelled, or given to another worker."""


def persist(backend: Backend, work: Callable[[sa.Connection], Result]) -> Result:
    """Run a transaction until the database takes it. A lost reply means that it may run twice."""
    warned = False
    while True:
        try:
            with backend.database.write() as connection:
                return work(connection)
        except UNAVAILABLE as error:
            if not warned:
                log.warning("waiting for the database: %s", backend.database.explain(error))
            warned = True
            time.sleep(RETRY_SECONDS)


def storable(text: str) -> str:
    """Shorten a text, and replace NUL and lone surrogates, which PostgreSQL refuses."""
    return text[:MAX_ERROR_LENGTH].replace("\0", " ").encode(errors="replace").decode()


def starting(job: Row) -> dict[str, Any]:
    """Give the new columns of a job whose turn has come."""
    return {"attempt": job.attempt + 1, "started_at": job.started_at or Now()}


def decline(backend: Backend, ticket: Ticket) -> None:
    """Put an unclaimed job back at the front of its queue."""

    def work(connection: sa.Connection) -> None:
        job = lock_job(connection, ticket.job_id)
        if job and (job.status, job.ticket) == ("queued", ticket.number):
            Router(backend, connection).issue(job, first=True)

    persist(backend, work)


class Lease:
    """Records one attempt at a job. A write without a `connection` is its own transaction."""

    def __init__(
        self, backend: Backend, job: Row, offers: dict[int, dict[str, Any]], superseded: set[str]
    ) -> None:
        self._backend, self.job, self.offers, self.superseded = backend, job, offers, superseded
        self._held = {"job_id": job.id, "held_by": job.claim}
        self._waited = job.stage == job_rows.WAITING
        self._checkpoint_key = job.checkpoint_key or ""
        self._skipped_key = ""  # of a checkpoint that lacks a part
        self._attempt = job.attempt + self._waited
        self._has_begun = False
        self._can_resume = True  # as far as anyone has tried
        self._printed = b""

    def set_stage(self, stage: str, connection: sa.Connection | None = None) -> None:
        job = self.job

        def work(connection: sa.Connection) -> None:
            self._update(connection, stage=stage)
            if stage == "starting":
                if self._waited:
                    job_rows.update(connection, job.id, **starting(job))
                log.info(
                    "job %d: %s on %s, attempt %d",
                    job.id,
                    job.optimizer,
                    job.dataset,
                    self._attempt,
                )

        self._write(work, connection)

    def begin(
        self, environment: dict[str, Any], resumed: bool, connection: sa.Connection | None = None
    ) -> None:
        """Record that training has begun, and drop the epochs that this attempt will redo."""
        job = self.job
        kept = job.checkpoint_epoch if resumed else 0
        columns = {"environment": environment, "epochs_done": kept, "resumed_after": kept}
        if not resumed or not Environment(**job.environment).times_like(Environment(**environment)):
            columns["timed_from"] = kept + 1
        self._has_begun, self._can_resume = True, resumed or job.checkpoint_epoch is None
        if not resumed:
            self._checkpoint_key = ""
            # `checkpoint_epoch=0` means that the last checkpoint failed to load.
            columns |= {"checkpoint_key": None, "checkpoint_epoch": None if self._can_resume else 0}

        def work(connection: sa.Connection) -> None:
            self._update(connection, stage="training", **columns)
            if self._attempt > 1:
                job_rows.drop_epochs(connection, job.id, after=kept)

        self._write(work, connection)

    def record(
        self,
        epoch: Epoch,
        connection: sa.Connection | None = None,
        trace: dict[str, Any] | None = None,
    ) -> None:
        def work(connection: sa.Connection) -> None:
            self._update(connection, epochs_done=epoch.epoch)
            job_rows.add_epoch(connection, self.job.id, epoch, trace)

        self._write(work, connection)

    def add_output(self, text: bytes) -> None:
        self._printed = clip_log(self._printed + text)

    def save_log(self) -> None:
        """Store all that this attempt has printed. A job that was cancelled keeps it too."""

        def work(connection: sa.Connection) -> None:
            job = job_rows.find(connection, self.job.id, lock=True)
            if job and job.claim == self.job.claim:
                inside.write_log(connection, job.id, self._attempt, self._printed)

        persist(self._backend, work)

    def load_checkpoint_part(self, number: int) -> bytes | None:
        key = self._checkpoint_key
        return persist(self._backend, lambda c: checkpoints.read_part(c, self.job.id, key, number))

    def save_checkpoint_part(self, epoch: int, number: int, data: bytes) -> None:
        def work(connection: sa.Connection, key: str) -> None:
            self._update(connection, stage="training")
            checkpoints.add_part(connection, self.job.id, key, number, data)

        self._write_checkpoint(epoch, work)

    def keep_checkpoint(self, epoch: int) -> None:
        """Replace the last checkpoint with this epoch's, if all of its parts were saved."""

        def work(connection: sa.Connection, key: str) -> None:
            # It is progress only if it will load. Otherwise the job could be retried for ever.
            forgiven = {"failures": 0} if self._can_resume else {}
            self._update(connection, checkpoint_key=key, checkpoint_epoch=epoch, **forgiven)
            checkpoints.drop(connection, self.job.id, keep=key)

        self._checkpoint_key = self._write_checkpoint(epoch, work) or self._checkpoint_key

    def _write_checkpoint(
        self, epoch: int, work: Callable[[sa.Connection, str], None]
    ) -> str | None:
        """Take a step in saving a checkpoint, and return its key. After an error, skip the rest."""
        key, database, began = f"{self._attempt}.{epoch}", self._backend.database, time.monotonic()
        if key == self._skipped_key:
            return None
        try:
            with database.write() as connection:
                work(connection, key)
        except sa.exc.SQLAlchemyError as error:
            log.warning("job %d: checkpoint not saved: %s", self.job.id, database.explain(error))
            self._skipped_key = key
            return None
        database.leave_gap(began)
        return key

    def save_weights_part(self, number: int, data: bytes) -> None:
        """Save a part of the final weights. They are a result, so this waits for the database."""

        def work(connection: sa.Connection) -> None:
            self._update(connection, stage="saving weights")
            if not number:  # an earlier attempt may have left parts
                checkpoints.drop(connection, self.job.id, keep=self._checkpoint_key)
            checkpoints.add_part(connection, self.job.id, checkpoints.WEIGHTS, number, data)

        persist(self._backend, work)

    def end(self, status: str, connection: sa.Connection | None = None) -> None:
        self._release(lambda c, job: end_job(self._backend, c, job, status), connection)

    def reuse(self, source_id: int, connection: sa.Connection | None = None) -> None:
        def take(connection: sa.Connection, job: Row) -> None:
            if status := reuse.take(connection, job, source_id):
                end_job(self._backend, connection, job_rows.get(connection, job.id), status)
            else:
                Router(self._backend, connection).take_back(job)

        self._release(take, connection)

    def fail(self, error: str, worth_retrying: bool, is_own: bool = False) -> None:
        action = retry_or_fail if worth_retrying else fail_job
        self._release(lambda c, job: action(self._backend, c, job, storable(error), is_own), None)

    def hand_back(self, connection: sa.Connection | None = None) -> None:
        """Queue the job again for any worker. This does not count as a failure."""
        self._release(lambda c, job: Router(self._backend, c).take_back(job), connection)

    def park(self, connection: sa.Connection | None = None) -> None:
        """Leave the job to a worker that has its needs. Only training counts as an attempt."""

        def action(connection: sa.Connection, job: Row) -> None:
            attempt = self._attempt - (not self._has_begun)
            router = Router(self._backend, connection)
            router.park(job, attempt=attempt, started_at=job.started_at if attempt else None)
            if job.study_id:
                router.feed_study(job.study_id)

        self._release(action, connection)

    def _release(
        self, action: Callable[[sa.Connection, Row], None], connection: sa.Connection | None
    ) -> None:
        def work(connection: sa.Connection) -> None:
            job = lock_job(connection, self.job.id)
            if job and (job.status, job.claim) == ("running", self.job.claim):
                action(connection, job)

        self._write(work, connection)

    def _write(
        self, work: Callable[[sa.Connection], None], connection: sa.Connection | None
    ) -> None:
        return work(connection) if connection else persist(self._backend, work)

    def _update(self, connection: sa.Connection, **columns: Any) -> None:
        if not connection.execute(UPDATE_IF_HELD, columns | self._held).rowcount:
            raise LeaseLostError
