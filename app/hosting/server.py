"""Runs the API on uvicorn: as `optbench serve`, or briefly for one client."""

import gc
import importlib
import ipaddress
import logging
import os
import signal
import socket
import sys
import threading
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pickle import PicklingError
from typing import NamedTuple

import sqlalchemy as sa
import uvicorn

from app.children import kept_from_forks
from app.database.engine import UNAVAILABLE
from app.database.tables import jobs
from app.errors import SetupError
from app.hosting.application import create_app
from app.hosting.local_workers import LocalWorkers
from app.hosting.machine import Slot, local_workers
from app.jobs import assigning
from app.plugins.objects import KINDS, Given, Objects, registered_here
from app.service import Service
from app.settings import Settings, configure_logging, load_settings
from optbench.errors import UnsendableError
from optim import RuleError, registry

log = logging.getLogger("optbench")
# It gives the API half of a training process's CPU time. With a tenth, requests go unanswered.
API_NICENESS = 3


def serve(host: str, port: int, workers: int | None) -> None:
    """Run until SIGINT or SIGTERM. Raises `SetupError` if it cannot start."""
    configure_logging(logging.INFO)
    settings = load_settings()
    listener = _listen(host, port, settings)
    slots = local_workers(workers, settings.cache)
    server = _server(Service(settings), slots)
    # The workers' imports would take the cores from the API's last steps of start-up.
    pool = LocalWorkers(slots, once=lambda: server.started)
    # Training comes first. On Linux this lowers only this thread and those that it starts, so
    # the pool's thread still starts workers at full priority.
    if slots and sys.platform == "linux":
        os.nice(API_NICENESS)
    log.info("serving on %s with %d local workers", _url(listener), len(slots))
    threading.Thread(target=_preload, daemon=True).start()
    # uvicorn raises the signal again once it has stopped, and the workers must be stopped too.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with suppress(KeyboardInterrupt):
            server.run([listener])
    finally:
        pool.stop()


class TemporaryService:
    """A service on a free loopback port, with the same database as `optbench serve`."""

    def __init__(self, url: str, slots: list[Slot], backend: Service, objects: Objects) -> None:
        self.url, self._slots, self.backend, self._objects = url, slots, backend, objects
        self._pid = os.getpid()
        self.device = "cuda" if any(slot.device != "cpu" for slot in self._slots) else "cpu"

    def registered_only_here(self, kind: str, name: str) -> Given | None:
        """Find what this process has registered under a name that no plug-in module offers."""
        if not (given := registered_here(kind, name.lower())):
            return None
        if self._is_fork:  # which cannot ask the inspectors
            return None if registry.plugin_modules() else given
        key = KINDS[kind], name.lower()
        return None if key in self.backend.plugins.catalog([key]).fingerprints else given

    def store(self, given: Given) -> str:
        """Store an object for the workers, see that another process can load it, and name it."""
        try:
            name = self._objects.store(given)
        except (PicklingError, OSError, RuleError) as error:
            raise UnsendableError(f"{given.title} cannot be sent to the workers: {error}") from None
        errors = (
            {}
            if self._is_fork
            else self.backend.plugins.catalog([(KINDS[given.kind], name)]).errors
        )
        if name in errors:
            raise UnsendableError(f"{given.title} cannot be used by a worker: {errors[name]}")
        return name

    def prune_objects(self) -> None:
        def find_named(names: list[str]) -> list[str]:
            queries = (sa.select(c).where(c.in_(names)) for c in (jobs.c.optimizer, jobs.c.dataset))
            with self.backend.database.read() as connection:
                return list(connection.scalars(sa.union(*queries)))

        with suppress(*UNAVAILABLE):
            self._objects.prune(find_named)

    @property
    def _is_fork(self) -> bool:
        return os.getpid() != self._pid

    def start_crew(self, device: str, detached: bool) -> "Crew":
        queue = assigning.new_queue()
        return Crew(self.backend, queue, self.start_workers(device, queue, detached))

    def start_workers(self, device: str, queue: str | None, detached: bool) -> LocalWorkers:
        """Start workers, which the caller must stop. They take only a `queue` that is given."""
        slots = [
            slot if device == "cuda" else slot._replace(device="cpu")
            for slot in self._slots
            if slot.device != "cpu" or device == "cpu"
        ]
        if not slots:
            raise SetupError(f"it needs a {device} worker, and this machine has none")
        only = [f"--queue={queue}"] if queue else []
        return LocalWorkers(
            slots, "--quiet", *only, detached=detached, environment=self._objects.environment
        )


class Crew(NamedTuple):
    """A client's own workers on one kind of device. They run only what is assigned to them."""

    backend: Service
    queue: str
    workers: LocalWorkers

    def assign(self, job_id: int | None, study_id: int | None) -> None:
        # DBOS warns if it is called from a thread that has an event loop, as a notebook's does.
        with ThreadPoolExecutor(1) as thread:
            done = thread.submit(assigning.assign, self.backend, self.queue, job_id, study_id)
        with suppress(sa.exc.IntegrityError):  # it has just been deleted
            done.result()

    def stop(self) -> None:
        self.workers.stop()
        assigning.forget(self.backend, self.queue)


@contextmanager
def temporary_service(workers: int | None = None) -> Iterator[TemporaryService]:
    settings = load_settings()
    listener = _listen("127.0.0.1", 0, settings)
    slots, objects = local_workers(workers, settings.cache), Objects.at_home(settings)
    service = Service(settings, objects)
    server = _server(service, slots)
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    try:
        yield TemporaryService(_url(listener), slots, service, objects)
    finally:
        server.should_exit = True
        thread.join()


def _server(service: Service, slots: list[Slot]) -> uvicorn.Server:
    service.starts_gpu_worker = any(slot.device != "cpu" for slot in slots)
    app = create_app(service)
    config = uvicorn.Config(
        app,
        log_config=None,
        access_log=False,
        ws="none",
        timeout_keep_alive=75,
        timeout_graceful_shutdown=2,
    )
    return uvicorn.Server(config)


def _listen(host: str, port: int, settings: Settings) -> socket.socket:
    try:
        family, *_, address = min(
            socket.getaddrinfo(host or "0.0.0.0", port, type=socket.SOCK_STREAM)
        )
        exposed = not ipaddress.ip_address(address[0]).is_loopback
        if exposed and not settings.token and not settings.allow_no_token:
            raise SetupError(
                f"anyone who can reach {host} could run jobs here. Set OPTBENCH_TOKEN, or "
                "OPTBENCH_ALLOW_NO_TOKEN=1 if something else guards the port."
            )
        with kept_from_forks() as keep:
            keep(listener := socket.create_server(address, family=family, backlog=2048))
    except (OSError, OverflowError) as error:
        raise SetupError(
            f"cannot listen on {host}:{port}: {error}. Try --host or --port."
        ) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _url(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}"


def _preload() -> None:
    """Import SciPy before a study needs it, and keep all modules out of garbage collection."""
    time.sleep(1)  # start-up comes first
    importlib.import_module("scipy.stats")
    gc.freeze()
