"""Tables as GitHub-flavoured Markdown, and tables and progress bars as HTML for a notebook."""

import html
import re
from collections.abc import Iterable, Sequence

from optbench.views.progress import Bar
from optbench.views.ranking import NO_BOARDS
from optbench.views.table import Table
from optbench.views.wording import printable

MARKDOWN_SPECIAL = re.compile(r"[\\`*_\[\]<>|~&$#]")
# Without these, Jupyter would typeset whatever lies between two dollar signs.
OPENING = '<div class="tex2jax_ignore mathjax_ignore">'


def to_markdown(tables: Sequence[Table]) -> str:
    return ("\n\n".join(map(_markdown_section, tables)) or NO_BOARDS) + "\n"


def _markdown_section(table: Table) -> str:
    rule = ["--:" if column.is_numeric else ":--" for column in table.columns]
    lines = "\n".join(map(_markdown_row, [table.headings, rule, *table.rows]))
    return "\n\n".join(
        [f"### {escape_markdown(table.title)}", lines, *map(escape_markdown, table.notes)]
    )


def _markdown_row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(map(escape_markdown, cells))} |"


def escape_markdown(text: str) -> str:
    return MARKDOWN_SPECIAL.sub(r"\\\g<0>", printable(text))


def to_html(tables: Sequence[Table]) -> str:
    return f"{OPENING}{''.join(map(_html_section, tables)) or NO_BOARDS}</div>"


def bars_html(lines: Iterable[str], bars: Iterable[Bar]) -> str:
    rows = "".join(
        f'<tr><td>{_escape_html(bar.name)}</td><td><progress value="{bar.ended}" max="{bar.total}">'
        f"</progress></td><td>{bar.ended}/{bar.total}</td><td>{_escape_html(bar.remark)}</td></tr>"
        for bar in bars
    )
    return f"{OPENING}{_paragraphs(lines)}<table>{rows}</table></div>"


def _html_section(table: Table) -> str:
    def row(tag: str, cells: Iterable[str]) -> str:
        sides = ("right" if column.is_numeric else "left" for column in table.columns)
        return "".join(
            f'<{tag} style="text-align: {side}">{_escape_html(cell)}</{tag}>'
            for side, cell in zip(sides, cells, strict=True)
        )

    body = "".join(f"<tr>{row('td', cells)}</tr>" for cells in table.rows)
    grid = (
        f"<table><thead><tr>{row('th', table.headings)}</tr></thead><tbody>{body}</tbody></table>"
    )
    return (
        f"<p><b>{_escape_html(table.title)}</b></p>{grid if body else ''}{_paragraphs(table.notes)}"
    )


def _paragraphs(lines: Iterable[str]) -> str:
    return "".join(f"<p>{_escape_html(line)}</p>" for line in lines if line)


def _escape_html(text: str) -> str:
    return html.escape(printable(text))
