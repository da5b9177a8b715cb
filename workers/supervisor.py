"""A worker: takes one ticket at a time, for as long as it is fit to."""

import logging
import os
import secrets
import socket
import threading
import time
from contextlib import suppress

import sqlalchemy as sa

from app.lifecycle.backend import Backend
from app.lifecycle.janitor import Janitor
from app.lifecycle.routing import study_queue
from app.queue import Ticket
from app.store import tables, workers
from app.store.database import UNAVAILABLE
from workers import cohort, lease
from workers.attempt import Attempt, Lessons
from workers.child_process import ChildProcess
from workers.fitness import child_problem, disk_problem

log = logging.getLogger("optbench")
IDLE_POLL_SECONDS = 0.08
EAGER_POLL_SECONDS = 0.004  # just after a job, while DBOS frees the slot
RECHECK_SECONDS = 2
RESPAWN_SECONDS = 15  # after a child that could not start


class Supervisor:
    def __init__(
        self,
        backend: Backend,
        child: ChildProcess,
        study_id: int | None,
        stopping: threading.Event,
    ) -> None:
        self._backend, self._child, self._stopping = backend, child, stopping
        self._id = f"{socket.gethostname()[:32]}-{secrets.token_hex(3)}"
        self._queue = study_queue(study_id) if study_id else child.device.partition(":")[0]
        self._state = "starting"
        self._problem: str | None = None
        self._lessons = Lessons()
        self._slot = threading.Lock()  # held by whichever thread is using the child
        self._freed = threading.Event()
        self._beating = threading.Lock()

    def run(self) -> None:
        """Until `stopping`."""
        janitor = Janitor(self._backend)
        threading.Thread(target=janitor.run, args=(self._beat, self._stopping), daemon=True).start()
        self._become_fit()
        if not self._stopping.is_set():
            self._backend.queue.listen(self._queue, self._id, self._take)
            child = self._child
            log.info(
                "worker %s is ready on %s (threads: %d)", self._id, child.device, child.threads
            )
            self._watch()
        with self._slot, self._beating, suppress(*UNAVAILABLE):
            self._child.kill()
            with self._backend.database.write() as connection:
                workers.remove(connection, self._id)

    def _watch(self) -> None:
        """While idle, look out for work and for trouble."""
        waiting = sa.select(tables.jobs.c.id).filter_by(status="queued", queue=self._queue).limit(1)
        checked, pause = time.monotonic(), IDLE_POLL_SECONDS
        while not self._stopping.is_set():
            if self._freed.wait(pause):
                self._freed.clear()
                pause = EAGER_POLL_SECONDS
            else:
                pause = min(2 * pause, IDLE_POLL_SECONDS)
            if self._slot.locked():
                continue
            with suppress(*UNAVAILABLE), self._backend.database.engine.connect() as connection:
                if connection.scalar(waiting):
                    self._backend.queue.wake(self._queue)
                    continue
            if time.monotonic() - checked > RECHECK_SECONDS and self._slot.acquire(blocking=False):
                try:
                    self._check()
                finally:
                    self._slot.release()
                checked = time.monotonic()

    def _take(self, ticket: Ticket) -> None:
        """DBOS hands over no other ticket until this returns, which is how a worker pauses."""
        with self._slot:
            if not self._stopping.is_set() and self._check():
                self._work(ticket)
            else:
                lease.decline(self._backend, ticket)
            if self._problem or not self._child.alive:
                self._become_fit()
        if self._stopping.is_set():
            threading.Event().wait()  # the process is about to exit
        self._freed.set()

    def _work(self, ticket: Ticket) -> None:
        if leases := cohort.claim(self._backend, ticket, self._id, self._lessons.cohort_limits):
            Attempt(self._backend, leases, self._child, self._lessons, self._stopping).run()

    def _become_fit(self) -> None:
        while not self._stopping.is_set() and not self._check():
            self._stopping.wait(RECHECK_SECONDS if self._child.alive else RESPAWN_SECONDS)

    def _check(self) -> bool:
        if not self._child.alive:
            self._child = ChildProcess(self._child.device, self._child.threads)
        problem = disk_problem(self._backend) or child_problem(
            self._backend, self._child, self._stopping
        )
        state = "paused" if problem else "idle"
        if (state, problem) != (self._state, self._problem) and not self._stopping.is_set():
            if problem and not self._problem:
                log.warning("worker %s takes no jobs: %s", self._id, problem)
            self._state, self._problem = state, problem
            with suppress(*UNAVAILABLE):
                self._beat()
        return not problem

    def _beat(self) -> None:
        row = {
            "id": self._id,
            "host": socket.gethostname(),
            "pid": os.getpid(),
            "device": self._child.device,
            "threads": self._child.threads,
            "queue": self._queue,
            "state": self._state,
            "problem": self._problem,
            "eager": dict(self._lessons.eager),
        }
        with self._beating:
            if not self._stopping.is_set():
                with self._backend.database.write() as connection:
                    workers.beat(connection, row)
        if (health_file := self._backend.settings.health_file) and self._state == "idle":
            health_file.touch()
