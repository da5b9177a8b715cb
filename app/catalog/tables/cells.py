"""Splits a table's text into columns of cells, below whatever title and header it has."""

import csv
import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import count, islice
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from app.catalog.info import ProblemError
from app.catalog.kinds import Tick
from app.catalog.tables.values import NO_NUMBER, decimal_marks, number, number_reader

DELIMITERS = "\t;|,"  # a comma is last, since it may also be the decimal mark
SAMPLED_ROWS = 200
CHUNK_CELLS = 1 << 16
MAX_COLUMNS = 10_000
MAX_CELLS = 50_000_000
NUMERAL = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE)
TOTAL = re.compile(r"(grand )?(totals?|sum|mean|average):?", re.IGNORECASE)

Row = list[str]


class Cells(NamedTuple):
    """A column. Its `values` are places in `texts`, or its numbers if it has no `texts`."""

    name: str
    values: NDArray[Any]
    texts: list[str] | None = None


class Sheet(NamedTuple):
    columns: list[Cells]
    lines: NDArray[Any]  # the line of the file that each row begins on
    delimiter: str
    marks: Counter[str]  # the decimal marks that were seen in the columns without `texts`


def split(text: str, tick: Tick) -> Sheet:
    """Split a text whose lines end in a line feed."""
    delimiter, sample = _sample(text)
    at = _first_row([row for _, row in sample])
    line, first = sample[at]
    body = [row for _, row in sample[at + 1 :] if row != first and _filled(row) > 1]
    if has_header := _is_header(first, body):
        names = [tidy(name) for name in first]
        if body[1:] and body[0] is sample[at + 1][1] and _holds_units(body[0], body[1:]):
            line, body = sample[at + 1][0], body[1:]
    else:
        names, line = [f"column {n + 1}" for n in range(len(first))], sample[at - 1][0] * (at > 0)
    if len(names) > MAX_COLUMNS or len(names) * (text.count("\n") - line - 1) > MAX_CELLS:
        raise ProblemError(f"the limits are {MAX_COLUMNS:,} columns and {MAX_CELLS:,} cells")
    text = text.split("\n", line)[-1] if text.count("\n") >= line else ""
    sheet = _split_plain(text, delimiter, names, body) or _split_any(
        text, delimiter, names, first if has_header else None, line, tick
    )
    return _without_total(sheet._replace(lines=sheet.lines + line))


def tidy(text: str) -> str:
    """Drop the differences that a reader does not see: spacing, and how accents are stored."""
    return " ".join(unicodedata.normalize("NFC", text).replace("\u200b", "").split())


def _lines(text: str) -> Iterator[str]:
    return (found[0] for found in re.finditer(r"[^\n]*\n|[^\n]+", text))


def _rows(text: str, delimiter: str) -> Any:
    return csv.reader(_lines(text), delimiter=delimiter, skipinitialspace=True)


def _filled(row: Row) -> int:
    return sum(1 for cell in row if cell.strip())


def _sample(text: str) -> tuple[str, list[tuple[int, Row]]]:
    """Find the delimiter that gives the most rows of one width, and the first rows by line."""
    found = []
    for delimiter in DELIMITERS:
        rows, sample = _rows(text[: 1 << 22], delimiter), []
        with suppress(csv.Error):
            for row in islice(rows, SAMPLED_ROWS):
                sample.append((rows.line_num, row))
        widths = Counter(len(row) for _, row in sample if _filled(row) > 1)
        found.append((max(widths.values(), default=0), delimiter, sample))
    alike, delimiter, sample = max(found, key=lambda each: each[0])
    if not alike:
        raise ProblemError("it needs two columns or more, parted by commas, semicolons or tabs")
    return delimiter, sample


def _first_row(rows: list[Row]) -> int:
    """Find the first row below any title, which has fewer cells than the table."""
    usual = Counter(_filled(row) for row in rows if _filled(row) > 1).most_common(1)[0][0]
    wide = [at for at, row in enumerate(rows) if _filled(row) > max(1, usual / 2)]
    while wide[1:] and _filled(rows[wide[0]]) < _filled(following := rows[wide[1]]):
        is_narrower = len(rows[wide[0]]) < len(following) or not rows[wide[0]][-1].strip()
        if not is_narrower or any(NUMERAL.fullmatch(cell.strip()) for cell in following):
            break
        del wide[0]
    return wide[0]


def _is_header(first: Row, body: list[Row]) -> bool:
    """Tell names from data, whose cells are numbers or come again. pandas names columns 0, 1, 2."""
    cells = [cell.strip() for cell in first]
    numerals = [cell for cell in cells if NUMERAL.fullmatch(cell)]
    if len(numerals) > 1 and numerals == [str(n) for n in range(len(numerals))]:
        return True
    return any(
        cell and not NUMERAL.fullmatch(cell) and all(row[at : at + 1] != [own] for row in body)
        for at, (cell, own) in enumerate(zip(cells, first, strict=True))
    )


