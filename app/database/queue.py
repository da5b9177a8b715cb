"""Queues jobs durably. This is the only module that imports DBOS.

A job is queued by a ticket, which is one DBOS workflow. The job's row says which of its tickets is
valid. Whatever goes wrong, the remedy is to issue a new ticket, after which the older ones can
claim nothing.
"""

import logging
import time
from collections.abc import Callable, Generator, Iterable, Sequence
from contextlib import closing, suppress
from typing import NamedTuple

import sqlalchemy as sa
from dbos import DBOS, DBOSClient, DBOSPortableJSONSerializer
from dbos import error as dbos_error

from app.database.engine import UNAVAILABLE, Database, Row

APPLICATION = "optbench"
VERSION = "1"  # fixed, or an upgrade would strand queued jobs
WORKFLOW = "train"
# Polling is only a fallback: an idle worker watches the jobs table, which is far cheaper, and calls
# `wake`.
POLL_SECONDS = 1.0
RETRY_SECONDS = 0.5
ENDED = ["SUCCESS", "ERROR", "CANCELLED", "MAX_RECOVERY_ATTEMPTS_EXCEEDED"]
IS_LIVE = sa.text("status IN ('ENQUEUED', 'PENDING')")  # SQLite's index needs these very words


class Ticket(NamedTuple):
    job_id: int
    number: int

    @property
    def workflow_id(self) -> str:
        return f"{self.job_id}.{self.number}"

    @classmethod
    def of(cls, workflow_id: str) -> "Ticket":
        return cls(*map(int, workflow_id.split(".")))


class Queue:
    def __init__(self, database: Database) -> None:
        self._database, self._last_put = database, 0.0
        self._client = DBOSClient(
            system_database_engine=database.engine,
            serializer=DBOSPortableJSONSerializer(),
            application_name=APPLICATION,
            lazy=True,
            retry_connection_errors=False,
        )
        names = "workflow_uuid", "queue_name", "priority", "created_at", "status", "executor_id"
        schema = None if database.is_sqlite else "dbos"
        self._table = sa.table("workflow_status", *map(sa.column, names), schema=schema)

    def migrate(self) -> None:
        DBOS.migrate(self._database.url.render_as_string(hide_password=False))

    def put(self, connection: sa.Connection, ticket: Ticket, queue: str, order: int) -> None:
        """Enqueue in the caller's transaction. A lower `order`, from 1, runs first."""
        # DBOS orders tickets by their millisecond, and PostgreSQL gives equal ones in any order.
        if not self._database.is_sqlite:
            time.sleep(max(0, self._last_put + 0.001 - time.monotonic()))
        self._client.enqueue_in_transaction(
            connection,
            {
                "workflow_name": WORKFLOW,
                "workflow_id": ticket.workflow_id,
                "queue_name": queue,
                "priority": order,
                "app_version": VERSION,
            },
            *ticket,
        )
        self._last_put = time.monotonic()

    def taken(self) -> dict[Ticket, str | None]:
        """Map each ticket that has left the queue to the worker that holds it, or else None."""
        workflows = self._client.list_workflows(
            status=["PENDING", *ENDED], load_input=False, load_output=False, limit=2000
        )
        return {
            Ticket.of(w.workflow_id): None if w.status in ENDED else w.executor_id
            for w in workflows
        }

    def in_order(self, connection: sa.Connection) -> Sequence[Row]:
        """List each live ticket's workflow id, queue and order, as of the caller's snapshot."""
        table = self._table.c
        query = sa.select(table.workflow_uuid, table.queue_name, table.priority).where(IS_LIVE)
        return connection.execute(query.order_by(table.priority, table.created_at)).all()

    def forget(self, tickets: list[Ticket]) -> None:
        self._client.delete_workflows([ticket.workflow_id for ticket in tickets])

    def withdraw(self, jobs: Iterable[Row]) -> None:
        """Delete these jobs' tickets, which would stay for ever on a queue that nobody serves."""
        if tickets := [Ticket(job.id, job.ticket) for job in jobs if job.ticket]:
            with suppress(*UNAVAILABLE):  # a ticket that stays is harmless
                self.forget(tickets)

    def drain(self, first: Ticket, queue: str, worker_id: str) -> Generator[Ticket, None, None]:
        """Yield a ticket that DBOS has handed to this worker, and then draw the others in turn.

        DBOS takes three transactions and two threads for each ticket, which cost more than a short
        job. A drawn ticket is marked as DBOS would mark it, so the janitor sees no difference.
        """
        table = self._table.c
        in_queue = sa.and_(IS_LIVE, table.queue_name == queue)
        head = sa.select(table.workflow_uuid).where(in_queue, table.status == "ENQUEUED")
        head = head.order_by(table.priority, table.created_at).limit(1)
        head = head.with_for_update(skip_locked=True).correlate(None)
        draw = self._table.update().where(table.workflow_uuid == head.scalar_subquery())
        draw = draw.values(status="PENDING", executor_id=worker_id).returning(table.workflow_uuid)
        # This also ends a ticket whose draw lost its reply, so that the janitor issues another.
        end = self._table.update().where(in_queue, table.workflow_uuid != first.workflow_id)
        end = end.filter_by(status="PENDING", executor_id=worker_id).values(status="SUCCESS")

        def exchange(is_last: bool) -> str | None:
            while True:
                with suppress(*UNAVAILABLE), self._database.write() as connection:
                    connection.execute(end)
                    return None if is_last else connection.scalar(draw)
                time.sleep(RETRY_SECONDS)

        yield first
        while drawn := exchange(is_last=False):
            try:
                yield Ticket.of(drawn)
            except GeneratorExit:
                exchange(is_last=True)
                raise

    def listen(
        self, queue: str, worker_id: str, handle: Callable[[Iterable[Ticket]], None]
    ) -> None:
        """Call `handle` on another thread whenever tickets wait, until the process ends.

        It holds each ticket until it asks for the next.
        """
        DBOS(
            config={
                "name": APPLICATION,
                "system_database_engine": self._database.engine,
                "application_version": VERSION,
                "executor_id": worker_id,
                "serializer": DBOSPortableJSONSerializer(),
                "run_migrations": False,
                "use_listen_notify": False,
                "log_level": "ERROR",
            }
        )

        @DBOS.step()  # only a step may enqueue
        def run_ticket(job_id: int, number: int) -> None:
            with closing(self.drain(Ticket(job_id, number), queue, worker_id)) as tickets:
                handle(tickets)

        @DBOS.workflow(name=WORKFLOW)
        def train(job_id: int, number: int) -> None:
            run_ticket(job_id, number)

        self._client.register_queue(queue, worker_concurrency=1, polling_interval_sec=POLL_SECONDS)
        DBOS.logger.addFilter(_is_worth_logging)
        DBOS.listen_queues([queue])
        DBOS.launch()

    def wake(self, queue: str) -> None:
        DBOS.wake_queue(queue)


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """Drop DBOS's error about a ticket that was deleted while a worker held it, which is normal."""
    gone = dbos_error.DBOSNonExistentWorkflowError
    return not (record.exc_info and isinstance(record.exc_info[1], gone))
