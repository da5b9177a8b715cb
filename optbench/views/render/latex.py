"""Tables as LaTeX, to `\\input` into a document that loads booktabs."""

import math
import unicodedata
from collections.abc import Iterable, Iterator, Sequence

from optbench.views.ranking import NO_BOARDS
from optbench.views.render.latex_text import escape
from optbench.views.table import Table
from optbench.views.wording import printable

PREAMBLE = r"% Needs \usepackage{booktabs}"
TABLE_LINES = 40  # a tabular cannot break across pages, and would run off the foot of one
LINE_CHARACTERS = 76  # about what an article's line holds in this size
FOLDED = "Settings"
NARROWEST = 18  # characters, of a column whose cells wrap


def to_latex(tables: Sequence[Table]) -> str:
    lines = [line for table in tables for line in _section(table)]
    return "\n".join([PREAMBLE, *(lines or [NO_BOARDS])]) + "\n"


def _section(table: Table) -> Iterator[str]:
    layout = "".join("r" if numeric else "l" for numeric in table.numeric)
    rows, height = _rows(table)
    most = max(1, TABLE_LINES // height)
    yield r"\begin{flushleft}"
    yield rf"\textbf{{{escape(table.title)}}}\par\nopagebreak"
    yield r"\footnotesize\setlength{\tabcolsep}{4pt}"
    for start in range(0, len(rows), most):
        yield r"\smallskip\begin{tabular}{@{}" + layout + "@{}}"
        yield from (r"\toprule", _row(map(escape, table.headings)), r"\midrule")
        yield from rows[start : start + most]
        yield from (r"\bottomrule", r"\end{tabular}\par\smallskip")
    yield from (escape(note) + r"\par" for note in table.notes)
    yield r"\end{flushleft}"


def _rows(table: Table) -> tuple[list[str], int]:
    """And how many lines one may take. Long names wrap, and long settings go under their row."""
    columns = zip(table.headings, *table.rows, strict=True)
    wanted = [max(map(_length, column)) + 1 for column in columns]
    folds = table.headings[-1] == FOLDED
    if folds:
        wanted[-1] = len(FOLDED) + 1
    widths = _fitted(wanted, table.numeric)
    height = 1 + max(math.ceil(w / width) for w, width in zip(wanted, widths, strict=True))
    room, rows = LINE_CHARACTERS - sum(widths[:-1]), []
    for row in table.rows:
        *cells, last = map(_cell, row, widths)
        if not folds:
            rows.append(_row([*cells, last]))
        elif _length(row[-1]) <= room:
            rows.append(_row([*cells, escape(row[-1])]))
        else:
            span = rf"\multicolumn{{{len(cells)}}}{{p{{0.85\linewidth}}@{{}}}}"
            under = _row(["", rf"{span}{{\raggedright\quad {escape(row[-1])}}}"])
            rows.append(f"{_row([*cells, ''])}\n{under}")
    return rows, height


def _fitted(wanted: Sequence[int], numeric: Sequence[bool]) -> list[int]:
    """Wide columns of text share what the others leave of a line."""
    spare = [0 if n else max(0, w - NARROWEST) for w, n in zip(wanted, numeric, strict=True)]
    cut = min(1, max(0, sum(wanted) - LINE_CHARACTERS) / max(1, sum(spare)))
    return [width - math.ceil(cut * own) for width, own in zip(wanted, spare, strict=True)]


def _cell(text: str, width: int) -> str:
    if _length(text) <= width:
        return escape(text)
    words = (
        r"\allowbreak{}".join(map(escape, word)) if _length(word) > width else escape(word)
        for word in unicodedata.normalize("NFC", text).split(" ")
    )
    box = rf"\parbox[t]{{{(width - 1) / LINE_CHARACTERS:.2f}\linewidth}}"
    return rf"{box}{{\raggedright {' '.join(words)}\strut}}"


def _length(text: str) -> int:
    """About how many characters wide it is set. A code point is of digits and capitals."""
    return len(printable(text)) + len("(U+0000)") * escape(text).count("(U+")


def _row(cells: Iterable[str]) -> str:
    return " & ".join(cells) + r" \\"
