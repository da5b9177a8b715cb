"""Trains one job in this process, with no service or database, so that it can be debugged."""

import faulthandler
import importlib
import os
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from app.catalog import Catalog
from app.errors import FieldError
from app.findings import diagnose
from app.findings.divergence import explain
from app.hosting import gpus, machine
from app.jobs.resolving import resolve
from app.plugins.loader import Plugins
from app.settings import load_settings
from optbench.errors import RefusedError
from optbench.schema.job import JobRequest
from optbench.schema.measures import Epoch
from workers.child_process import GPU_DEFAULTS
from workers.output import muted

if TYPE_CHECKING:
    from workers.training.stepping.rehearsal import Rehearsed


class Foreground:
    def __init__(self, fields: dict[str, Any], threads: int | None) -> None:
        """Import the plug-ins, and check the request as the service would."""
        self._settings, self._epochs = load_settings(), list[Epoch]()
        self._threads = threads or machine.threads_per_worker(machine.usable_cores())
        os.environ.update(GPU_DEFAULTS | dict(os.environ))
        faulthandler.enable(2)
        try:
            self._prepare(JobRequest(**fields))
        except ValidationError as error:
            raise _refusal(*((each["msg"], each["loc"]) for each in error.errors())) from None
        except FieldError as error:
            raise _refusal((str(error), error.path)) from None

    def _prepare(self, request: JobRequest) -> None:
        usable = [] if request.device == "cpu" else gpus.usable(self._settings.cache)
        failed = Plugins().errors
        try:
            catalog = Catalog.of_this_process(self._settings.data)
            self.spec = resolve(request, catalog, gpu_is_live=bool(usable))
        except FieldError as error:
            if error.path in [("optimizer",), ("model",), ("dataset",)]:
                for module in failed:  # the likely cause, which raises here with its traceback
                    importlib.import_module(module)
            raise
        if self.spec.device == "cuda" and not usable:
            raise FieldError("this machine has no usable GPU; see `optbench doctor`", "device")
        self._device = next(iter(usable), "cpu")

    def epochs(self, on_stage: Callable[[str], None]) -> Iterator[Epoch]:
        """Train as a worker would, but never replay a step, since a replay runs no Python."""
        from workers.training.run import Run

        settings, checkpoint = self._settings, None
        self.run = Run(
            self.spec,
            device=self._device,
            threads=self._threads,
            data_dir=settings.data,
            cache_dir=settings.cache,
            on_stage=on_stage,
            tick=lambda: None,
            lane_number=None,
            around_rehearsal=_quietly,
            last_checkpoint=lambda: checkpoint,
        )
        saved = time.monotonic()
        for epoch in self.run.epochs():
            self._epochs.append(epoch)
            yield epoch
            # So that a late divergence can be examined without starting again.
            if time.monotonic() - saved > settings.checkpoint_seconds:
                with suppress(Exception):
                    checkpoint = self.run.checkpoint()
                saved = time.monotonic()

    def results(self) -> dict[str, Any]:
        """Give the epochs and findings. The times are not judged."""
        epochs, run = self._epochs, self.run
        untimed = [Epoch(**epoch.model_dump(exclude={"seconds", "phases"})) for epoch in epochs]
        found = diagnose(
            untimed, environment=run.environment, diverged=run.diverged, ended=not run.diverged
        )
        found.notes = [note for note in found.notes if note not in found.unchecked["speed"]]
        found.unchecked["speed"] = "Prints and breakpoints slow a run in the foreground."
        return explain(found, epochs, self.spec).model_dump(mode="json") | {
            "status": "diverged" if run.diverged else "succeeded",
            "objective": run.environment.objective,
            "epochs": [epoch.model_dump(mode="json") for epoch in epochs],
        }


def _quietly(rehearse: Callable[[], "Rehearsed"]) -> "Rehearsed":
    """Rehearse unseen. If that fails, rehearse again with the prints and breakpoints."""
    with suppress(Exception), muted():
        return rehearse()
    return rehearse()


def _refusal(*problems: tuple[str, Sequence[str | int]]) -> RefusedError:
    described = [
        {"msg": message.removeprefix("Value error, "), "loc": ["body", *path]}
        for message, path in problems
    ]
    return RefusedError.of_fields(FieldError.status, described)
