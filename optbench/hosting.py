"""The one place from which the client and the command line start a service or its workers.

The service's modules are imported only here, and only once they are needed.
"""

import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NoReturn, TypeAlias

if TYPE_CHECKING:
    from app.hosting.server import Crew, TemporaryService
    from app.plugins.objects import Given
    from app.transfer.scratch import ScratchService
    from optim.registry import Recipe
    from workers.foreground import Foreground

Service: TypeAlias = "TemporaryService"
Workers: TypeAlias = "Crew"


def serve(host: str, port: int, workers: int | None) -> None:
    from app.hosting import server

    server.serve(host, port, workers)


@contextmanager
def temporary_service(workers: int | None) -> Iterator[Service]:
    from app.hosting import server

    with server.temporary_service(workers) as service:
        yield service


@contextmanager
def scratch_service(workers: int | None) -> Iterator["ScratchService"]:
    from app.transfer import scratch

    with scratch.scratch_service(workers) as service:
        yield service


@contextmanager
def foreground(
    request: dict[str, Any], threads: int | None, *, spares_stdout: bool
) -> Iterator["Foreground"]:
    """Prepare a job to train in this process. Inside the block, rules run on real tensors."""
    from optim import real_tensors
    from workers.foreground import Foreground
    from workers.output import redirected

    with real_tensors(), redirected([1] if spares_stdout else [], 2):
        yield Foreground(request, threads)


def given_object(kind: str, title: str, value: Any) -> "Given":
    from app.plugins.objects import Given

    return Given(kind, title, value, {})


def recipe_named(name: str) -> "Recipe":
    """Find a study's optimizer in this process: a built-in, a plug-in or a stored object."""
    from app.plugins import objects

    return objects.recipe_named(name)


def log_warnings() -> None:
    """Show the warnings of a service that runs inside a command."""
    from app.settings import configure_logging

    configure_logging(logging.WARNING)


def migrate() -> None:
    from app.database.backend import Backend
    from app.settings import load_settings

    Backend(load_settings()).migrate()


def become(module: str, **options: object) -> NoReturn:
    """Replace this process with one of the workers' programs."""
    from app.children import python_command

    given = (f"--{name}={value}" for name, value in options.items() if value is not None)
    command = python_command(module, *given)
    os.execv(command[0], command)
