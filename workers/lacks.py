"""What one worker lacks, and how it leaves just those jobs to others or for later.

A queue hands out its tickets in order. So a job that is passed over is parked without one, and
a worker that has what it needs gives it a new one when it is free.
"""

import logging
from collections import Counter
from collections.abc import Collection, Mapping
from contextlib import suppress
from time import monotonic

import sqlalchemy as sa

from app.database.backend import Backend
from app.database.engine import UNAVAILABLE, Row
from app.database.queue import Ticket
from app.database.tables import jobs as table
from app.jobs import job_rows
from app.jobs.ending import lock_job
from app.jobs.routing import Router
from optbench.schema.job_results import ACTIVE
from workers import messages
from workers.lease import persist, storable

log = logging.getLogger("optbench")
FIRST_PAUSE_SECONDS = 4
LONGEST_PAUSE_SECONDS = 120
MOST_PARKED = 500  # in a transaction, which must not delay heartbeats
ANY_QUEUED = sa.select(table.c.id).filter_by(status="queued").limit(1)
ANY_PARKED = ANY_QUEUED.filter_by(queue=job_rows.PARKED)


class Lacks:
    def __init__(self) -> None:
        # Why each need is unmet. It is replaced, not changed, as the heartbeat's thread reads it.
        self.reasons: dict[str, str] = {}
        self._retry_at: dict[str, float] = {}  # for needs that only running a job can test
        self._tries: Counter[str] = Counter()

    def add(self, report: messages.PassedOver) -> None:
        need, reason = report.need, storable(report.reason).rstrip(".")
        if need in self.reasons:
            return
        if report.is_out_of_reach:
            pause = min(FIRST_PAUSE_SECONDS << self._tries[need], LONGEST_PAUSE_SECONDS)
            self._tries[need] += 1
            self._retry_at[need] = monotonic() + pause
            reason += f". It is tried again after {pause} s"
        self.reasons = self.reasons | {need: reason}
        log.warning("jobs with the %s wait: %s", need, reason)

    def note_end(self, job: Row) -> None:
        """Note that this job's needs were met, so that a later failure has a short pause again."""
        for need in job_rows.needs_of(job):
            del self._tries[need]

    def to_look_for(self, backend: Backend) -> list[str]:
        """List the needs that the child can check without a job, and that some job still has."""
        wanted = dict(self.reasons)
        with suppress(*UNAVAILABLE):
            for need in self.reasons:
                active = sa.exists().where(table.c.status.in_(ACTIVE), job_rows.needs_any([need]))
                with backend.database.read() as connection:
                    if not connection.scalar(sa.select(active)):
                        del wanted[need]
        return [need for need in wanted if need not in self._retry_at]

    def update(self, missing: Mapping[str, str]) -> None:
        """Keep what the child still misses, and what is not due for another try."""
        self._retry_at = {need: at for need, at in self._retry_at.items() if at > monotonic()}
        paused = {need: self.reasons[need] for need in self._retry_at}
        self.reasons = paused | {need: storable(reason) for need, reason in missing.items()}


def pass_over(backend: Backend, ticket: Ticket, lacks: Collection[str]) -> bool:
    """Park the ticket's job if it needs any of these, with the similar jobs behind it."""

    def work(connection: sa.Connection) -> list[Row] | None:
        job = lock_job(connection, ticket.job_id)
        if not job or not set(job_rows.needs_of(job)).intersection(lacks):
            return None
        if (job.status, job.ticket) != ("queued", ticket.number):
            return []
        alike = table.select().where(job_rows.needs_any(lacks), table.c.id != job.id)
        alike = alike.filter_by(status="queued", queue=job.queue, study_id=job.study_id)
        others = connection.execute(alike.limit(MOST_PARKED).with_for_update(skip_locked=True))
        router, rows = Router(backend, connection), list(others)
        for each in job, *rows:
            router.park(each)
        if job.study_id:
            router.feed_study(job.study_id)
        return rows

    if not lacks or (others := persist(backend, work)) is None:
        return False
    backend.queue.withdraw(others)
    return True


def next_parked(router: Router, queue: str, lacks: Collection[str]) -> sa.Select[int]:
    """Select the parked jobs that a worker of this queue can run, the most urgent first."""
    query = sa.select(table.c.id).filter_by(status="queued", queue=job_rows.PARKED)
    query = query.where(router.may_serve(queue), ~job_rows.needs_any(lacks))
    return query.order_by(table.c.priority.desc(), table.c.study_id.is_not(None), table.c.id)


def take_up(backend: Backend, queue: str, lacks: Collection[str]) -> bool:
    """Queue the first parked job that this worker can run. Returns False if there is none."""
    with suppress(*UNAVAILABLE):
        with backend.database.read() as connection:
            if not connection.scalar(ANY_PARKED):
                return False
            job_id = connection.scalar(
                next_parked(Router(backend, connection), queue, lacks).limit(1)
            )
            single_waits = connection.scalar(ANY_QUEUED.filter_by(queue=queue, study_id=None))
        if job_id:
            with backend.database.write() as connection:
                job = lock_job(connection, job_id)
                if job and (job.status, job.queue) == ("queued", job_rows.PARKED):
                    first = not (job.study_id and single_waits)
                    Router(backend, connection).issue(job, first=first, queue=queue)
            return True
    return False
