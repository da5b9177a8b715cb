"""Runs one claimed job in the child, and records what it reports."""

import logging
import threading
import time
from collections.abc import Callable

from app.epoch import Epoch
from app.settings import Settings
from workers import messages
from workers.child_process import ChildProcess
from workers.lease import Lease, LeaseLostError

log = logging.getLogger("optbench")
POLL_SECONDS = 0.2
STOP_SECONDS = 0.4  # then the child is killed
SETUP_PATIENCE = 5  # times the stall limit: a plug-in's loader shows no progress


class Attempt:
    def __init__(
        self,
        lease: Lease,
        child: ChildProcess,
        settings: Settings,
        stopping: threading.Event,
        machine_problem: Callable[[], str | None],
    ) -> None:
        self._lease, self._child, self._settings = lease, child, settings
        self._stopping, self._machine_problem = stopping, machine_problem

    def run(self) -> None:
        try:
            outcome = self._follow()
        except LeaseLostError:
            log.info("job %d was cancelled or moved", self._lease.job.id)
            return self._stop_child()
        except Exception as error:
            log.exception("job %d could not be recorded", self._lease.job.id)
            outcome = messages.Failed(f"The worker failed: {type(error).__name__}", True)
        if isinstance(outcome, messages.Ended):
            return self._lease.end(outcome.status)
        self._child.kill()
        if outcome is None or self._stopping.is_set() or self._machine_problem():
            return self._lease.hand_back()  # not the job's fault
        return self._lease.fail(outcome.error, outcome.worth_retrying)

    def _follow(self) -> messages.Ended | messages.Failed | None:
        """How the job ended, or None if this worker is stopping."""
        lease, job, settings = self._lease, self._lease.job, self._settings
        self._child.send(
            messages.Train(
                spec=job.spec,
                stop_after=job.stop_after,
                checkpoint=lease.load_checkpoint(),
                checkpoint_fingerprints=job.environment and job.environment["fingerprints"],
                checkpoint_seconds=settings.checkpoint_seconds,
                data_dir=settings.data,
                cache_dir=settings.cache,
            )
        )
        patience = SETUP_PATIENCE * settings.stall_seconds
        # Counted in polls, so that time for which this process was frozen is not held against it.
        silence, checked = 0.0, time.monotonic()
        while not self._stopping.is_set():
            message = self._child.receive(POLL_SECONDS)
            silence = silence + POLL_SECONDS if message is None else 0
            match message:
                case messages.Ended() | messages.Failed():
                    return message
                case messages.Stage(name):
                    lease.set_stage(name)
                case messages.Started(environment, resumed):
                    lease.begin(environment, resumed)
                    patience = settings.stall_seconds
                case messages.EpochDone(epoch):
                    lease.record(Epoch(**epoch))
                case messages.Checkpoint(epoch, blob):
                    lease.save_checkpoint(epoch, blob, self._stopping.is_set)
                    self._child.send(messages.Saved())
            if silence > patience:
                error = (
                    f"The training process hung: no progress for {patience:g} s. "
                    "Raise OPTBENCH_STALL_SECONDS if one step really takes that long."
                )
                return messages.Failed(error, worth_retrying=True)
            if time.monotonic() - checked >= POLL_SECONDS:
                lease.check()
                checked = time.monotonic()
        return None

    def _stop_child(self) -> None:
        """Politely if it is quick, which keeps the child warm."""
        self._child.send(messages.Stop())
        deadline = time.monotonic() + STOP_SECONDS
        while (left := deadline - time.monotonic()) > 0:
            message = self._child.receive(left)
            if isinstance(message, messages.Ended):
                return
            if isinstance(message, messages.Failed):
                break
        self._child.kill()
