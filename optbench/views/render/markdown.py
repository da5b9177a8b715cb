"""Tables as GitHub-flavoured Markdown."""

import re
from collections.abc import Iterable, Sequence

from optbench.views.ranking import NO_BOARDS
from optbench.views.table import Table
from optbench.views.wording import printable

SPECIAL = re.compile(r"[\\`*_\[\]<>|~&$#]")


def to_markdown(tables: Sequence[Table]) -> str:
    return ("\n\n".join(map(_section, tables)) or NO_BOARDS) + "\n"


def _section(table: Table) -> str:
    rule = ["--:" if column.is_numeric else ":--" for column in table.columns]
    lines = "\n".join(map(_row, [table.headings, rule, *table.rows]))
    return "\n\n".join([f"### {escape(table.title)}", lines, *map(escape, table.notes)])


def _row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(map(escape, cells))} |"


def escape(text: str) -> str:
    return SPECIAL.sub(r"\\\g<0>", printable(text))
