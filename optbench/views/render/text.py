"""Tables as plain text, with each row on one line."""

from collections.abc import Sequence

from rich.cells import cell_len

from optbench.views.ranking import NO_BOARDS
from optbench.views.table import Table
from optbench.views.wording import printable


def to_text(tables: Sequence[Table]) -> str:
    return "\n\n".join(map(_section, tables)) or NO_BOARDS


def _section(table: Table) -> str:
    columns = [
        _align(list(map(printable, cells)), is_numeric)
        for is_numeric, *cells in zip(table.numeric, table.headings, *table.rows, strict=True)
    ]
    lines = ["  ".join(cells).rstrip() for cells in zip(*columns, strict=True) if table.rows]
    return "\n".join([printable(table.title), *lines, *map(printable, table.notes)])


def _align(cells: list[str], is_numeric: bool) -> list[str]:
    width = max(map(cell_len, cells))
    padded = ((cell, " " * (width - cell_len(cell))) for cell in cells)
    return [padding + cell if is_numeric else cell + padding for cell, padding in padded]
