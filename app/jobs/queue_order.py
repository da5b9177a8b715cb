"""Predicts the order in which the queued jobs will start, if nothing more urgent arrives."""

import heapq
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from itertools import count
from typing import NamedTuple

import sqlalchemy as sa

from app.database.backend import Backend
from app.database.engine import Row
from app.database.queue import Ticket
from app.database.tables import jobs
from app.jobs.job_rows import NEEDS
from app.jobs.routing import Router

COLUMNS = *jobs.c["id", "ticket", "study_id", "device"], *NEEDS


class Place(NamedTuple):
    queue: str
    number: int  # 1 is next


class Waiting(NamedTuple):
    """Stands for a ticket in a queue, and sorts as the queue does."""

    order: float
    arrival: int
    job: Row


def queue_order(backend: Backend, connection: sa.Connection) -> dict[int, Place | None]:
    """Map each queued job to its place, the next ones first, or to None if no worker can run it."""
    query = sa.select(*COLUMNS).filter_by(status="queued").order_by(jobs.c.id)
    queued = connection.execute(query).all()
    holders = {Ticket(job.id, job.ticket).workflow_id: job for job in queued if job.ticket}
    lines: dict[str, list[Waiting]] = defaultdict(list)
    for arrival, (workflow_id, queue, order) in enumerate(backend.queue.in_order(connection)):
        if job := holders.pop(workflow_id, None):
            lines[queue].append(Waiting(order, arrival, job))
    # A study gives no ticket to more jobs of a kind that was passed over.
    passed_over = {_kind(job) for job in holders.values()}
    backlogs: dict[int, deque[Row]] = defaultdict(deque)
    for job in queued:
        if not job.ticket and _kind(job) not in passed_over:
            backlogs[job.study_id].append(job)
    router = Router(backend, connection)
    in_line = {waiting.job.study_id for line in lines.values() for waiting in line}
    for study_id in sorted(backlogs.keys() - in_line):  # the janitor is about to give it tickets
        job = backlogs[study_id].popleft()
        lines[router.route(job.device, study_id, None)].append(Waiting(float("inf"), job.id, job))
    # A study issues its next ticket when a trial is claimed, but only when a seed ends. So each
    # running seed is still due to add one.
    ending = sa.select(jobs.c.study_id).filter_by(status="running", rung=None).order_by(jobs.c.id)
    due = connection.scalars(ending).all()
    placed = sorted(
        (number, queue, job_id)
        for queue, line in lines.items()
        for number, job_id in enumerate(_take_turns(line, backlogs, due), 1)
    )
    places: dict[int, Place | None] = {job_id: Place(queue, n) for n, queue, job_id in placed}
    return places | {job.id: None for job in queued if job.id not in places}


def _take_turns(
    line: list[Waiting], backlogs: dict[int, deque[Row]], due: Sequence[int | None]
) -> Iterator[int]:
    """Yield the ids of a queue's jobs in the order in which they will start.

    When a study's job ends, its next one joins the back of the line, as in `Router.feed_study`.
    """
    arrivals = count(max(each.arrival for each in line) + 1)
    # Keep each study's last order, as an earlier one may be that of a retry, which goes first.
    orders = {each.job.study_id: each.order for each in line}

    def feed(study_id: int | None) -> None:
        if study_id and study_id in orders and backlogs[study_id]:
            job = backlogs[study_id].popleft()
            heapq.heappush(line, Waiting(orders[study_id], next(arrivals), job))

    heapq.heapify(line)
    for study_id in due:
        feed(study_id)
    while line:
        job = heapq.heappop(line).job
        yield job.id
        feed(job.study_id)


def _kind(job: Row) -> tuple[object, ...]:
    return job.study_id, *job[-len(NEEDS) :]
