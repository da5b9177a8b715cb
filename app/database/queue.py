"""Queues jobs durably. This is the only module that imports DBOS.

A job is queued by a ticket, which is one DBOS workflow. The job's row says which of its tickets is
valid. Whatever goes wrong, the remedy is to issue a new ticket, after which the older ones can
claim nothing.
"""

import logging
import time
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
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
ENDED = ["SUCCESS", "ERROR", "CANCELLED", "MAX_RECOVERY_ATTEMPTS_EXCEEDED"]


class Ticket(NamedTuple):
    job_id: int
    number: int

    @property
    def workflow_id(self) -> str:
        return f"{self.job_id}.{self.number}"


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
            Ticket(*map(int, w.workflow_id.split("."))): None
            if w.status in ENDED
            else w.executor_id
            for w in workflows
        }

    def in_order(self, connection: sa.Connection) -> Sequence[Row]:
        """List each live ticket's workflow id, queue and order, as of the caller's snapshot."""
        names = "workflow_uuid", "queue_name", "priority", "created_at", "status"
        schema = None if self._database.is_sqlite else "dbos"
        table = sa.table("workflow_status", *map(sa.column, names), schema=schema).c
        query = sa.select(table.workflow_uuid, table.queue_name, table.priority)
        query = query.where(table.status.in_(("ENQUEUED", "PENDING")))
        return connection.execute(query.order_by(table.priority, table.created_at)).all()

    def forget(self, tickets: list[Ticket]) -> None:
        self._client.delete_workflows([ticket.workflow_id for ticket in tickets])

    def withdraw(self, jobs: Iterable[Row]) -> None:
        """Delete these jobs' tickets, which would stay for ever on a queue that nobody serves."""
        if tickets := [Ticket(job.id, job.ticket) for job in jobs if job.ticket]:
            with suppress(*UNAVAILABLE):  # a ticket that stays is harmless
                self.forget(tickets)

    def listen(self, queue: str, worker_id: str, handle: Callable[[Ticket], None]) -> None:
        """Call `handle` for one ticket at a time, on another thread, until the process ends."""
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
            handle(Ticket(job_id, number))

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
