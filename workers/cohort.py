"""Which of a study's tuning trials a worker holds at once, and when it gives them back."""

import math
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress

import sqlalchemy as sa

from app.database.backend import Backend
from app.database.engine import UNAVAILABLE, Row
from app.database.queue import Ticket
from app.database.tables import jobs as table
from app.jobs import job_rows, reuse, worker_rows
from app.jobs.ending import lock_job
from app.jobs.repeats import read_superseded
from app.jobs.routing import Router, lacks_for
from optbench.schema.job_results import ACTIVE
from workers.lacks import next_parked
from workers.lease import Lease, persist, starting

LARGEST = 24  # torch has 32 streams
TURN_SECONDS = 1  # for this long a cohort makes way only for more urgent jobs
HELD = (
    table.select()
    .filter_by(**{name: sa.bindparam(name) for name in ("status", "claim", "worker_id")})
    .order_by(table.c.id != sa.bindparam("first"), table.c.id)
)


def claim(
    backend: Backend,
    ticket: Ticket,
    worker_id: str,
    limits: Mapping[int, int],
    lacks: Collection[str] = (),
) -> list[Lease]:
    """Claim the ticket's job and the trials that join it. `limits` caps their number, by study."""

    def work(connection: sa.Connection) -> list[Lease]:
        held = {"status": "running", "claim": ticket.workflow_id, "worker_id": worker_id}
        job = lock_job(connection, ticket.job_id)
        if job and (job.status, job.ticket) == ("queued", ticket.number):
            job_rows.update(connection, job.id, **held, stage="starting", **starting(job))
            # A trial that has failed runs alone, so that it cannot make others fail.
            if job.rung is not None and not job.failures:
                router = Router(backend, connection)
                if others := _companions(router, job, limits.get(job.study_id, LARGEST), lacks):
                    joining = table.update().where(table.c.id.in_(others))
                    connection.execute(joining.values(**held, stage=job_rows.WAITING))
                    router.feed_study(job.study_id)
        # Read back, so that a claim whose reply was lost finds the same jobs.
        rows = connection.execute(HELD, held | {"first": ticket.job_id}).all()
        offers, superseded = reuse.offers(connection, rows), read_superseded(connection)
        return [Lease(backend, job, offers.get(job.id, {}), superseded) for job in rows]

    leases = persist(backend, work)
    backend.queue.withdraw(lease.job for lease in leases[1:])
    return leases


def _companions(router: Router, first: Row, limit: int, lacks: Collection[str]) -> Sequence[int]:
    """Pick queued trials, up to this worker's share of the study's unfinished ones."""
    trials = sa.select(table.c.id).where(table.c.rung.is_not(None), ~job_rows.needs_any(lacks))
    trials = trials.filter_by(study_id=first.study_id)
    sharers = max(1, router.count_workers(first))
    unfinished = trials.where(table.c.status.in_(ACTIVE)).limit(limit * sharers)
    share = math.ceil(len(router.connection.execute(unfinished).all()) / sharers)
    free = trials.filter_by(status="queued", failures=0).order_by(table.c.id)
    return router.connection.scalars(free.limit(share - 1)).all()


def lost_jobs(backend: Backend, leases: list[Lease]) -> set[int]:
    """Find the jobs that were cancelled or moved. In an outage, leave that to the next write."""
    ids = {lease.job.id for lease in leases}
    if ids:
        held = sa.select(table.c.id).where(table.c.id.in_(ids))
        held = held.filter_by(status="running", claim=leases[0].job.claim)
        with suppress(*UNAVAILABLE), backend.database.engine.connect() as connection:
            return ids - set(connection.scalars(held))
    return set()


def must_make_way(backend: Backend, first: Row, age: float, lacks: Collection[str] = ()) -> bool:
    """Tell whether the waiting trials hold up other work, or could be running elsewhere."""
    queued = sa.select(table.c.id).filter_by(status="queued", queue=first.queue)
    queued = queued.where(~job_rows.needs_any(lacks))
    is_rival = table.c.study_id != first.study_id if age > TURN_SECONDS else sa.false()
    goes_first = (table.c.priority > first.priority) | (
        (table.c.priority == first.priority) & (table.c.study_id.is_(None) | is_rival)
    )
    with suppress(*UNAVAILABLE), backend.database.read() as connection:
        parked = next_parked(Router(backend, connection), first.queue, lacks)
        if connection.scalar(parked.where(goes_first).limit(1)):
            return True
        if connection.scalar(queued.limit(1)):
            return bool(connection.scalar(queued.where(goes_first).limit(1)))
        busy = set(connection.scalars(sa.select(table.c.worker_id).filter_by(status="running")))
        return any(
            worker.live and (worker.queue, worker.state) == (first.queue, "idle")
            for worker in worker_rows.every(connection, backend.settings.worker_timeout_seconds)
            if worker.id not in busy and not lacks_for(worker, first)
        )
    return False
