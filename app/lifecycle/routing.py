"""Which queue a job waits on, and its place there."""

from collections import Counter
from typing import Any

import sqlalchemy as sa

from app.lifecycle.backend import Backend
from app.queue import Ticket
from app.spec.job import MAX_PRIORITY
from app.store import jobs, workers
from app.store.database import Row
from app.store.tables import jobs as job_table


def study_queue(study_id: int) -> str:
    """The queue of workers that run one study and nothing else."""
    return f"study-{study_id}"


class Router:
    """Issues tickets within one transaction, by the workers that are live in it."""

    def __init__(self, backend: Backend, connection: sa.Connection) -> None:
        self._queue, self.connection = backend.queue, connection
        self._starts_gpu_worker = backend.starts_gpu_worker
        every = workers.every(connection, backend.settings.worker_timeout_seconds)
        self._live = [worker for worker in every if worker.live]
        self._served = Counter(worker.queue for worker in self._live if not worker.problem)

    @property
    def gpu_is_live(self) -> bool:
        """Or about to be: a study that chose the CPU meanwhile would never find a worker."""
        return "cuda" in self._served or (self._starts_gpu_worker and "cpu" not in self._served)

    def count_workers(self, queue: str) -> int:
        return self._served[queue]

    def route(self, device: str, study_id: int | None, current: str | None) -> str:
        if study_id and study_queue(study_id) in self._served:
            return study_queue(study_id)
        if device != "any":
            return device
        if current and current in self._served:
            return current
        return "cuda" if "cuda" in self._served else "cpu"

    def issue(self, job: Row, *, first: bool = False, **columns: Any) -> None:
        """Queue `job` on a new ticket. With `first` it goes ahead of others of its priority."""
        ticket = Ticket(job.id, job.ticket + 1)
        queue = self.route(job.device, job.study_id, job.queue)
        columns |= {"status": "queued", "ticket": ticket.number, "queue": queue}
        jobs.update(self.connection, job.id, **columns, worker_id=None, stage=None)
        # Single jobs go before a study's, so that no study starves them.
        turn = 1 if first else 3 if job.study_id else 2
        self._queue.put(self.connection, ticket, queue, 3 * (MAX_PRIORITY - job.priority) + turn)

    def take_back(self, job: Row) -> None:
        """Queue a running job again: at the front, unless its turn had not come."""
        if job.stage != jobs.WAITING or job.ticket:
            self.issue(job, first=job.stage != jobs.WAITING)
        else:
            jobs.update(self.connection, job.id, status="queued", worker_id=None, stage=None)
            self.feed_study(job.study_id)

    def feed_study(self, study_id: int) -> None:
        """Give tickets to a study's next few jobs.

        Studies then take turns, and a large one is quick to submit, move and cancel.
        """
        queued = (job_table.c.study_id == study_id) & (job_table.c.status == "queued")
        waiting = sa.select(sa.func.count()).where(queued, job_table.c.ticket > 0)
        room = 2 * len(self._live) + 2 - self.connection.execute(waiting).scalar_one()
        if room > 0:
            query = job_table.select().where(queued, job_table.c.ticket == 0).order_by("id")
            for job in self.connection.execute(query.limit(room).with_for_update()).all():
                self.issue(job)

    def why_waiting(self, job: Row) -> str | None:
        """What keeps a queued job from running, if it is more than the jobs ahead of it."""
        if job.status != "queued" or self.route(job.device, job.study_id, None) in self._served:
            return None
        for worker in self._live:
            if worker.problem and job.device in ("any", worker.queue):
                return f"no live worker can run it: worker {worker.id}: {worker.problem}"
        if job.device == "any":
            return "no live worker can run it; start one with `optbench worker`"
        return (
            f"no live worker can run it: it needs a {job.device} worker; "
            f"start one with `optbench worker --device {job.device}`"
        )
