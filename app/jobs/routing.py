"""Decides which queue a job waits on, and its place there."""

from collections import Counter
from typing import Any

import sqlalchemy as sa

from app.database.backend import Backend
from app.database.engine import Row
from app.database.queue import Ticket
from app.database.tables import assignments
from app.database.tables import jobs as job_table
from app.jobs import job_rows, worker_rows
from optbench.schema.job import MAX_PRIORITY

STUDY_PREFIX = "study-"
CLIENT_PREFIX = "client-"  # of the queue of a client's own workers
QUEUES = {"any": ("cpu", "cuda"), "cpu": ("cpu",), "cuda": ("cuda",)}  # for a job's device
_IS_QUEUED = (job_table.c.study_id == sa.bindparam("study_id")) & (job_table.c.status == "queued")
_WITH_TICKETS = sa.select(job_table.c.queue, *job_rows.NEEDS).where(
    _IS_QUEUED, job_table.c.ticket > 0
)
_NEXT_WITHOUT = (
    sa.select(*job_table.c["id", "ticket", "device", "study_id", "queue", "priority"])
    .where(_IS_QUEUED, job_table.c.ticket == 0)
    .order_by(job_table.c.id)
    .limit(sa.bindparam("room"))
    .with_for_update()
)


def study_queue(study_id: int) -> str:
    """Name the queue of the workers that run one study and nothing else."""
    return f"{STUDY_PREFIX}{study_id}"


