"""Holds a log's cells by column, whatever its format, and reads them as numbers."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import islice
from typing import Any

import numpy as np

from app.findings.series import Floats
from optbench.errors import OptbenchError

MAX_ROWS = 2_000_000
MAX_COLUMNS = 10_000
MAX_CELLS = 50_000_000  # in the wanted columns; a sparse one counts at the log's full length
MISSING = {"", "na", "n/a", "#n/a", "<na>", "null", "none", "nil", "no log", "undefined", "."}
SECONDS_IN = {
    **dict.fromkeys(("ns", "nanoseconds"), 1e-9),
    **dict.fromkeys(("us", "microseconds"), 1e-6),
    **dict.fromkeys(("ms", "msec", "millis", "milliseconds"), 1e-3),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60.0),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600.0),
    **dict.fromkeys(("d", "day", "days"), 86400.0),
}
# A number as torch, NumPy or a scheduler's list of rates prints it. "3/10" is epoch 3 of 10.
WRAPPED = re.compile(
    r"(?:tensor|np\.float\d+|array)\(\[?([^,)\]]+).*|\[([^,\]]+).*\]|(\d+) ?/ ?\d+"
)
# A whole number in groups of thousands, for each separator.
GROUPED = {mark: re.compile(rf"[-+]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+") for mark in ",."}
# A duration or a time of day, such as "1 day, 2:03:04".
CLOCK = re.compile(r"(?:(\d+) days?,? )?(?:(\d+):)?(\d+):(\d+(?:[.,]\d+)?)")
AMOUNT = re.compile(r"(\d+(?:[.,]\d+)?) ?([a-z]+) ?")  # a part of "1h 20min"
DASHES = str.maketrans("−–—", "---")
SAMPLE = 2000  # cells of each column, from which the decimal mark is guessed

# Tells from its name whether a column may be of use. The others are not kept, to save work.
Wanted = Callable[[str], bool]


class LogError(OptbenchError, ValueError):
    """A log cannot be read. The message names the cause."""

    columns: Sequence[str] = ()  # the log's columns, if naming one of them may help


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
        """Name a row for a message, by its line in the file if that is known."""
        return f"row {row + 1:,}" if self.lines is None else f"line {self.lines[row]:,}"

    def keep(self, rows: Sequence[int]) -> None:
        self.cells = {name: [cells[row] for row in rows] for name, cells in self.cells.items()}
        if self.lines is not None:
            self.lines = [self.lines[row] for row in rows]


class TableBuilder:
    """Builds a table from rows that may each have different columns."""

    def __init__(self, wanted: Wanted) -> None:
        self._wanted = wanted
        self._columns: dict[str, list[Any] | None] = {}
        self._kept = 0
        self.rows = 0

    def add(self, name: str, value: Any) -> None:
        """Set a cell of the current row."""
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


class Cells:
    """Reads a table's cells as numbers: NaN if a cell is empty, infinity if it is not finite."""

    def __init__(self, table: Table) -> None:
        self._table = table
        self._decimal_mark = _decimal_mark(table)
        self._read: dict[str, Floats] = {}
        self.with_unit: set[str] = set()  # columns whose cells had a % or a unit of time

    def numbers(self, name: str) -> Floats:
        if name not in self._read:
            self._read[name] = self._convert(name)
        return self._read[name]

    def _convert(self, name: str) -> Floats:
        cells = self._table.cells[name]
        present = [row for row, cell in enumerate(cells) if cell is not None and cell != ""]
        given = cells if len(present) == len(cells) else [cells[row] for row in present]
        try:
            if self._decimal_mark == ",":
                raise ValueError
            values = np.fromiter(map(float, given), float, len(given))
            values[np.isnan(values)] = np.inf
        except (OverflowError, TypeError, ValueError):
            values = np.array([self._number(name, row) for row in present], float)
        column = np.full(len(cells), np.nan)
        column[present] = np.where(np.isinf(values), np.inf, values)
        return column

    def is_text(self, name: str, row: int) -> bool:
        try:
            self._number(name, row)
        except LogError:
            return True
        return False

    def _number(self, name: str, row: int) -> float:
        cell = self._table.cells[name][row]
        text = (
            unicodedata.normalize("NFKC", str(cell))
            .translate(DASHES)
            .strip()
            .strip("'")
            .strip()
            .lower()
        )
        if text in MISSING or not text.strip("-:"):
            return np.nan
        if text in ("true", "false"):
            return float(text == "true")
        if wrapped := WRAPPED.fullmatch(text):
            text = next(filter(None, wrapped.groups()))
        try:
            value = self._plain(text)
        except ValueError:
            try:
                value = self._with_unit(text)
            except (KeyError, OverflowError, ValueError):
                raise LogError(
                    f"{self._table.place(row)}: {str(cell)[:40]!r} in {name!r} is not a number"
                ) from None
            self.with_unit.add(name)
        return value if np.isfinite(value) else np.inf

    def _plain(self, text: str) -> float:
        digits = text.replace(" ", "").replace("'", "").replace("’", "")
        separator = "." if self._decimal_mark == "," else ","
        whole = GROUPED[separator].match(digits)
        if whole and not digits[whole.end() :][:1].isdigit():
            digits = digits.replace(separator, "")
        return float(digits.replace(self._decimal_mark, "."))

    def _with_unit(self, text: str) -> float:
        """Read a percentage as a fraction, and a duration or a date as seconds."""
        if text.endswith("%"):
            return self._plain(text[:-1]) / 100
        if clock := CLOCK.fullmatch(text):
            parts = (float((part or "0").replace(",", ".")) for part in clock.groups())
            return sum(p * unit for p, unit in zip(parts, (86400, 3600, 60, 1), strict=True))
        if not AMOUNT.sub("", text):
            return sum(self._plain(n) * SECONDS_IN[unit] for n, unit in AMOUNT.findall(text))
        moment = datetime.fromisoformat(text.upper().removesuffix(" UTC").replace("/", "-"))
        return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def _decimal_mark(table: Table) -> str:
    """Guess the decimal mark from the whole table, since "1,234" alone could be read either way."""
    cells = [cell for column in table.cells.values() for cell in _sample(column)]
    marks = {".": 0, ",": 0}
    for cell in cells:
        mark = max(marks, key=cell.rfind)
        if mark in cell and not GROUPED[mark].fullmatch(cell):
            marks[mark] += 1
    if marks[","] != marks["."]:
        return max(marks, key=marks.__getitem__)
    return "," if table.delimiter != "," and any("," in cell for cell in cells) else "."


def _sample(column: Sequence[Any]) -> list[str]:
    numerals = re.compile(r"[-+−]?[\d.,\s'’]+(e[-+]?\d+)?\s*%?", re.IGNORECASE)
    texts = (cell.strip() for cell in islice(column, SAMPLE) if isinstance(cell, str))
    return [text for text in texts if numerals.fullmatch(text)]
