"""A child's own side: its parent, and the forks that it makes for that parent."""

import fcntl
import os
import signal
import socket
import sys
import traceback
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn

from app.children.child import kill_group
from app.children.messages import Exited, Message, read, wait, write


def connect() -> tuple["Parent", list[str]]:
    """In a program that `Child.start` has run, return its parent and its arguments."""
    line, lifeline, *arguments = sys.argv[1:]
    return Parent(int(line), int(lifeline)), arguments


class Parent:
    """The process that started this one. This one's whole group ends with it."""

    def __init__(self, line: int, lifeline: int) -> None:
        self._line = socket.socket(fileno=line)
        self._line.setblocking(True)
        # A plug-in's own processes must not keep the line open after this one has died.
        self._line.set_inheritable(False)
        os.register_at_fork(after_in_child=self._line.close)
        if sys.platform == "linux":  # this works even while a plug-in's C code holds the GIL
            fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        else:
            signal.signal(signal.SIGIO, lambda *_: self.leave())
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)
        if wait([lifeline], 0):  # it closed too early to send a signal
            self.leave()

    def send(self, message: Message) -> None:
        write(self._line, message)

    def receive(self) -> Message:
        message = read(self._line) if wait([self._line], None) else None
        if message is None or isinstance(message, Exited):
            self.leave()
        return message

    def leave(self) -> NoReturn:
        """End this process and all that it has started."""
        kill_group(os.getpid())
        os._exit(1)

    def serve_forks(self, work: Callable[["Parent"], None]) -> NoReturn:
        """Run `work` in a copy of this process for each `Child.fork`, and report how each ends."""
        running: dict[int, list[int]] = {}  # the sockets of each copy, by its process id
        woken, wake = os.pipe()
        os.set_blocking(wake, False)
        signal.set_wakeup_fd(wake)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        while True:
            if woken in wait([self._line, woken], None):
                os.read(woken, 4096)
                running = {pid: ends for pid, ends in running.items() if not _reap(pid, *ends)}
            elif not (sockets := socket.recv_fds(self._line, 1, 2)[1]):
                self.leave()
            elif pid := os.fork():
                running[pid] = sockets
            else:
                _run_fork(work, sockets, [woken, wake, *(n for e in running.values() for n in e)])


def _run_fork(work: Callable[[Parent], None], sockets: list[int], others: list[int]) -> NoReturn:
    try:
        os.setpgid(0, 0)
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        signal.set_wakeup_fd(-1)
        for descriptor in others:
            os.close(descriptor)
        work(Parent(*sockets))
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(1)


def _reap(pid: int, line: int, lifeline: int) -> bool:
    """If this fork has ended, kill what it started, send its `Exited`, and return True."""
    has_ended, status = os.waitpid(pid, os.WNOHANG)
    if has_ended:
        kill_group(pid)
        os.close(lifeline)
        with socket.socket(fileno=line) as theirs, suppress(OSError):
            theirs.setblocking(False)  # nobody may be reading
            write(theirs, Exited(os.waitstatus_to_exitcode(status)))
    return bool(has_ended)
