"""Data sets that plug-in modules register, each with a function for its arrays or its problem."""

from pathlib import Path
from typing import TYPE_CHECKING, Self

from app.catalog.kinds import DataKind, Tick
from app.catalog.plugins import is_problem, layouts, registered
from optbench.schema.catalog import DatasetInfo

if TYPE_CHECKING:
    from app.catalog.arrays import Arrays
    from optbench.problem import Problem


class PluginData(DataKind):
    ignores_case = True

    @classmethod
    def find(cls, data_dir: Path) -> list[Self]:
        return [cls(name, data_dir) for name in registered("dataset")]

    def describe(self) -> DatasetInfo:
        if not is_problem(self.name):
            return self._arrays().describe(self.name)
        from app.catalog.problems.trial import describe

        return describe(self.name, self.problem())

    def load(self, tick: Tick) -> "Arrays | Problem":
        return self.problem() if is_problem(self.name) else self._arrays()

    def problem(self) -> "Problem":
        from app.catalog.problems.trial import call_factory

        return call_factory(self.name, registered("dataset")[self.name])

    def _arrays(self) -> "Arrays":
        from app.catalog.arrays import call_loader

        return call_loader(self.name, registered("dataset")[self.name], layouts[self.name])

    def files(self) -> list[Path]:
        return []

    def is_certain(self) -> bool:
        return True