class Router:
    """Issues tickets within one transaction, given the workers that were live when it began."""

    def __init__(self, backend: Backend, connection: sa.Connection) -> None:
        self._queue, self.connection = backend.queue, connection
        self._starts_gpu_worker = backend.starts_gpu_worker
        every = worker_rows.every(connection, backend.settings.worker_timeout_seconds)
        self._live = [worker for worker in every if worker.live]
        self._served = Counter(worker.queue for worker in self._live if not worker.problem)
        self.clients = {w.queue for w in self._live if w.queue.startswith(CLIENT_PREFIX)}
        self._owners: dict[int, str | None] = {}  # by study

    @property
    def gpu_is_live(self) -> bool:
        """Tell whether a GPU worker is live, or about to be started.

        A study that chose the CPU while that worker started would never find a worker.
        """
        return "cuda" in self._served or (self._starts_gpu_worker and "cpu" not in self._served)

    def count_workers(self, job: Row) -> int:
        """Count the workers on the job's queue that can run it."""
        return sum(w.queue == job.queue and not _obstacle(w, job) for w in self._live)

    def may_serve(self, queue: str) -> sa.ColumnElement[bool]:
        """Build the condition for the jobs that a worker of that queue may take up."""
        if queue.startswith(STUDY_PREFIX):
            return job_table.c.study_id == int(queue.removeprefix(STUDY_PREFIX))
        if queue.startswith(CLIENT_PREFIX):
            return _is_assigned({queue})
        private = [name for name in self._served if name.startswith(STUDY_PREFIX)]
        has_own_workers = job_table.c.study_id.is_not(None) & sa.or_(
            sa.false(), *map(self.may_serve, private)
        )
        if self.clients:
            has_own_workers |= _is_assigned(self.clients)
        return job_table.c.device.in_(("any", queue)) & ~has_own_workers

    def route(self, device: str, study_id: int | None, current: str | None) -> str:
        """Choose a job's queue: its client's, its study's, its device's, or one with workers."""
        if current and current in self.clients:
            return current
        if study_id and (owner := self._client_of(study_id)):
            return owner
        if study_id and study_queue(study_id) in self._served:
            return study_queue(study_id)
        if device != "any":
            return device
        if current and current in self._served:
            return current
        return "cuda" if "cuda" in self._served else "cpu"

    def issue(
        self, job: Row, *, first: bool = False, queue: str | None = None, **columns: Any
    ) -> None:
        """Queue `job` on a new ticket. With `first` it goes ahead of others of its priority."""
        ticket = Ticket(job.id, job.ticket + 1)
        queue = queue or self.route(job.device, job.study_id, job.queue)
        columns |= {"status": "queued", "ticket": ticket.number, "queue": queue}
        job_rows.update(self.connection, job.id, **columns, worker_id=None, stage=None)
        # Single jobs go before a study's, so that no study starves them.
        turn = 1 if first else 3 if job.study_id else 2
        self._queue.put(self.connection, ticket, queue, 3 * (MAX_PRIORITY - job.priority) + turn)

    def take_back(self, job: Row) -> None:
        """Queue a running job again: at the front, unless its turn had not come."""
        if job.stage != job_rows.WAITING or job.ticket:
            self.issue(job, first=job.stage != job_rows.WAITING)
        else:
            job_rows.update(self.connection, job.id, status="queued", worker_id=None, stage=None)
            self.feed_study(job.study_id)

    def park(self, job: Row, **columns: Any) -> None:
        """Set a job aside with no valid ticket, until a worker that has what it needs takes it."""
        columns |= {"status": "queued", "ticket": job.ticket + 1, "queue": job_rows.PARKED}
        job_rows.update(self.connection, job.id, **columns, worker_id=None, stage=None)

    def feed_study(self, study_id: int) -> None:
        """Give tickets to a study's next few jobs.

        With only a few tickets each, studies take turns, and a large one is quick to submit, move
        and cancel.
        """
        rows = self.connection.execute(_WITH_TICKETS, {"study_id": study_id}).all()
        parked = [tuple(needs) for queue, *needs in rows if queue == job_rows.PARKED]
        if (room := 2 * len(self._live) + 2 - (len(rows) - len(parked))) > 0:
            query = _NEXT_WITHOUT
            if parked:  # more jobs with those needs would be parked too, and hold up the rest
                query = query.where(sa.tuple_(*job_rows.NEEDS).not_in(set(parked)))
            for job in self.connection.execute(query, {"study_id": study_id, "room": room}).all():
                self.issue(job)

    def why_waiting(self, job: Row) -> str | None:
        """Say why no live worker can run a queued job, or None if it only waits its turn."""
        if job.status != "queued":
            return None
        own = study_queue(job.study_id) if job.study_id else None
        queues = {own} if own in self._served else {own, *QUEUES[job.device]}
        if self.clients:
            work = {"study_id": job.study_id} if job.study_id else {"job_id": job.id}
            queues = {*self._assigned_to(**work)} or queues
        obstacles = [(w.id, _obstacle(w, job)) for w in self._live if w.queue in queues]
        if not all(obstacle for _, obstacle in obstacles):
            return None
        if obstacles:
            return "no live worker can run it: worker {}: {}".format(*obstacles[0])
        if job.device == "any":
            return "no live worker can run it; start one with `optbench worker`"
        return (
            f"no live worker can run it: it needs a {job.device} worker; "
            f"start one with `optbench worker --device {job.device}`"
        )

    def why_study_waits(self, study_id: int) -> str | None:
        """Say why no live worker can run one of a study's queued jobs, if that is so."""
        kinds = sa.select(*job_table.c["status", "study_id", "device"], *job_rows.NEEDS).distinct()
        queued = self.connection.execute(kinds.filter_by(study_id=study_id, status="queued"))
        return min(filter(None, map(self.why_waiting, queued)), default=None)

    def _client_of(self, study_id: int) -> str | None:
        if self.clients and study_id not in self._owners:
            self._owners[study_id] = min(self._assigned_to(study_id=study_id), default=None)
        return self._owners.get(study_id)

    def _assigned_to(self, **work: int) -> set[str]:
        """Name the queues of the live clients that have this job or study."""
        query = sa.select(assignments.c.queue).filter_by(**work)
        return self.clients.intersection(self.connection.scalars(query))


def _is_assigned(queues: set[str]) -> sa.ColumnElement[bool]:
    theirs = assignments.c.queue.in_(queues)
    by_job = sa.exists().where(theirs, assignments.c.job_id == job_table.c.id)
    return by_job | sa.exists().where(theirs, assignments.c.study_id == job_table.c.study_id)


def lacks_for(worker: Row, job: Row) -> list[str]:
    return [need for need in job_rows.needs_of(job) if need in worker.lacks] if worker.lacks else []


def _obstacle(worker: Row, job: Row) -> str | None:
    lacks = (f"it lacks the {need}: {worker.lacks[need]}" for need in lacks_for(worker, job))
    return worker.problem or next(lacks, None)
