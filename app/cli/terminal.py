"""All output. Text is never read as markup, and control characters are spelled out."""

import json
import sys
from collections.abc import Iterable, Sequence

from rich import box
from rich.console import Console
from rich.table import Column, Table
from rich.text import Text

from app.exports.wording import printable

UNLIMITED_WIDTH = 100_000

out = Console()
err = Console(stderr=True)


def text(content: str, style: str = "") -> Text:
    return Text(printable(content), style)


def say(line: str = "", style: str = "", console: Console = out) -> None:
    """A line of the result. It is wrapped only for a terminal."""
    shown = text(line, style)
    for part in shown.wrap(console, console.width) if console.is_terminal else [shown]:
        part.rstrip()
        console.print(part, soft_wrap=True)


def tell(line: str, style: str = "") -> None:
    """A line of progress or advice, which stays out of the result."""
    say(line, style, err)


def show_json(found: object) -> None:
    print(json.dumps(found, indent=2), flush=True)


def show_export(content: bytes) -> None:
    sys.stdout.buffer.write(content)
    sys.stdout.buffer.flush()


def show_table(
    headings: Iterable[str],
    rows: Iterable[Sequence[str]],
    *,
    numeric: Sequence[bool] = (),
    styles: Sequence[str] = (),
) -> None:
    """In a terminal, the last column wraps. In a pipe, each row is one whole line."""
    columns = [Column(text(heading), overflow="fold") for heading in headings]
    for column, is_numeric in zip(columns, numeric, strict=False):
        column.justify = "right" if is_numeric else "left"
    table = Table(*columns, box=box.SIMPLE_HEAD, show_edge=False, padding=(0, 1, 0, 0))
    table.pad_edge = False
    for index, row in enumerate(rows):
        table.add_row(*map(text, row), style=styles[index] if styles else None)
    if out.is_terminal:
        widths = [max(len(str(cell)) for cell in (c.header, *c.cells)) + 2 for c in columns]
        if sum(widths[:-1]) + min(widths[-1] - 2, 12) <= out.width:
            for column in columns[:-1]:
                column.no_wrap = True
        out.print(table)
    else:
        options = out.options.update(width=UNLIMITED_WIDTH)
        for line in out.render_lines(table, options, pad=False):
            print("".join(segment.text for segment in line).rstrip(), flush=True)
