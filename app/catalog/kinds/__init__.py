"""The interface of a kind of data, such as image folders or text files.

To add a kind, subclass `DataKind` in a new file here, and list it in `app.catalog.datasets.KINDS`.
The API imports these files, so they import NumPy, Pillow and torchvision only inside functions.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from enum import IntEnum, auto
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, NamedTuple, Self

from optbench.schema.catalog import DatasetInfo

if TYPE_CHECKING:
    from app.catalog.arrays import Arrays, Tokens
    from app.catalog.kinds.tokens import TokenFiles
    from app.catalog.tables.columns import Columns
    from optbench.problem import Problem

Tick = Callable[[], None]  # called often during long work; it raises if the job was cancelled


class Priority(IntEnum):
    """Of data sets that share a name, and of which none is certain, the highest keeps it."""

    GUESS = auto()  # a folder or an archive that may not be a data set at all
    FILE = auto()  # a single file, which may only be a note about a folder of its name
    FOLDER = auto()


class Download(NamedTuple):
    urls: list[str]  # mirrors of the same bytes
    md5: str
    path: Path

    @property
    def remedy(self) -> str:
        return f"Get {self.path.name} from {self.urls[0]} and put it in {self.path.parent}."


@dataclass
class DataKind(ABC):
    """A subclass is a kind of data, and each of its instances is one data set of that kind.

    Its methods raise `ProblemError`, with a message for the user, if the data cannot be used.
    """

    name: str
    path: Path  # its file or folder, or the data folder if it has none of its own

    noun: ClassVar[str] = "file"  # what messages call `path`
    ignores_case: ClassVar[bool] = False  # in its name
    is_cached: ClassVar[bool] = False  # whether workers keep its decoded `Arrays` on disk

    @classmethod
    @abstractmethod
    def find(cls, data_dir: Path) -> Iterable[Self]:
        """List the data sets of this kind, without reading them."""

    @abstractmethod
    def describe(self) -> DatasetInfo:
        """Return the data set's sizes. The API calls this for each request, so keep it quick."""

    @abstractmethod
    def load(self, tick: Tick) -> "Arrays | Tokens | TokenFiles | Columns | Problem":
        """Read all the data. Only workers call this."""

    def files(self) -> Sequence[str | Path]:
        """List the files that the data comes from. With none, it is loaded again for each job."""
        return [self.path]

    def downloads(self) -> list[Download]:
        """List the missing files that a worker must fetch before it calls `load`."""
        return []

    def is_certain(self) -> bool:
        """Tell whether this is surely meant as a data set, so that it never loses its name."""
        return False

    def priority(self) -> Priority:
        """Rank this data set against others of its name. It is called only if there are some."""
        return Priority.FILE
