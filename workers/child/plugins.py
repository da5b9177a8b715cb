"""Imports plug-ins for the child's turns, and only for a job that may use one."""

import logging
from collections.abc import Container, Iterable
from pathlib import Path

from app import catalog
from app.catalog.plugins import Key
from app.identity import latest_version
from app.plugins.loader import Importing, Plugins, is_built_in
from app.plugins.objects import NAME as OBJECT_NAME
from app.plugins.sources import Stamps
from optbench.schema.job import JobSpec
from workers.child.link import Link

log = logging.getLogger("optbench")
ONLY_FOR_ITS_CLIENT = (
    "it was defined in a notebook or a script, so only the workers of its author's own Client() "
    "have it, on that machine"
)


def needs_of(spec: JobSpec) -> list[str]:
    return [f"optimizer {spec.optimizer}", f"model {spec.model}", f"dataset {spec.dataset.lower()}"]


class JobPlugins:
    def __init__(self, link: Link) -> None:
        self._link = link
        self._plugins = Plugins(lazily=True)
        self._is_reusable = False  # not before the first import, nor after a job has used them
        self._is_current = False
        self._skipped: dict[str, str] = {}

    def begin_turn(self, skipped: dict[str, str]) -> None:
        """Allow one new import. A turn has no more, since its jobs run side by side."""
        self._is_current, self._skipped = False, skipped

    def missing(self, needs: Iterable[str], data_dir: Path) -> dict[str, str]:
        """Give the reason for each need that is unmet. The others are then ready to use."""
        reasons = {need: self._why_missing(need, data_dir) for need in needs}
        return {need: reason for need, reason in reasons.items() if reason}

    def fingerprints(self, spec: JobSpec) -> dict[Key, str]:
        model = catalog.models().get(spec.model)
        used = ("optimizer", spec.optimizer), ("model", spec.model), ("task", model and model.task)
        return {key: code for key, code in self._plugins.fingerprints.items() if key in used}

    def use(self, spec: JobSpec, superseded: Container[str]) -> dict[str, str]:
        """Give a job's fingerprints, and note that it may leave state in its plug-ins' modules."""
        if found := self.fingerprints(spec):
            self._is_reusable = False
        return {key[0]: latest_version(*key, code, superseded) for key, code in found.items()}

    def blame_on_import(self, error: BaseException) -> BaseException | None:
        """Find the syntax error behind this error, in a file that a plug-in imported late.

        The supervisor is told, and treats it like any import that ends a child.
        """
        while not isinstance(error, SyntaxError) and error.__cause__:
            error = error.__cause__
        if isinstance(error, SyntaxError):
            for module, stamps in self._plugins.stamps.items():
                if module not in self._plugins.errors and error.filename in stamps:
                    self._announce(module, stamps)
                    return error
        return None

    def _refresh(self) -> None:
        plugins, known_errors = self._plugins, self._plugins.errors
        if self._is_current:
            return
        if not self._is_reusable or plugins.is_stale or plugins.skipped != self._skipped:
            plugins.reload(self._skipped, self._announce)
            self._announce(None, {})
            for module, error in plugins.errors.items() - known_errors.items():
                log.warning("plug-in %s failed to import: %s", module, error)
        self._is_current = self._is_reusable = True

    def _announce(self, module: str | None, stamps: Stamps) -> None:
        self._link.send(Importing(module, stamps))

    def _why_missing(self, need: str, data_dir: Path) -> str | None:
        kind, _, name = need.partition(" ")
        if is_built_in(kind, name):
            return None
        self._refresh()
        if self._plugins.include_object(name, self._announce):
            self._announce(None, {})
            self._is_reusable = False  # the next object may need other modules of the same names
        if (kind, name) in self._plugins.fingerprints:
            return None
        causes = [f"{module} failed to import: {e}" for module, e in self._plugins.errors.items()]
        if OBJECT_NAME.fullmatch(name) and not causes and name not in _lower_names(data_dir):
            return ONLY_FOR_ITS_CLIENT
        if kind == "dataset":
            if not (problem := _problem_of_files(name, data_dir)):
                return None
            causes.insert(0, problem)
        return "; ".join(causes) or "no module in its OPTBENCH_PLUGINS registers it"


def _lower_names(data_dir: Path) -> set[str]:
    return {name.lower() for name in catalog.dataset_names(data_dir)}


def _problem_of_files(name: str, data_dir: Path) -> str | None:
    """Say why this machine cannot read a data set that the service could read."""
    for spelling in catalog.dataset_names(data_dir):
        if spelling.lower() == name:
            try:
                catalog.describe_dataset(spelling, data_dir)
            except catalog.ProblemError as error:
                return str(error).rstrip(".")
            return None
    return f"it is not in {data_dir}"
