"""Talks to an optbench service, and judges training logs. Importing it needs only httpx."""

from importlib import import_module
from typing import TYPE_CHECKING

from optbench.errors import OptbenchError, RefusedError
from optbench.logs import diagnose

if TYPE_CHECKING:
    from optbench.client.client import Client
    from optbench.client.job import Job
    from optbench.client.study import Study
    from optbench.problem import Problem
else:
    # httpx alone would double the time that `optbench --help` takes.
    def __getattr__(name):
        if name in ("Client", "Job", "Study"):
            return getattr(import_module(f"optbench.client.{name.lower()}"), name)
        if name == "Problem":
            return import_module("optbench.problem").Problem
        raise AttributeError(f"module 'optbench' has no attribute {name!r}")

    def __dir__():
        return __all__


def log(name: str, value: object) -> None:
    """Record a number or a one-element tensor with the epoch. Outside a job, this does nothing."""
    from optim import logbook

    logbook.log(name, value)


__all__ = ["Client", "Job", "OptbenchError", "Problem", "RefusedError", "Study", "diagnose", "log"]
