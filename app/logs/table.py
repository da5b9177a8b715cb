"""A log's cells by column, whatever its format."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from optbench.errors import OptbenchError

MAX_ROWS = 2_000_000
MAX_COLUMNS = 10_000
MAX_CELLS = 50_000_000  # in the wanted columns, each as long as the log however sparse

Wanted = Callable[[str], bool]  # whether a column may be of use, since keeping one has a cost


class LogError(OptbenchError, ValueError):
    """A log cannot be read. The message names the cause."""

    columns: Sequence[str] = ()  # its names, where choosing among them may help


@dataclass
class Table:
    format: str
    names: list[str]  # of every column, wanted or not
    cells: dict[str, Sequence[Any]]  # text, numbers, or None where there is nothing
    lines: Sequence[int] | None = None  # each row's line in the file
    delimiter: str = ""
    notes: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(next(iter(self.cells.values()), ()))

    def place(self, row: int) -> str:
        return f"row {row + 1:,}" if self.lines is None else f"line {self.lines[row]:,}"

    def keep(self, rows: Sequence[int]) -> None:
        self.cells = {name: [cells[row] for row in rows] for name, cells in self.cells.items()}
        if self.lines is not None:
            self.lines = [self.lines[row] for row in rows]


class TableBuilder:
    """Gathers rows that each have names of their own."""

    def __init__(self, wanted: Wanted) -> None:
        self._wanted = wanted
        self._columns: dict[str, list[Any] | None] = {}
        self._kept = 0
        self.rows = 0

    def add(self, name: str, value: Any) -> None:
        """To the open row."""
        if name not in self._columns:
            if len(self._columns) >= MAX_COLUMNS:
                raise LogError(f"it has over {MAX_COLUMNS:,} columns, which is the limit")
            self._columns[name] = [] if self._wanted(name) else None
            self._kept += self._columns[name] is not None
        if (cells := self._columns[name]) is None:
            return
        if len(cells) != self.rows:
            del cells[self.rows :]
            cells += [None] * (self.rows - len(cells))
        cells.append(value)

    def end_row(self) -> None:
        self.rows += 1
        check_size(self.rows, self._kept)

    def table(self, format: str) -> Table:
        kept = {name: cells for name, cells in self._columns.items() if cells is not None}
        for cells in kept.values():
            cells += [None] * (self.rows - len(cells))
        return Table(format, list(self._columns), dict(kept))


def check_size(rows: int, columns: int = 1) -> None:
    if rows > MAX_ROWS:
        raise LogError(f"it has over {MAX_ROWS:,} rows, which is the limit; keep every tenth row")
    if rows * columns > MAX_CELLS:
        raise LogError(f"its measures fill over {MAX_CELLS:,} cells, which is the limit")
