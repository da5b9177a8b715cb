"""Reads tables whose cells are separated by commas, semicolons, tabs, bars or spaces."""

import csv
import io
from collections import Counter
from collections.abc import Iterable
from itertools import islice
from typing import Any

from app.logs.table import LogError, Table, Wanted, check_size

FORMATS = {",": "CSV", "\t": "TSV", ";": "CSV", "|": "table", " ": "table"}
REMARKS = ("# ", "##", "```")  # not a bare #, with which a spreadsheet's errors also begin
HEADER_LINES = 50  # the most lines of titles and comments before the header


def read(text: str, wanted: Wanted) -> Table:
    check_size(max(text.count("\n"), text.count("\r")) - HEADER_LINES)
    try:
        return _read(text, wanted)
    except csv.Error as error:
        raise LogError(f"it is not a table: {error}") from None


def _read(text: str, wanted: Wanted) -> Table:
    file = io.StringIO(text, newline=None)
    number, delimiter, header = _find_header(list(islice(file, HEADER_LINES)), wanted)
    file.seek(0)
    names = _distinct([name.strip().removeprefix("#").strip() for name in header])
    kept: list[tuple[int, list[Any]]] = [(i, []) for i, name in enumerate(names) if wanted(name)]
    check_size(text.count("\n"), len(kept))
    width, lines = len(names), []
    rows = _rows(islice(file, number + 1, None), delimiter)
    for row in rows:
        if len(row) != width or row == header or row[0].startswith(REMARKS):
            if (
                not "".join(row).strip()
                or row[: len(header)] == header
                or row[0].startswith(REMARKS)
            ):
                continue
            if "".join(row[width:]).strip():
                raise LogError(
                    f"line {number + 1 + rows.line_num:,} has {len(row)} cells, "
                    f"but the header has {width}"
                )
            if len(row) < width and file.tell() == len(text) and not text.endswith("\n"):
                break  # it is still being written
            row = row + [""] * width
        lines.append(number + 1 + rows.line_num)
        for index, cells in kept:
            cells.append(row[index])
    return Table(
        FORMATS[delimiter], names, {names[i]: cells for i, cells in kept}, lines, delimiter
    )


def _rows(lines: Iterable[str], delimiter: str) -> Any:
    if delimiter == " ":
        lines = map(str.strip, lines)
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def _find_header(lines: list[str], wanted: Wanted) -> tuple[int, str, list[str]]:
    """Find the line and delimiter that give the most known names, above rows of as many cells."""
    best: tuple[tuple[int, ...], int, str, list[str]] | None = None
    for delimiter in FORMATS:
        rows: list[list[str]] = [next(_rows([line], delimiter), []) for line in lines]
        widths = Counter(len(row) for row in rows if any(cell[:1].isdigit() for cell in row))
        for number, row in enumerate(rows):
            known = sum(wanted(cell.strip()) for cell in row)
            fits = not widths or min(abs(len(row) - width) for width in widths) <= 1
            is_parted = len(row) > 1 and (delimiter != " " or widths[len(row)] > 1)
            score = (bool(known) and fits, is_parted, delimiter != " ", known, -number, len(row))
            if row and (best is None or score > best[0]):
                best = score, number, delimiter, row
    assert best  # the text is not blank
    return best[1:]


def _distinct(names: list[str]) -> list[str]:
    """Number the repeated names, as pandas does."""
    seen: Counter[str] = Counter()
    distinct = []
    for name in names:
        distinct.append(f"{name}.{seen[name]}" if seen[name] else name)
        seen[name] += 1
    return distinct
