"""Tables and progress bars as HTML, for a notebook."""

import html
from collections.abc import Iterable, Sequence

from optbench.views.progress import Bar
from optbench.views.ranking import NO_BOARDS
from optbench.views.table import Table
from optbench.views.wording import printable

# Without these, Jupyter would typeset whatever lies between two dollar signs.
OPENING = '<div class="tex2jax_ignore mathjax_ignore">'


def to_html(tables: Sequence[Table]) -> str:
    return f"{OPENING}{''.join(map(_section, tables)) or NO_BOARDS}</div>"


def bars_html(lines: Iterable[str], bars: Iterable[Bar]) -> str:
    rows = "".join(
        f'<tr><td>{_escape(bar.name)}</td><td><progress value="{bar.ended}" max="{bar.total}">'
        f"</progress></td><td>{bar.ended}/{bar.total}</td><td>{_escape(bar.remark)}</td></tr>"
        for bar in bars
    )
    return f"{OPENING}{_paragraphs(lines)}<table>{rows}</table></div>"


def _section(table: Table) -> str:
    def row(tag: str, cells: Iterable[str]) -> str:
        sides = ("right" if column.is_numeric else "left" for column in table.columns)
        return "".join(
            f'<{tag} style="text-align: {side}">{_escape(cell)}</{tag}>'
            for side, cell in zip(sides, cells, strict=True)
        )

    body = "".join(f"<tr>{row('td', cells)}</tr>" for cells in table.rows)
    grid = (
        f"<table><thead><tr>{row('th', table.headings)}</tr></thead><tbody>{body}</tbody></table>"
    )
    return f"<p><b>{_escape(table.title)}</b></p>{grid if body else ''}{_paragraphs(table.notes)}"


def _paragraphs(lines: Iterable[str]) -> str:
    return "".join(f"<p>{_escape(line)}</p>" for line in lines if line)


def _escape(text: str) -> str:
    return html.escape(printable(text))
