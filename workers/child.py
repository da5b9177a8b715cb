"""The training child: imports torch once, then trains one job after another."""

import logging
import os
import queue
import sys
import threading
import time
import traceback
from multiprocessing.connection import Connection
from pathlib import Path

import torch

from app import problems
from app.logs import configure_logging
from app.plugins.loader import Plugins
from app.spec import JobSpec
from optim import registry
from workers import messages
from workers.training.run import Run, TrainingError, warm_up

log = logging.getLogger("optbench")
ALIVE_SECONDS = 0.25
CHECKPOINT_SHARE = 0.05  # of the time, at most


class Stopped(BaseException):
    """Not an `Exception`, so that a plug-in's `except` cannot swallow it."""


class Child:
    def __init__(self, connection: Connection, device: str, threads: int) -> None:
        self._connection, self._device, self._threads = connection, device, threads
        self._inbox: queue.SimpleQueue[object] = queue.SimpleQueue()
        self._stopped = self._ran_plugin = False
        self._next_alive = 0.0
        threading.Thread(target=self._receive, daemon=True).start()

    def serve(self) -> None:
        try:
            if self._device != "cpu" and not torch.cuda.is_available():
                raise TrainingError("torch finds no CUDA device")
            warm_up(self._device, self._threads)
            self._plugins = Plugins()
            while True:
                message = self._inbox.get()
                if isinstance(message, messages.Train):
                    self._connection.send(messages.Ended(self._train(message)))
                elif isinstance(message, messages.Check):
                    self._connection.send(self._check())
        except Exception as error:
            self._connection.send(_failure(error))

    def _receive(self) -> None:
        try:
            while True:
                message = self._connection.recv()
                if isinstance(message, messages.Train | messages.Stop):
                    self._stopped = isinstance(message, messages.Stop)
                self._inbox.put(message)
        finally:
            os._exit(0)  # the supervisor has gone

    def _check(self) -> messages.Ready:
        torch.ones(1, device=self._device).item()  # raises if the GPU is lost
        with self._plugins.current() as plugins:
            return messages.Ready(plugins.names(), plugins.errors)

    def _tick(self) -> None:
        if self._stopped:
            raise Stopped
        if (now := time.monotonic()) > self._next_alive:
            self._next_alive = now + ALIVE_SECONDS
            self._connection.send(messages.Alive())

    def _train(self, job: messages.Train) -> str:
        try:
            run = self._start(job)
            last_epoch = job.stop_after or run.spec.epochs
            due = time.monotonic() + job.checkpoint_seconds
            for epoch in run.epochs():
                self._connection.send(messages.EpochDone(epoch.model_dump()))
                if run.diverged or epoch.epoch >= last_epoch:
                    break
                if (start := time.monotonic()) >= due:
                    self._checkpoint(run, epoch.epoch)
                    now = time.monotonic()
                    pause = (now - start) / CHECKPOINT_SHARE if job.checkpoint_seconds else 0
                    due = now + max(job.checkpoint_seconds, pause)
        except Stopped:
            return "cancelled"
        return "diverged" if run.diverged else "succeeded"

    def _start(self, job: messages.Train) -> Run:
        spec = JobSpec(**job.spec)
        sources = self._load_plugins(spec)

        def build() -> Run:
            run = Run(
                spec,
                device=self._device,
                threads=self._threads,
                data_dir=job.data_dir,
                cache_dir=job.cache_dir,
                on_stage=lambda name: self._connection.send(messages.Stage(name)),
                tick=self._tick,
            )
            run.environment.fingerprints.update(sources)
            return run

        run, resumed = build(), False
        if job.checkpoint and job.checkpoint_fingerprints == run.environment.fingerprints:
            try:
                run.restore(job.checkpoint)
                resumed = True
            except Exception as error:
                log.warning("the checkpoint cannot be loaded, so the job starts afresh: %s", error)
                run = build()
        job.checkpoint = None  # as large as the model and its state
        self._connection.send(messages.Started(run.environment.model_dump(), resumed))
        return run

    def _load_plugins(self, spec: JobSpec) -> dict[str, str]:
        """The fingerprints of the job's plug-ins, imported as they are now."""
        if self._ran_plugin:
            self._plugins.reload()  # the last job may have left state in their modules
        with self._plugins.current() as plugins:
            used = {"optimizer": spec.optimizer, "model": spec.model}
            sources = {
                kind: plugins.fingerprints[kind, name]
                for kind, name in used.items()
                if (kind, name) in plugins.fingerprints
            }
            if spec.optimizer not in registry.recipes() or spec.model not in problems.models():
                errors = "".join(f" {name}: {error}" for name, error in plugins.errors.items())
                raise TrainingError(
                    f"No plug-in on this worker provides {spec.optimizer} on {spec.model}.{errors}"
                )
        self._ran_plugin = bool(sources)
        return sources

    def _checkpoint(self, run: Run, epoch: int) -> None:
        try:
            blob = run.checkpoint()
        except Exception as error:
            log.warning("no checkpoint can be taken, and training goes on without: %s", error)
            return
        self._connection.send(messages.Checkpoint(epoch, blob))
        self._inbox.get()  # Saved, or Stop


def _failure(error: Exception) -> messages.Failed:
    if isinstance(error, TrainingError):
        return messages.Failed(str(error))
    log.error("training failed", exc_info=error)
    summary = f"{type(error).__name__}: {error}"
    if isinstance(error, MemoryError | torch.OutOfMemoryError) or "allocate memory" in str(error):
        # Another process may have held the memory, so a later try can succeed.
        return messages.Failed(f"Out of memory; try a smaller batch_size. {summary}", True)
    frame = traceback.extract_tb(error.__traceback__)[-1]
    place = f"{Path(frame.filename).name}, line {frame.lineno}"
    # A device's error may be its own fault, and another worker's device may be sound.
    return messages.Failed(f"{summary} ({place})", isinstance(error, torch.AcceleratorError))


if __name__ == "__main__":
    configure_logging(logging.WARNING)
    descriptor, device, threads = sys.argv[1:]
    Child(Connection(int(descriptor)), device, int(threads)).serve()
    os._exit(1)  # a plug-in's threads must not keep a failed child alive
