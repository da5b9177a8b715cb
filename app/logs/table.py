"""Holds a log's cells as columns of numbers, whatever its format."""

from array import array
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from app.findings.series import Floats
from app.logs.cells import read_cell
from app.logs.names import is_label
from optbench.errors import OptbenchError

MAX_ROWS = 2_000_000
MAX_COLUMNS = 10_000
MAX_SHAPES = 50_000  # different sets of columns, among the rows
MAX_CELLS = 20_000_000  # in the wanted columns; a sparse one counts at the log's full length
LONGEST_LINE = 2000  # of printed text; the rest of a line is not read
CHUNK = 100_000  # cells that are converted at once
KEPT_TEXTS = 200  # of a column's cells that are not numbers

# Tells from its name whether a column may be of use. The others are not kept, to save work.
Wanted = Callable[[str], bool]


class LogError(OptbenchError, ValueError):
    """A log cannot be read. The message names the cause."""

    columns: Sequence[str] = ()  # the log's columns, if naming one of them may help


@dataclass
class Table:
    """In `values`, NaN is an empty cell and infinity is any number that is not finite."""

    format: str = ""
    names: list[str] = field(default_factory=list)  # of every column, wanted or not
    values: dict[str, Floats] = field(default_factory=dict)
    lines: NDArray[np.int64] = field(default_factory=lambda: np.empty(0, int))  # of each row
    text: str = ""  # what `lines` counts in; if it is empty, they count records
    is_printed: bool = False
    texts: dict[str, dict[int, str]] = field(default_factory=dict)  # cells of text, by their line
    labels: dict[str, dict[str, int]] = field(default_factory=dict)  # each label's code in `values`
    units: dict[str, float] = field(default_factory=dict)  # of columns whose cells have their own
    notes: list[str] = field(default_factory=list)

    def __len__(self) -> int:
        return len(self.lines)

    def keep(self, rows: Any) -> None:
        self.values = {name: values[rows] for name, values in self.values.items()}
        self.lines = self.lines[rows]

    def numbers(self, name: str) -> Floats:
        """Return a column, or say which of its cells is not a number."""
        if texts := self.texts.get(name):
            place = f"{'line' if self.text else 'row'} {min(texts):,}"
            raise LogError(f"{place}: {texts[min(texts)]!r} in {name!r} is not a number")
        return self.values[name]


@dataclass
class Shape:
    """Holds the rows that have the same columns."""

    names: Sequence[str]
    kept: list[int]
    lines: "array[int]" = field(default_factory=lambda: array("q"))
    pending: list[Sequence[Any]] = field(default_factory=list)
    chunks: list[Floats] = field(default_factory=list)


class TableBuilder:
    """Builds a table from rows that may each have different columns."""

    def __init__(self, wanted: Wanted) -> None:
        self.shapes: dict[tuple[str, ...], Shape] = {}
        self._wanted, self._table = wanted, Table()
        self._rows = self._cells = self._pending = 0

    def shape(self, names: tuple[str, ...]) -> Shape:
        if (shape := self.shapes.get(names)) is None:
            check_size(columns=len(names))
            if len(self.shapes) >= MAX_SHAPES:
                raise LogError(f"it has over {MAX_SHAPES:,} kinds of row, which is the limit")
            kept = [index for index, name in enumerate(names) if self._wanted(name)]
            shape = self.shapes[names] = Shape(names, kept)
        return shape

    def add(self, shape: Shape, cells: Sequence[Any], line: int) -> None:
        shape.lines.append(line)
        shape.pending.append(cells)
        self._pending += len(cells) + 1
        if self._pending > CHUNK:
            self.convert()

    def convert(self) -> None:
        for shape in self.shapes.values():
            if rows := shape.pending:
                self._rows += len(rows)
                self._cells += len(rows) * len(shape.kept)
                check_size(self._rows, cells=self._cells)
                lines = shape.lines[-len(rows) :]
                read = [
                    self._column(shape.names[i], [r[i] for r in rows], lines) for i in shape.kept
                ]
                shape.chunks.append(np.array(read).reshape(len(read), len(rows)))
                shape.pending = []
        self._pending = 0

    def _column(self, name: str, cells: list[Any], lines: Sequence[int]) -> Floats:
        table, values = self._table, np.full(len(cells), np.nan)
        rows = [row for row, cell in enumerate(cells) if cell is not None and cell != ""]
        given = cells if len(rows) == len(cells) else [cells[row] for row in rows]
        if is_label(name):
            codes = table.labels.setdefault(name, {})
            values[rows] = [codes.setdefault(str(c).strip()[:200], len(codes)) for c in given]
            return values
        try:
            plain = np.fromiter(map(float, given), float, len(given))
            values[rows] = np.where(np.isnan(plain), np.inf, plain)
        except (OverflowError, TypeError, ValueError):
            for row in rows:
                try:
                    values[row], unit = read_cell(cells[row])
                except (OverflowError, ValueError):
                    if len(texts := table.texts.setdefault(name, {})) < KEPT_TEXTS:
                        texts[lines[row]] = str(cells[row])[:40]
                else:
                    if unit > table.units.get(name, 0):
                        table.units[name] = unit
        return np.where(np.isinf(values), np.inf, values)

    def table(self, format: str, text: str = "") -> Table:
        self.convert()
        table, shapes = self._table, self.shapes.values()
        table.format, table.text = format, text
        table.names = list(dict.fromkeys(name for shape in shapes for name in shape.names))
        table.lines = np.sort(np.concatenate([table.lines, *(shape.lines for shape in shapes)]))
        kept = dict.fromkeys(shape.names[index] for shape in shapes for index in shape.kept)
        check_size(columns=len(table.names), cells=len(table) * len(kept))
        table.values = {name: np.full(len(table), np.nan) for name in kept}
        for shape in filter(lambda shape: shape.chunks, shapes):
            rows = np.searchsorted(table.lines, shape.lines)
            for index, values in zip(shape.kept, np.hstack(shape.chunks), strict=True):
                table.values[shape.names[index]][rows] = values
            shape.chunks = []
        return table


def check_size(rows: int = 0, columns: int = 0, cells: int = 0) -> None:
    if rows > MAX_ROWS:
        raise LogError(f"it has over {MAX_ROWS:,} rows, which is the limit; keep every tenth row")
    if columns > MAX_COLUMNS:
        raise LogError(f"it has over {MAX_COLUMNS:,} columns, which is the limit")
    if cells > MAX_CELLS:
        raise LogError(f"its measures fill over {MAX_CELLS:,} cells, which is the limit")


def lines_of(text: str, start: int = 0) -> Iterator[str]:
    """Yield a text's lines, without holding a copy of them all."""
    while start < len(text):
        end = text.find("\n", start + (1 << 16))
        end = len(text) - text.endswith("\n") if end < 0 else end
        yield from text[start:end].split("\n")
        start = end + 1


def filled(values: Floats, *, forward: bool) -> Floats:
    """Give each empty row the value before it if `forward`, and else the one after it."""
    known, rows = np.flatnonzero(~np.isnan(values)), np.arange(len(values))
    nearest = np.searchsorted(known, rows, "right") - 1 if forward else np.searchsorted(known, rows)
    return values[known[nearest.clip(0, len(known) - 1)]] if len(known) else values
