"""All output. Text is never read as markup, and control characters are spelled out."""

import json
import sys
from collections.abc import Iterable, Sequence
from itertools import zip_longest

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from optbench.views.wording import printable

GAP = "  "
MIN_WRAPPED_WIDTH = 30

out = Console()
err = Console(stderr=True)


def say(line: str = "", style: str = "", console: Console = out) -> None:
    """A line of the result. It is wrapped only for a terminal."""
    shown = Text(printable(line), style)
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
    """In a pipe, each row is one whole line. In a terminal, only the last column gives way.

    Rich's tables would squeeze every column, and break numbers in two.
    """
    lines = [[printable(cell) for cell in line] for line in (headings, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for number, line in enumerate(lines):
        cells = []
        for cell, width, is_numeric in zip_longest(line, widths, numeric):
            padding = " " * (width - cell_len(cell))
            cells.append(padding + cell if is_numeric else cell + padding)
        style = "bold" if not number else styles[number - 1] if styles else ""
        for part in _fold(cells):
            out.print(Text(part, style), soft_wrap=True)
        if not number:
            length = sum(widths) + len(GAP) * (len(widths) - 1)
            rule = "-" if out.options.ascii_only else "─"
            say(rule * (min(length, out.width) if out.is_terminal else length), "dim")


def _fold(cells: list[str]) -> list[str]:
    """A row's lines. A long last cell wraps in its column or, if that is narrow, under the row."""
    lead, last = GAP.join([*cells[:-1], ""]), cells[-1].rstrip()
    room = out.width - cell_len(lead)
    if not out.is_terminal or cell_len(last) <= room:
        return [(lead + last).rstrip()]
    in_column = room >= MIN_WRAPPED_WIDTH
    indent = " " * cell_len(lead if in_column else cells[0] + GAP + GAP)
    wrapped = Text(last).wrap(out, max(out.width - len(indent), MIN_WRAPPED_WIDTH))
    parts = [(indent + part.plain).rstrip() for part in wrapped if part]
    return [lead + parts[0].lstrip(), *parts[1:]] if in_column else [lead.rstrip(), *parts]
