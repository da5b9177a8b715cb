"""Data sets that plug-in modules register, each with a function that returns its arrays."""

from pathlib import Path
from typing import TYPE_CHECKING, Self

from app.catalog.kinds import DataKind, Tick
from app.catalog.plugins import layouts, registered
from optbench.schema.catalog import DatasetInfo

if TYPE_CHECKING:
    from app.catalog.arrays import Arrays


class PluginData(DataKind):
    ignores_case = True

    @classmethod
    def find(cls, data_dir: Path) -> list[Self]:
        return [cls(name, data_dir) for name in registered("dataset")]

    def describe(self) -> DatasetInfo:
        return self.load(lambda: None).describe(self.name)

    def load(self, tick: Tick) -> "Arrays":
        from app.catalog.arrays import call_loader

        return call_loader(self.name, registered("dataset")[self.name], layouts[self.name])

    def files(self) -> list[Path]:
        return []

    def is_certain(self) -> bool:
        return True
