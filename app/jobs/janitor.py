"""Cleans up after dead workers. Every process runs a janitor, as any may be the last one alive."""

import logging
import sqlite3
import threading
import time
from contextlib import closing, suppress
from pathlib import Path

import psutil
import sqlalchemy as sa

from app.database import sessions, space
from app.database.backend import Backend
from app.database.engine import UNAVAILABLE, Database, Row
from app.database.queue import Ticket
from app.database.tables import jobs
from app.jobs import worker_rows
from app.jobs.ending import lock_job, retry_or_fail
from app.jobs.job_rows import PARKED, WAITING
from app.jobs.routing import Router
from app.studies import study_rows

log = logging.getLogger("optbench")
ROUNDS_PER_TIMEOUT = 6
MOVES_PER_ROUND = 500
# These columns are unchanged if nobody has acted on a job since it was read.
JOB_STATE = jobs.c.id, jobs.c.status, jobs.c.ticket, jobs.c.claim
LOCK_WAIT_SECONDS = 2
TIDY_SECONDS = 60


class Janitor:
    def __init__(self, backend: Backend) -> None:
        self._backend, self._database = backend, backend.database
        self._timeout = backend.settings.worker_timeout_seconds
        self._in_touch_since = self._last_touch = time.monotonic()

    def run(self, stop: threading.Event) -> None:
        arguments = (self._database, self._timeout / 3, stop)
        threading.Thread(target=watch_for_frozen_writers, args=arguments, daemon=True).start()
        threading.Thread(target=self._keep_tidy, args=(stop,), daemon=True).start()
        while not stop.is_set():
            try:
                self.sweep()
            except UNAVAILABLE as error:
                self._in_touch_since = float("inf")
                log.warning("the database is unavailable: %s", self._database.explain(error))
            except Exception:
                log.exception("housekeeping failed, and will be tried again")
            stop.wait(self._timeout / ROUNDS_PER_TIMEOUT)

    def sweep(self) -> None:
        self._remove_silent_workers()
        self._requeue_lost_jobs()
        self._move_misrouted_jobs()
        self._feed_studies()

    def _keep_tidy(self, stop: threading.Event) -> None:
        """Free the space that others left. It may take long, and so has a thread of its own."""
        while not stop.wait(TIDY_SECONDS):
            space.tidy(self._database, stop.is_set)

    def _remove_silent_workers(self) -> None:
        database = self._database
        with database.read() as connection:
            silent = any(not worker.live for worker in worker_rows.every(connection, self._timeout))
        self._note_touch()
        if silent:
            with database.write() as connection:
                # After an outage every worker looks dead, until it has had time to report.
                self._note_touch()
                if self._last_touch - self._in_touch_since >= self._timeout:
                    worker_rows.remove_silent(connection, self._timeout)

    def _note_touch(self) -> None:
        """Record that the database answered. After a gap, the time in touch starts again."""
        now = time.monotonic()
        if now - self._last_touch > self._timeout / 2 or self._in_touch_since > now:
            self._in_touch_since = now
        self._last_touch = now

    def _requeue_lost_jobs(self) -> None:
        """Requeue each unfinished job whose ticket has ended, or whose worker is gone."""
        taken = self._backend.queue.taken()
        with self._database.read() as connection:
            present = {worker.id for worker in worker_rows.every(connection, self._timeout)}
            spent = [ticket for ticket, holder in taken.items() if holder not in present]
            columns = sa.select(*JOB_STATE)
            claims = [ticket.workflow_id for ticket in spent]
            is_lost = jobs.c.worker_id.not_in(present) | jobs.c.claim.in_(claims)
            lost = list(connection.execute(columns.where(is_lost).filter_by(status="running")))
            if spent:
                of_spent = columns.where(jobs.c.id.in_([ticket.job_id for ticket in spent]))
                queued = connection.execute(of_spent.filter_by(status="queued"))
                lost += [job for job in queued if Ticket(job.id, job.ticket) in spent]
        for job in lost:
            self._requeue(job)
        if spent:
            self._backend.queue.forget(spent)

    def _requeue(self, seen: Row) -> None:
        """Requeue a lost job, unless it has changed since it was `seen`."""
        with self._database.write() as connection:
            job = lock_job(connection, seen.id)
            if not job or any(
                job._mapping[column] != seen._mapping[column] for column in JOB_STATE
            ):
                return
            if job.status == "queued":
                Router(self._backend, connection).issue(job, first=True)
            elif job.stage == WAITING:
                Router(self._backend, connection).take_back(job)
            else:
                error = f"worker {job.worker_id} stopped answering"
                retry_or_fail(self._backend, connection, job, error)

    def _move_misrouted_jobs(self) -> None:
        """Move queued jobs whose best queue has changed, as workers came or went."""
        # Also false for a null queue.
        waiting = (jobs.c.status == "queued") & (jobs.c.queue != PARKED)
        kinds = sa.select(jobs.c.device, jobs.c.study_id, jobs.c.queue).where(waiting).distinct()
        with self._database.read() as connection:
            router = Router(self._backend, connection)
            misrouted = [k for k in connection.execute(kinds) if router.route(*k) != k.queue]
        for kind in misrouted:
            with self._database.write() as connection:
                router = Router(self._backend, connection)
                query = jobs.select().where(waiting).filter_by(**kind._asdict())
                query = query.order_by(jobs.c.priority.desc(), jobs.c.id).limit(MOVES_PER_ROUND)
                moved = connection.execute(query.with_for_update(skip_locked=True)).all()
                for job in moved:
                    router.issue(job)
            self._backend.queue.withdraw(moved)

    def _feed_studies(self) -> None:
        """Give tickets to studies that have none, so that a new worker need not wait for a job."""
        with self._database.read() as connection:
            starved = study_rows.without_tickets(connection)
        for study_id in starved:
            with self._database.write() as connection:
                study_rows.lock(connection, study_id)
                Router(self._backend, connection).feed_study(study_id)


def watch_for_frozen_writers(database: Database, silence: float, stop: threading.Event) -> None:
    """Free the locks of processes that are frozen or cut off.

    This needs a thread of its own, as any thread that writes may be waiting for such a lock.
    """
    while not stop.wait(silence):
        with suppress(*UNAVAILABLE):
            if database.is_sqlite:
                _kill_frozen_workers(database, silence)
                continue
            with database.read() as connection:
                if sessions.end_stalled(connection):
                    log.warning("ended a session that had stalled with a lock")


def _kill_frozen_workers(database: Database, silence: float) -> None:
    """Kill any silent worker that is stopped while it holds SQLite's write lock."""
    with database.read() as connection:
        silent = [worker for worker in worker_rows.every(connection, silence) if not worker.live]
    for worker in silent:
        if kill_if_blocking(worker.pid, database.file):
            log.warning("killed worker %s, which was frozen with the write lock", worker.id)
            with database.write() as connection:
                worker_rows.remove(connection, worker.id)


def kill_if_blocking(pid: int, database: Path) -> bool:
    """Kill the process only if it is stopped, has this database open, and nobody can write."""
    try:
        process = psutil.Process(pid)
        if process.status() != psutil.STATUS_STOPPED:
            return False
        if str(database) not in {file.path for file in process.open_files()}:
            return False
        with closing(sqlite3.connect(database, timeout=LOCK_WAIT_SECONDS)) as connection:
            try:
                connection.execute("BEGIN IMMEDIATE")
            except sqlite3.OperationalError:
                process.kill()
                return True
    except psutil.Error:
        pass
    return False
