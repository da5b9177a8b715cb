"""Another tool's log: how it was read, its curves and its findings."""

import math
from shlex import quote

import numpy as np

from optbench.cli import terminal
from optbench.cli.reports.jobs import show_findings, verdict_of
from optbench.views import wording
from optbench.views.table import Table, texts
from optbench.views.wording import Json

WIDTH, HEIGHT = 64, 8
LABEL_WIDTH = 9  # as in -3.00e+30
WIDE = 100  # values that span this ratio are drawn on a logarithmic axis
# Each chart has the first of its fields that the log has.
LEARNING = ("train_loss", "val_loss", "test_loss", "val_accuracy", "test_accuracy")
HELD_OUT = ("val_loss", "test_loss")


def show_log(path: str, results: Json) -> None:
    length = wording.count(len(results["epochs"]), results["unit"])
    terminal.say(f"{path}: {results['format']}, {length}", "bold")
    terminal.say()
    terminal.show_table(Table("", texts("Read as", "Column"), list(results["columns"].items())))
    _show_account(results["input"])
    marks: dict[str | None, dict[int, int]] = {_first(results, LEARNING): {}}
    for number, finding in enumerate(results["findings"], 1):
        if not finding["evidence"].get("shown", True):
            continue  # it is of another run
        fields = {"slowdown": ("seconds",), "overfitting": HELD_OUT}.get(finding["kind"], LEARNING)
        marks.setdefault(_first(results, fields), {})[number] = finding["first_epoch"]
    marks.setdefault(_first(results, ("seconds",)), {})
    for field, marked in marks.items():
        if field:
            _show_curve(results, field, marked)
    show_findings(results, numbered=True)
    terminal.say(*verdict_of(results))


def _show_account(account: Json) -> None:
    terminal.say()
    terminal.say(f"Used {account['used']:,} of {wording.count(account['total'], account['unit'])}.")
    for each in account["unused"]:
        lines = wording.count(each["count"], "line")
        terminal.say(f"Not used, {lines} like line {each['line']:,}: {each['text']}", "dim")
    if account["pattern"]:
        terminal.say(f"To read the first, start from --pattern {quote(account['pattern'])}", "dim")


def _first(results: Json, fields: tuple[str, ...]) -> str | None:
    return next((f for f in fields if any(e[f] is not None for e in results["epochs"])), None)


def _show_curve(results: Json, field: str, marks: dict[int, int]) -> None:
    """Draw one field in characters. `marks` has the epoch of each finding, by its number."""
    epochs = results["epochs"]
    x, y = np.array([(e["epoch"], e[field]) for e in epochs if e[field] is not None], float).T
    first, last = epochs[0]["epoch"], max([epochs[-1]["epoch"], *marks.values()])
    low, high = (0.0 if field == "seconds" else y.min()), y.max()
    is_wide = bool(0 < low < high / WIDE)
    scale = np.log if is_wide else lambda values: values / 2  # halves cannot overflow
    width = max(16, min(WIDTH, terminal.out.width - LABEL_WIDTH - 3))

    def column_of(epoch: float) -> int:
        return round(float(epoch - first) / max(1, int(last - first)) * (width - 1))

    dot, mark, side, rule = "*:|-" if terminal.out.options.ascii_only else "•┊┤─"
    grid, foot = [[" "] * width for _ in range(HEIGHT)], [rule] * width
    for number, epoch in marks.items():
        foot[column_of(epoch)] = str(number)
        for row in grid:
            row[column_of(epoch)] = mark
    heights = (scale(y) - scale(low)) / ((scale(high) - scale(low)) or math.inf)
    for epoch, height in zip(x, heights, strict=True):
        grid[round((1 - height) * (HEIGHT - 1))][column_of(epoch)] = dot

    terminal.say()
    remark = ", on a logarithmic scale" if is_wide else ""
    terminal.say(f"{field} by {results['unit']}{remark}", "bold")
    for index, row in enumerate(grid):
        label = {0: f"{high:.3g}", HEIGHT - 1: f"{low:.3g}"}.get(index, "")
        terminal.say(f"{label:>{LABEL_WIDTH}} {side}{''.join(row)}")
    indent = " " * (LABEL_WIDTH + 2)
    terminal.say(indent + "".join(foot))
    terminal.say(f"{indent}{first}{last:>{width - len(str(first))}}", "dim")
