"""Tables as lines of plain text, for a terminal, a pipe or a `repr`."""

import textwrap
from collections.abc import Sequence

from rich.cells import cell_len, chop_cells

from optbench.views.ranking import NO_BOARDS
from optbench.views.table import Table
from optbench.views.wording import printable

GAP = "  "
MIN_WRAPPED_WIDTH = 30


def to_text(tables: Sequence[Table]) -> str:
    return "\n\n".join(map(_section, tables)) or NO_BOARDS


def _section(table: Table) -> str:
    lines = [line.rstrip() for [line] in lay_out(table) if table.rows]
    return "\n".join([printable(table.title), *lines, *map(printable, table.notes)])


def lay_out(table: Table, width: int | None = None) -> list[list[str]]:
    """Give the lines of the headings, and then of each row. A whole line keeps its padding.

    Only the last column gives way to `width`. Rich's tables would break numbers in two.
    """
    columns = [
        _align(list(map(printable, cells)), column.is_numeric)
        for column, *cells in zip(table.columns, table.headings, *table.rows, strict=True)
    ]
    return [_fold(cells, width) for cells in zip(*columns, strict=True)]


def _align(cells: list[str], is_numeric: bool) -> list[str]:
    width = max(map(cell_len, cells))
    padded = ((cell, " " * (width - cell_len(cell))) for cell in cells)
    return [padding + cell if is_numeric else cell + padding for cell, padding in padded]


def _fold(cells: Sequence[str], width: int | None) -> list[str]:
    """Wrap a long last cell in its column or, if that is narrow, under its row."""
    lead, last = GAP.join([*cells[:-1], ""]), cells[-1].rstrip()
    if width is None or not last or cell_len(lead + last) <= width:
        return [lead + cells[-1]]
    in_column = width - cell_len(lead) >= MIN_WRAPPED_WIDTH
    indent = " " * cell_len(lead if in_column else cells[0] + GAP + GAP)
    room = max(width - len(indent), MIN_WRAPPED_WIDTH)
    wrapped = textwrap.wrap(last, room, break_on_hyphens=False)
    # textwrap counts characters, of which some fill two cells.
    parts = [indent + part for line in wrapped for part in chop_cells(line, room)]
    return [lead + parts[0].lstrip(), *parts[1:]] if in_column else [lead, *parts]
