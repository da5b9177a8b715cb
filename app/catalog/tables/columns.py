"""Decides what each of a table's columns holds, and turns its cells into numbers."""

import hashlib
import re
from collections import Counter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from app.catalog.info import ProblemError
from app.catalog.tables import values
from app.catalog.tables.cells import Cells, Sheet, tidy
from app.catalog.tables.targets import table_info
from optbench.schema.catalog import ColumnInfo, TableInfo

FEWEST_ROWS = 20
FEW_VALUES = 20  # whole numbers with no more values than this are classes, when they are predicted
MAX_CATEGORIES = 100  # inputs of one column; the rarest categories share the last
MOSTLY = 0.9
IDENTIFIER = re.compile(r"(?i:(.*[ _.-])?(id|index|uuid|key|no\.?)|unnamed.*|#|row)|.*[a-z]I[Dd]|")
LABEL = re.compile(r"(.*[ _.-])?(class|label|category)([ _]?id)?", re.IGNORECASE)


class Column(NamedTuple):
    info: ColumnInfo
    values: NDArray[Any]  # numbers, or places in `categories`; NaN where a cell is missing
    categories: tuple[str, ...] = ()  # the commonest first


class Columns(NamedTuple):
    """A table, as a `DataKind` loads it."""

    info: TableInfo
    columns: list[Column]

    @property
    def fingerprint(self) -> str:
        """Hash what was read, so that a table is the same however it was saved."""
        digest = hashlib.sha256()
        for column in self.columns:
            digest.update(column.info.model_dump_json().encode())
            digest.update(np.nan_to_num(column.values + 0.0, nan=np.inf).data)
        return digest.hexdigest()[:16]


def read_columns(name: str, sheet: Sheet) -> Columns:
    if (rows := len(sheet.lines)) < FEWEST_ROWS:
        raise ProblemError(f"it has {rows} rows, and training and testing need {FEWEST_ROWS}")
    kept = [c for c in sheet.columns if c.name or c.texts is None or "".join(c.texts).strip()]
    marks = [values.decimal_marks(cells.texts or ()) for cells in kept]
    shared = sum(marks, sheet.marks)
    columns, uses = [], Counter[str]()
    for at, (cells, own) in enumerate(zip(kept, marks, strict=True)):
        title = cells.name or f"column {at + 1}"
        uses[title] += 1
        title += f".{uses[title] - 1}" if uses[title] > 1 else ""  # as pandas numbers repeats
        may_count_rows = at == 0 and len(kept) > 2
        try:
            mark = _decimal_mark(cells, own or shared, sheet.delimiter)
            columns.append(_read(title, cells, mark, sheet.lines, may_count_rows))
        except ProblemError as error:
            raise ProblemError(f"in the column {title!r}, {error}") from None
    return Columns(table_info(name, rows, tuple(each.info for each in columns)), columns)


def _decimal_mark(cells: Cells, seen: Counter[str], delimiter: str) -> str:
    if seen or delimiter == ",":
        return "," if seen[","] > seen["."] else "."
    for text in cells.texts or ():
        if "," in text and values.number(text, ",") is not None:
            raise ProblemError(
                f"{text.strip()!r} may have a decimal comma or a comma for thousands. Save numbers "
                "with a decimal point, and without groups of thousands"
            )
    return "."


def _read(name: str, cells: Cells, mark: str, lines: NDArray[Any], may_count_rows: bool) -> Column:
    if (texts := cells.texts) is None:
        return _numbers(name, cells, cells.values, may_count_rows)
    spread = texts[:: 1 + len(texts) // values.SAMPLED_TEXTS]
    if 2 * sum(values.number(text, mark) is None for text in spread) <= len(spread) or (
        len(texts) <= values.SAMPLED_TEXTS
    ):
        read = [values.number(text, mark) for text in texts]
        numbers = np.array(read, float)[cells.values]
        strange = np.array([each is None for each in read])[cells.values]
        if not strange.any():
            return _numbers(name, cells, numbers, may_count_rows)
        found = numbers[np.isfinite(numbers)]
        is_mostly_numbers = len(found) >= MOSTLY * (len(found) + strange.sum())
        is_measured = len(np.unique(found)) > FEW_VALUES or (found % 1).any()
        if is_mostly_numbers and is_measured and not IDENTIFIER.fullmatch(cells.name):
            row = strange.argmax()
            raise ProblemError(
                f"{texts[cells.values[row]][:40]!r} on line {lines[row]:,} is not a number, as "
                "the other cells are. Correct it, or leave the cell empty"
            )
    if days := values.days(texts):
        return _numbers(name, cells, np.array(days)[cells.values], False, "date")
    return _texts(name, texts, cells.values)


def _numbers(
    name: str, cells: Cells, numbers: NDArray[Any], may_count_rows: bool, read_as: Any = "number"
) -> Column:
    is_known = np.isfinite(numbers)
    known = numbers[is_known]
    distinct, missing = np.unique(known), len(numbers) - len(known)
    is_whole = read_as == "number" and not (distinct % 1).any()
    if len(distinct) and np.abs(distinct[[0, -1]]).max() > 1e150:
        raise ProblemError("a number is above the limit of 1e150")
    if len(distinct) < 2:
        read_as = "constant"
    elif is_whole and (
        (IDENTIFIER.fullmatch(cells.name) and 2 * len(distinct) > len(known))
        or (may_count_rows and known[0] in (0, 1) and (np.diff(known) == 1).all())
    ):
        read_as = "identifier"
    is_few = len(distinct) <= min(FEW_VALUES, len(known) / 3) or bool(LABEL.fullmatch(name))
    info = ColumnInfo(
        name=name,
        read_as=read_as,
        distinct=len(distinct),
        missing=missing,
        inputs=1 + bool(missing) if read_as in ("number", "date") else 0,
        has_classes=read_as == "number" and (len(distinct) == 2 or (is_whole and is_few)),
    )
    return Column(info, np.where(is_known, numbers, np.nan) if missing else numbers)


def _texts(name: str, texts: list[str], places: NDArray[Any]) -> Column:
    counts: Counter[str] = Counter()
    tidied = list(map(tidy, texts))
    for text, uses in zip(tidied, np.bincount(places, minlength=len(texts)).tolist(), strict=True):
        if text.lower() not in values.MISSING:
            counts[text] += uses
    known = counts.total()
    read_as: Any = "category" if len(counts) > 1 or known < len(places) else "constant"
    if len(counts) > max(known / 2, FEW_VALUES / 2):
        read_as = "text" if 2 * sum(" " in text for text in counts) > len(counts) else "identifier"
    is_used, missing = read_as == "category", len(places) - known
    # Ties keep the order of the rows, which does not depend on how the categories are spelled.
    categories = tuple(text for text, _ in counts.most_common()) if is_used else ()
    ranks = {text: rank for rank, text in enumerate(categories)}
    info = ColumnInfo(
        name=name,
        read_as=read_as,
        distinct=len(counts),
        missing=missing,
        inputs=min(len(counts), MAX_CATEGORIES) + bool(missing) if is_used else 0,
        has_classes=is_used,
    )
    return Column(info, np.array([ranks.get(text, np.nan) for text in tidied])[places], categories)
