"""A worker's main loop, which takes one ticket at a time for as long as it passes its checks."""

import logging
import os
import secrets
import socket
import threading
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import partial

import sqlalchemy as sa

from app.database import tables
from app.database.backend import Backend
from app.database.engine import UNAVAILABLE
from app.database.queue import Ticket
from app.jobs import assigning, job_rows, worker_rows
from app.jobs.janitor import ROUNDS_PER_TIMEOUT, Janitor
from app.jobs.routing import CLIENT_PREFIX
from workers import cohort, lacks, lease
from workers.attempt import Attempt
from workers.child_process import TrainingProcess
from workers.state import WorkerState, child_problem, disk_problem

log = logging.getLogger("optbench")
IDLE_POLL_SECONDS = 0.08
EAGER_POLL_SECONDS = 0.004  # just after the last job, while DBOS frees the slot
RECHECK_SECONDS = 2
RESPAWN_SECONDS = 15  # after a child that could not start


class Supervisor:
    def __init__(
        self,
        backend: Backend,
        child: TrainingProcess,
        queue: str | None,
        stopping: threading.Event,
    ) -> None:
        self._backend, self._child, self._stopping = backend, child, stopping
        self._id = f"{socket.gethostname()[:32]}-{secrets.token_hex(3)}"
        self._queue = queue or child.device.partition(":")[0]
        queued = sa.select(tables.jobs.c.id).filter_by(status="queued", queue=self._queue)
        self._waiting = queued.limit(1)
        self._status = "starting"
        self._problem: str | None = None
        self._next_check = 0.0
        self._reported: object = None
        self._state = WorkerState(backend.settings)
        self._slot = threading.Lock()  # held by whichever thread is using the child
        self._freed = threading.Event()
        self._beating = threading.Lock()

    def run(self) -> None:
        """Take jobs until `stopping` is set."""
        for target in self._keep_beating, partial(Janitor(self._backend).run, self._stopping):
            threading.Thread(target=target, daemon=True).start()
        self._wait_until_ready()
        if not self._stopping.is_set():
            self._backend.queue.listen(self._queue, self._id, self._take)
            self._gather_assigned()
            child = self._child
            log.info(
                "worker %s is ready on %s (threads: %d)", self._id, child.device, child.threads
            )
            self._watch()
        with self._slot, self._beating, suppress(*UNAVAILABLE):
            self._child.kill()
            with self._backend.database.write() as connection:
                worker_rows.remove(connection, self._id)

    def _watch(self) -> None:
        """While idle, look for queued work and check the worker."""
        pause = IDLE_POLL_SECONDS
        while not self._stopping.is_set():
            if self._freed.wait(pause):
                self._freed.clear()
                pause = EAGER_POLL_SECONDS
            else:
                pause = min(2 * pause, IDLE_POLL_SECONDS)
            if self._slot.locked():
                continue
            if self._has_ticket_waiting():
                self._backend.queue.wake(self._queue)
            elif time.monotonic() >= self._next_check and self._slot.acquire(blocking=False):
                try:
                    if self._check():
                        self._gather_assigned()
                        self._requeue_parked()
                finally:
                    self._slot.release()

    def _has_ticket_waiting(self) -> bool:
        waiting = self._waiting
        if lacking := self._state.lacks.reasons:
            waiting = waiting.where(~job_rows.needs_any(lacking))
        with suppress(*UNAVAILABLE), self._backend.database.engine.connect() as connection:
            return bool(connection.scalar(waiting))
        return False

    def _take(self, tickets: Iterable[Ticket]) -> None:
        """Run each ticket's job. No other is drawn meanwhile, so a worker pauses here."""
        with self._slot:
            for ticket in tickets:
                if not self._stopping.is_set() and self._check():
                    self._work(ticket)
                else:
                    lease.decline(self._backend, ticket)
                if self._problem or not self._child.alive:
                    self._wait_until_ready()
                if self._stopping.is_set():
                    break
                self._report(self._status, self._problem)
                self._requeue_parked()
        if self._stopping.is_set():
            threading.Event().wait()  # the process is about to exit
        self._freed.set()

    def _work(self, ticket: Ticket) -> None:
        backend, state = self._backend, self._state
        lacking = state.lacks.reasons
        if lacks.pass_over(backend, ticket, lacking):
            return
        if leases := cohort.claim(backend, ticket, self._id, state.cohort_limits, lacking):
            Attempt(backend, leases, self._child, state, self._stopping).run()

    def _gather_assigned(self) -> None:
        if self._queue.startswith(CLIENT_PREFIX):
            assigning.gather(self._backend, self._queue)

    def _requeue_parked(self) -> None:
        if lacks.take_up(self._backend, self._queue, self._state.lacks.reasons):
            self._next_check = 0  # look again soon, in case another worker draws that ticket

    def _wait_until_ready(self) -> None:
        while not self._stopping.is_set() and not self._check():
            self._stopping.wait(self._next_check - time.monotonic())

    def _check(self) -> bool:
        """Tell whether the worker can take a job. After a problem, pause between checks."""
        if self._problem and time.monotonic() < self._next_check:
            return False
        while True:
            if not self._child.alive:
                self._child = TrainingProcess(self._child.device, self._child.threads)
            problem = disk_problem(self._backend) or child_problem(
                self._backend, self._child, self._state, self._stopping
            )
            if problem or self._child.alive:  # or else a plug-in's import has ended it
                break
        pause = RECHECK_SECONDS if self._child.alive else RESPAWN_SECONDS
        self._next_check = time.monotonic() + pause
        if not self._stopping.is_set():
            self._report("paused" if problem else "idle", problem)
        return not problem

    def _report(self, status: str, problem: str | None) -> None:
        """Note the worker's status, and write it at once if anything has changed."""
        if problem and not self._problem:
            log.warning("worker %s takes no jobs: %s", self._id, problem)
        self._status, self._problem = status, problem
        if (news := (status, problem, self._state.lacks.reasons)) != self._reported:
            self._reported = news
            with suppress(*UNAVAILABLE):
                self._beat()

    def _keep_beating(self) -> None:
        """Send heartbeats, from a thread that no slow sweep can hold up."""
        while not self._stopping.is_set():
            try:
                with suppress(*UNAVAILABLE):  # the janitor logs an outage
                    self._beat()
            except Exception:
                log.exception("a heartbeat failed")
            self._stopping.wait(self._backend.settings.worker_timeout_seconds / ROUNDS_PER_TIMEOUT)

    def _beat(self) -> None:
        with self._beating:  # read inside, or an older state could be written last
            row = {
                "id": self._id,
                "host": socket.gethostname(),
                "pid": os.getpid(),
                "device": self._child.device,
                "threads": self._child.threads,
                "queue": self._queue,
                "state": self._status,
                "problem": self._problem,
                "eager": dict(self._state.eager),
                "lacks": self._state.lacks.reasons,
            }
            if not self._stopping.is_set():
                with self._backend.database.write() as connection:
                    worker_rows.beat(connection, row)
        if (health_file := self._backend.settings.health_file) and self._status == "idle":
            health_file.touch()
