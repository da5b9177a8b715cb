"""Starts this machine's workers, replaces any that exits, and stops them."""

import logging
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping, Sequence

from app.children import kept_from_forks, python_command
from app.hosting.machine import Slot

log = logging.getLogger("optbench")
RESTART_SECONDS = 1
STOP_SECONDS = 8


class LocalWorkers:
    def __init__(
        self,
        slots: Sequence[Slot],
        *arguments: str,
        once: Callable[[], bool] = lambda: True,
        detached: bool = False,
        environment: Mapping[str, str] = {},
    ) -> None:
        """Start the workers as soon as `once()` is true. Ctrl-C does not reach `detached` ones."""
        self._may_start, self._detached = once, detached
        self._environment = {**os.environ, **environment}
        self._commands = [
            python_command(
                "workers", f"--device={device}", f"--threads={threads}", "--managed", *arguments
            )
            for device, threads in slots
        ]
        self._stop = threading.Event()
        self._keeper = threading.Thread(target=self._keep, daemon=True)
        self._keeper.start()

    def stop(self) -> None:
        self._stop.set()
        self._keeper.join()

    def _keep(self) -> None:
        while not self._may_start():
            if self._stop.wait(0.02):
                return
        processes = [self._spawn(command) for command in self._commands]
        while not self._stop.wait(RESTART_SECONDS):
            for index, process in enumerate(processes):
                # A Ctrl-C reaches the workers first: give it time to reach us.
                if process.poll() is not None and not self._stop.wait(RESTART_SECONDS):
                    log.warning(
                        "a worker exited with code %d; starting another", process.returncode
                    )
                    process.communicate()
                    processes[index] = self._spawn(self._commands[index])
        for process in processes:
            process.terminate()
        deadline = time.monotonic() + STOP_SECONDS
        for process in processes:
            try:
                process.communicate(timeout=max(deadline - time.monotonic(), 0.1))
            except subprocess.TimeoutExpired:
                process.kill()
                process.wait()

    def _spawn(self, command: list[str]) -> subprocess.Popen[bytes]:
        """Start a worker. It hands its job back when its input closes, so it never outlives us."""
        with kept_from_forks() as keep:
            process = subprocess.Popen(
                command,
                stdin=subprocess.PIPE,
                stdout=sys.__stderr__,
                env=self._environment,
                start_new_session=self._detached,
            )
            keep(process.stdin)
        return process
