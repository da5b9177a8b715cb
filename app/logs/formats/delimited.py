"""Reads tables whose cells are separated by commas, semicolons, tabs, bars or spaces."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import Any

from app.logs.names import is_score
from app.logs.table import LogError, Table, TableBuilder, Wanted, check_size, lines_of

FORMATS = {",": "CSV", "\t": "TSV", ";": "CSV", "|": "table", " ": "table"}
REMARKS = ("# ", "##", "```")  # not a bare #, with which a spreadsheet's errors also begin
HEADER_LINES = 50  # lines among which the header is chosen
# A line that names a loss and has no numbers of its own, above one that begins with a number.
LATE_HEADER = re.compile(r"^(?=.{0,400}loss)[^\n=:]+\n[-|: \n]{0,400}\d", re.I | re.MULTILINE)
READING = re.compile(r"[a-z]'? ?[:= ] {0,20}-?\d+\.\d|\d\d:\d\d| = ", re.I)  # its line is no header
NUMERAL = re.compile(r"[-+−]?\.?\d[\d.,:/\s'’]{0,40}(e[-+]?\d+)?\s?(%|[a-z]{1,3})?", re.IGNORECASE)
BEFORE_UNIT = re.compile(r"(?<=\d) +(?=(?:m?s|%)(?: |$))")
SAMPLE = 2000  # rows, from which the decimal mark is guessed


def read(text: str, wanted: Wanted, *, is_first: bool) -> Table | None:
    """Read the text's table, if it has one. If `is_first`, it must be at the top.

    Below the first line it must then hold a loss, or it is a summary among printed readings.
    """
    try:
        start, found = 0, _find_header(text, 0, wanted)
        if not (found and found[0][0]) and not is_first and (late := LATE_HEADER.search(text)):
            start, found = late.start(), _find_header(text, late.start(), wanted)
        if not found or (is_first and not all(found[0][:2])):
            return None
        _, number, delimiter, header = found
        if is_first and number and not any("loss" in name.lower() for name in header):
            return None
        return _read(text, wanted, number + 1 + text.count("\n", 0, start), delimiter, header)
    except csv.Error as error:
        raise LogError(f"it is not a table: {error}") from None


def _read(text: str, wanted: Wanted, above: int, delimiter: str, header: list[str]) -> Table:
    builder, width = TableBuilder(wanted), len(header)
    shape = builder.shape(_distinct([name.strip().removeprefix("#").strip() for name in header]))
    check_size(cells=(count := text.count("\n")) * len(shape.kept))
    sample = islice(_rows(islice(lines_of(text), above, None), delimiter), SAMPLE)
    has_commas = _has_decimal_commas((row[:50] for row in sample), delimiter)
    rows = _rows(islice(lines_of(text), above, None), delimiter)
    words, other_header = " ".join(header).split(), -1
    for row in rows:
        if len(row) != width or row == header or row[0].startswith(REMARKS):
            is_prose = 2 * sum(bool(NUMERAL.match(cell)) for cell in row) < len(row)
            if not row or (is_prose and not row[0].isdigit()) or row[0].startswith(REMARKS):
                if _is_header(row) and " ".join(row).split() != words:
                    other_header = rows.line_num
                continue
            if "".join(row[width:]).strip():
                line = above + rows.line_num
                raise LogError(f"line {line:,} has {len(row)} cells, but the header has {width}")
            if len(row) < width and above + rows.line_num > count:
                break  # it is still being written
            row = row + [""] * (width - len(row))
        if other_header == rows.line_num - 1:
            line = above + other_header
            raise LogError(f"line {line:,} begins a table with other columns; give one at a time")
        if has_commas:
            row = [_with_point(cell) for cell in row]
        builder.add(shape, row, above + rows.line_num)
    return builder.table(FORMATS[delimiter], text)


def _is_header(row: Sequence[str]) -> bool:
    """Tell whether a row only has names, of which two are losses or accuracies."""
    cells = [cell.strip()[:200] for cell in row[:200]]
    is_named = not any(map(NUMERAL.match, cells)) and not READING.search(" ".join(cells))
    return is_named and sum(map(is_score, cells)) > 1


def _rows(lines: Iterable[str], delimiter: str) -> Any:
    if delimiter == " ":
        lines = (BEFORE_UNIT.sub("", line.strip().replace("\t", " ")) for line in lines)
    return csv.reader(lines, delimiter=delimiter, skipinitialspace=True)


def _find_header(
    text: str, start: int, wanted: Wanted
) -> tuple[tuple[int, ...], int, str, list[str]] | None:
    """Find the line and delimiter that give the most known names, above rows of as many cells."""
    lines, candidates = list(islice(lines_of(text, start), HEADER_LINES)), []
    for delimiter in FORMATS:
        if delimiter != " ":
            check_size(columns=max(line.count(delimiter) for line in lines) + 1)
        rows: list[list[str]] = [next(_rows([line[:1_000_000]], delimiter), []) for line in lines]
        widths = [len(row) if _is_numeric(row) else -9 for row in rows]
        for number, row in enumerate(rows):
            below = widths[number + 1 : number + 5]
            if delimiter == " " and len(row) not in below:  # names may have spaces, as "Test Loss"
                aligned = re.split(r" {2,}|\t", lines[number].strip())
                row = aligned if len(aligned) > 1 and len(aligned) in below else row
            fits = any(abs(width - len(row)) <= (len(row) > 1) for width in below) or len(lines) < 3
            if fits and row and not READING.search(lines[number][:2000]):
                known = sum(wanted(cell.strip()[:200]) for cell in row[:2000])
                is_parted = len(row) > 1 and (delimiter != " " or below.count(len(row)) > 1)
                score = (bool(known), is_parted, delimiter != " ", known, -number, len(row))
                is_named = not any(NUMERAL.fullmatch(cell.strip()) for cell in row[:2000])
                if is_named and (known or (delimiter != " " and len(row) in below)):
                    candidates.append((score, number, delimiter, row))
    return max(candidates, default=None)


def _is_numeric(row: Sequence[str]) -> bool:
    cells = [cell for cell in map(str.strip, row[:200]) if cell]
    if any(cell.endswith(":") for cell in cells):
        return False  # it names its own number
    return 4 * sum(bool(NUMERAL.fullmatch(cell)) for cell in cells) >= len(cells) > 0


def _has_decimal_commas(rows: Iterable[Sequence[str]], delimiter: str) -> bool:
    """Guess the decimal mark from many cells, since "1,234" alone could be read either way."""
    cells = [cell for row in rows for cell in row if NUMERAL.fullmatch(cell)]
    sure = [
        cell for cell in cells if not re.fullmatch(r"-?[1-9]\d{0,2}([.,])\d{3}(\1\d{3})*", cell)
    ]
    lead = sum((c.rfind(",") > c.rfind(".")) - (c.rfind(".") > c.rfind(",")) for c in sure)
    return lead > 0 if lead else delimiter != "," and any("," in cell for cell in cells)


def _with_point(cell: str) -> str:
    is_grouped = re.match(r"-?[1-9]\d{0,2}(\.\d{3})+(?!\d)", cell)
    return (cell.replace(".", "") if is_grouped else cell).replace(",", ".")


def _distinct(names: list[str]) -> tuple[str, ...]:
    """Number the repeated names, as pandas does."""
    seen: Counter[str] = Counter()
    distinct = []
    for name in names:
        distinct.append(f"{name[:200]}.{seen[name]}" if seen[name] else name[:200])
        seen[name] += 1
    return tuple(distinct)
