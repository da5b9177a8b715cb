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
from contextlib import contextmanager, suppress
from typing import Any

import uvicorn

from app.errors import SetupError
from app.hosting.application import create_app
from app.hosting.local_workers import LocalWorkers
from app.hosting.machine import Slot, local_workers
from app.service import Service
from app.settings import Settings, configure_logging, load_settings
from optim import registry

log = logging.getLogger("optbench")
# It gives the API half of a training process's CPU time. With a tenth, requests go unanswered.
API_NICENESS = 3


def serve(host: str, port: int, workers: int | None) -> None:
    """Run until SIGINT or SIGTERM. Raises `SetupError` if it cannot start."""
    configure_logging(logging.INFO)
    settings = load_settings()
    listener = _listen(host, port, settings)
    slots = local_workers(workers, settings.cache)
    server = _server(settings, slots)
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

    def __init__(self, url: str, slots: list[Slot], backend: Service) -> None:
        self.url, self._slots, self.backend = url, slots, backend
        self.device = "cuda" if any(slot.device != "cpu" for slot in self._slots) else "cpu"

    def registered_here(self) -> set[str]:
        """Name the optimizers that this process itself has registered."""
        return {name for name, recipe in registry.recipes().items() if recipe.plugin}

    def start_workers(self, device: str, study_id: str | None, detached: bool) -> LocalWorkers:
        """Start workers, which the caller must stop. Given a study, they take only its jobs."""
        slots = [
            slot if device == "cuda" else slot._replace(device="cpu")
            for slot in self._slots
            if slot.device != "cpu" or device == "cpu"
        ]
        if not slots:
            raise SetupError(f"it needs a {device} worker, and this machine has none")
        only = [f"--study={study_id}"] if study_id else []
        return LocalWorkers(slots, "--quiet", *only, detached=detached)


@contextmanager
def temporary_service(workers: int | None = None) -> Iterator[TemporaryService]:
    settings = load_settings()
    listener = _listen("127.0.0.1", 0, settings)
    slots = local_workers(workers, settings.cache)
    server = _server(settings, slots)
    app: Any = server.config.app
    thread = threading.Thread(target=server.run, args=([listener],), daemon=True)
    thread.start()
    try:
        yield TemporaryService(_url(listener), slots, app.state.service)
    finally:
        server.should_exit = True
        thread.join()


def _server(settings: Settings, slots: list[Slot]) -> uvicorn.Server:
    service = Service(settings)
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
        listener = socket.create_server(address, family=family, backlog=2048)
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
