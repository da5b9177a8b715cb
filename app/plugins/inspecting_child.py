"""The processes in which the API has plug-ins imported and called.

This one imports torch and never a plug-in. For each socket that it is sent it forks an inspector,
so that an edit costs no start of Python, and no module can harm another.
"""

import gc
import importlib
import json
import os
import select
import signal
import socket
import sys
import threading
import traceback
from collections.abc import Callable
from functools import partial
from typing import Any

from app import catalog
from app.plugins.loader import Plugins, describe_error
from app.plugins.offers import Entry
from optim import registry


def fork_inspectors(control: socket.socket) -> None:
    """Until the API has gone."""
    importlib.import_module("torch._dynamo")  # as every optimizer's constructor does
    registry.recipes()
    gc.freeze()  # or a collection would copy the pages that the forks share
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    while descriptors := socket.recv_fds(control, 1, 1)[1]:
        with socket.socket(fileno=descriptors[0]) as line:
            _fork(partial(_guard, line, control))


def _fork(work: Callable[[], None]) -> int:
    if pid := os.fork():
        return pid
    try:
        work()
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(1)


def _guard(line: socket.socket, control: socket.socket) -> None:
    """Reports how the inspector ended. Kills it, and all that it started, if the API hangs up."""

    def report_exit() -> None:
        try:
            _send(line, "exited", os.waitstatus_to_exitcode(os.waitpid(inspector, 0)[1]))
        finally:
            os.killpg(0, signal.SIGKILL)

    control.close()
    os.setpgid(0, 0)
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    inspector = _fork(partial(_inspect, line))
    threading.Thread(target=report_exit).start()
    hang_up = select.poll()
    hang_up.register(line, select.POLLHUP)
    hang_up.poll()
    os.killpg(0, signal.SIGKILL)


def _inspect(line: socket.socket) -> None:
    def load(modules: list[str]) -> dict[str, Any]:
        plugins = Plugins(modules, lazily=True)
        plugins.reload(announce=lambda _, stamps: _send(line, "importing", stamps))
        entries = [entry.model_dump() for entry in Entry.list_all(plugins)]
        return {"error": plugins.errors.get(modules[-1]), "entries": entries}

    def resolve(name: str, values: dict[str, Any], implementation: str) -> dict[str, Any]:
        return registry.recipes()[name].resolve(values, implementation)

    def describe(name: str) -> dict[str, Any]:
        return catalog.describe_plugin(name).model_dump()

    calls: dict[str, Callable[..., object]] = {c.__name__: c for c in (load, resolve, describe)}
    for request in line.makefile("rb"):
        call, *arguments = json.loads(request)
        try:
            _send(line, "answer", calls[call](*arguments))
        except registry.HyperparameterError as error:
            _send(line, "refused", [error.name, str(error)])
        except catalog.ProblemError as error:
            _send(line, "raised", describe_error(error.__cause__ or error))
        except (Exception, SystemExit) as error:
            _send(line, "raised", describe_error(error))


def _send(line: socket.socket, kind: str, content: object) -> None:
    line.sendall(json.dumps([kind, content]).encode() + b"\n")


if __name__ == "__main__":
    fork_inspectors(socket.socket(fileno=int(sys.argv[1])))
