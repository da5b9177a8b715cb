"""All output. Text is never read as markup, and control characters are spelled out."""

import json
import sys
from collections.abc import Sequence
from datetime import datetime
from itertools import zip_longest

from rich.cells import cell_len
from rich.console import Console
from rich.text import Text

from optbench.views.render.text import lay_out
from optbench.views.table import Table
from optbench.views.wording import Json, printable

STATUS_STYLES = {"running": "cyan", "diverged": "yellow", "failed": "red", "cancelled": "dim"}

out = Console()
err = Console(stderr=True)


def say(line: str = "", style: str = "", console: Console = out) -> None:
    """Print a line of the result, which is wrapped only for a terminal."""
    shown = Text(printable(line), style)
    for part in shown.wrap(console, console.width) if console.is_terminal else [shown]:
        part.rstrip()
        console.print(part, soft_wrap=True)


def tell(line: str, style: str = "") -> None:
    """Print a line of progress or advice, which stays out of the result."""
    say(line, style, err)


def show_code(lines: Sequence[str]) -> None:
    """Print lines to copy, which are never broken."""
    for line in lines:
        out.print(Text(printable(line), "cyan"), soft_wrap=True)


def show_json(found: object) -> None:
    print(json.dumps(found, indent=2), flush=True)


def show_export(content: bytes) -> None:
    sys.stdout.buffer.write(content)
    sys.stdout.buffer.flush()


def show_table(table: Table, styles: Sequence[str] = ()) -> None:
    """Print a table's headings and rows. In a pipe, each row is one whole line."""
    headings, *rows = lay_out(table, out.width if out.is_terminal else None)
    length = max(cell_len(line) for lines in (headings, *rows) for line in lines)
    rule = "-" if out.options.ascii_only else "─"
    ruled = [rule * (min(length, out.width) if out.is_terminal else length)]
    for lines, style in zip_longest([headings, ruled, *rows], ["bold", "dim", *styles]):
        for line in lines:
            out.print(Text(line.rstrip(), style or ""), soft_wrap=True)


def local_time(timestamp: str) -> str:
    return datetime.fromisoformat(timestamp).astimezone().strftime("%Y-%m-%d %H:%M")


def mention_next_page(page: Json) -> None:
    if page["next_offset"]:
        tell(f"There are more: add --offset {page['next_offset']}.", "dim")
