"""A child process, as its parent sees it."""

import os
import signal
import socket
import subprocess
import sys
import weakref
from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import IO, Any

from app.children.forks import kept_from_forks
from app.children.messages import Exited, Message, is_closed, read, wait, write

SECRETS = ("OPTBENCH_TOKEN", "OPTBENCH_DATABASE_URL", "PGPASSWORD")


def python_command(module: str, *arguments: str) -> list[str]:
    # -P keeps a user's own `app` or `optim`, in the working directory, from hiding ours.
    return [sys.executable, "-P", "-m", module, *arguments]


class Child:
    """A process in a group of its own. One thread talks to it, and any thread may kill it."""

    def __init__(self, launch: Callable[[list[int]], subprocess.Popen[bytes] | None]) -> None:
        """Use `start` or `fork`. `launch` hands the child's two sockets to a new process."""
        with kept_from_forks() as keep:
            (self._line, line), (self._lifeline, lifeline) = (
                socket.socketpair(),
                socket.socketpair(),
            )
            self._line.setblocking(True)  # whatever a user's program has made the default
            for ours in self._line, self._lifeline:
                keep(ours)
                weakref.finalize(self, ours.close)  # not in `kill`: a thread may still be reading
            with line, lifeline:
                self.process = launch([line.fileno(), lifeline.fileno()])  # None for a fork
        self._is_killed = False

    @staticmethod
    def start(
        module: str,
        *arguments: str,
        threads: int = 1,
        defaults: Mapping[str, str] = {},
        output: IO[Any] | None = None,
    ) -> "Child":
        """Run a module that calls `connect`, in our environment over `defaults`, less secrets."""
        environment = {n: v for n, v in {**defaults, **os.environ}.items() if n not in SECRETS}
        for library in "OMP", "MKL", "OPENBLAS", "NUMBA":
            environment[f"{library}_NUM_THREADS"] = str(threads)
        return Child(
            lambda sockets: subprocess.Popen(
                python_command(module, *map(str, sockets), *arguments),
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=sockets,
                env=environment,
                process_group=0,  # Ctrl-C is for the parent
            )
        )

    def fork(self) -> "Child":
        """Get a copy of a child that is in `Parent.serve_forks`."""

        def launch(sockets: list[int]) -> None:
            with suppress(OSError):  # the copy's first `receive` reports it
                socket.send_fds(self._line, [b"."], sockets)

        return Child(launch)

    @property
    def alive(self) -> bool:
        # Only its real parent can wait for a fork, and that closes the line afterwards.
        has_ended = self.process.poll() is not None if self.process else is_closed(self._line)
        if has_ended:
            self.kill()  # what it started
        return not self._is_killed

    def send(self, message: Message) -> None:
        with suppress(OSError):  # the next `receive` reports its death
            write(self._line, message)

    def receive(self, timeout: float) -> Message | None:
        """Return the next message, None after `timeout`, or `Exited` once the child has gone."""
        message: Message = Exited(None)
        # A process that it started may hold the line open after its death.
        was_alive = self.alive
        if wait([self._line], timeout if was_alive else 0):
            message = read(self._line)
            if not isinstance(message, Exited):
                return message
        elif was_alive:
            return None
        if self.process:
            with suppress(subprocess.TimeoutExpired):
                self.process.wait(2)  # the line closes just before the process ends
        self.kill()
        return Exited(self.process.returncode) if self.process else message

    def kill(self) -> None:
        """End the child, all that it has started, and any wait for it."""
        if self._is_killed:
            return
        self._is_killed = True
        if self.process:  # it may not have taken hold of its lifeline yet
            kill_group(self.process.pid)
            self.process.wait()
        else:
            for ours in self._lifeline, self._line:
                with suppress(OSError):
                    ours.shutdown(socket.SHUT_RDWR)


def kill_group(pid: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(pid, signal.SIGKILL)