def _holds_units(row: Row, below: list[Row]) -> bool:
    """Tell whether a row has no digit, above rows that all have, and words where they have them."""
    has_digits = [any(map(str.isdigit, "".join(each))) for each in (row, *below)]
    numbers = (cell for cell, under in zip(row, below[0], strict=False) if NUMERAL.fullmatch(under))
    has_words = any(cell.strip().lower() not in NO_NUMBER for cell in numbers)
    return not has_digits[0] and all(has_digits[1:]) and has_words


def _split_plain(text: str, delimiter: str, names: list[str], body: list[Row]) -> Sheet | None:
    """Split a table with NumPy's parser, which is quicker. Gives None if a row is irregular."""
    if not body or f'{delimiter} "' in text or any(len(row) != len(names) for row in body):
        return None
    columns = list(zip(*body, strict=True))
    marks = sum(map(decimal_marks, columns), Counter[str]())
    has_commas = any("," in cell for cells in columns for cell in cells)
    if len(marks) > 1 or (has_commas and not marks):
        return None
    mark = next(iter(marks), ".")
    numeric = {at for at, cells in enumerate(columns) if _are_numbers(cells, mark)}
    kinds = [(str(at), float if at in numeric else object) for at in range(len(names))]
    lines = text.rstrip("\n").split("\n")
    parse: Any = partial(np.loadtxt, dtype=np.dtype(kinds), comments=None, delimiter=delimiter)
    # NumPy reads bare numerals itself. If a later cell is not one, all go through `number`.
    is_bare = {at: mark == "." and all(map(NUMERAL.fullmatch, columns[at])) for at in numeric}
    for spelled in dict.fromkeys([tuple(at for at in numeric if not is_bare[at]), tuple(numeric)]):
        with suppress(ValueError):
            readers = dict.fromkeys(spelled, number_reader(mark))
            table = parse(lines, converters=readers, quotechar='"', ndmin=1)
            break
    else:
        return None
    found, filled = [], np.zeros(len(table), int)
    for name, (field, kind) in zip(names, kinds, strict=True):
        if kind is float:
            found.append(Cells(name, np.ascontiguousarray(table[field])))
            filled += ~np.isnan(found[-1].values)
        else:
            places = _places()
            found.append(Cells(name, _look_up(places, table[field].tolist()), list(places)))
    if len(table) != len(lines) or filled.min() < min(2, len(numeric)) or not numeric:
        return None  # a cell has several lines, or a row may be no example
    return Sheet(found, np.arange(1, len(lines) + 1), delimiter, marks)


def _are_numbers(cells: Iterable[str], mark: str) -> bool:
    read = [number(cell, mark) for cell in cells]
    return None not in read and not np.isnan(np.array(read, float)).all()


def _split_any(
    text: str, delimiter: str, names: list[str], header: Row | None, above: int, tick: Tick
) -> Sheet:
    width, lines = len(names), []
    places = [_places() for _ in names]
    parts = [[np.zeros(0, np.int32)] for _ in names]

    def examples() -> Iterator[Row]:
        """Yield the rows, without empty ones, notes and repeats of the header."""
        rows, last = _rows(text + "\n\n", delimiter), 0
        try:
            for row in rows:
                if row and row[-1].endswith("\n\n") and rows.line_num > text.count("\n") + 1:
                    raise csv.Error("a quotation mark is never closed")
                first, last = last + 1, rows.line_num
                is_full = len(row) == width and row[0].strip() and row[-1].strip()
                if row == header or not (is_full or _filled(row) > 1):
                    continue
                if len(row) != width and row[0].startswith("#"):
                    continue
                if _filled(row[width:]):
                    raise ProblemError(
                        f"line {above + first:,} has {len(row)} cells, and the first row has "
                        f"{width}. Put quotation marks around a cell that holds {delimiter!r}"
                    )
                lines.append(first)
                yield row if len(row) == width else (row + [""] * width)[:width]
        except csv.Error as error:
            raise ProblemError(f"line {above + last + 1:,} cannot be read: {error}") from None

    rows = examples()
    while chunk := list(islice(rows, CHUNK_CELLS // width)):
        tick()
        for own, known, cells in zip(parts, places, zip(*chunk, strict=True), strict=True):
            own.append(_look_up(known, cells))
    found = map(Cells, names, map(np.concatenate, parts), map(list, places))
    return Sheet(list(found), np.array(lines, int), delimiter, Counter())


def _places() -> dict[str, int]:
    """Make a mapping that gives each new text the next number."""
    return defaultdict(count().__next__)


def _look_up(places: dict[str, int], cells: Any) -> NDArray[Any]:
    return np.fromiter(map(places.__getitem__, cells), np.int32, len(cells))


def _without_total(sheet: Sheet) -> Sheet:
    """Drop a last row that sums up the others."""
    for _, values, texts in sheet.columns[:2] if len(sheet.lines) else ():
        is_total = texts and TOTAL.fullmatch(texts[values[-1]].strip())
        if is_total and (values == values[-1]).sum() == 1:
            columns = [_without_last(each) for each in sheet.columns]
            return sheet._replace(columns=columns, lines=sheet.lines[:-1])
    return sheet


def _without_last(cells: Cells) -> Cells:
    values = cells.values[:-1]
    texts = cells.texts and cells.texts[: values.max(initial=-1) + 1]  # they are in order of use
    return Cells(cells.name, values, texts)
