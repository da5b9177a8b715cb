"""Reads progress bars: those of Keras 1 to 3, and those of tqdm and Rich, which Lightning uses."""

import re

import numpy as np

from app.logs.cells import NUMBER, read_cell
from app.logs.names import is_score, role_of
from app.logs.table import LONGEST_LINE, Table, TableBuilder, Wanted, lines_of

BAR = re.compile(
    r"(?:\d{1,3}%\|[^|]*\||(?<![━╸╺])[━╸╺]{5,}+) *(\d{1,12})/(\d{1,12}) \[?(\d{1,9}(?::\d\d){1,2})"
    r"(?:<| • )[\d:?-]+,? *(?:(\d{1,9}\.?\d{0,9}) ?(\w+)/\w+)?"
)
BAR_COLUMNS = ("bar/done", "bar/total", "bar/seconds")
HEADING = re.compile(r"Epoch +(\d{1,12})/\d+(?=\s|$)")
MEASURE = re.compile(rf"[-–]\s{{1,9}}([^\s:]{{1,100}}):\s+({NUMBER})(?!\S)", re.IGNORECASE)
PROGRESS = re.compile(r"(\d{1,12})/(\d{1,12}|Unknown)\s")
SECONDS = re.compile(r"(?<!\S)(\d{1,9})s\s")
PER_STEP = re.compile(r"(?<!\S)(\d{1,9})(ms|s)/step")
AFTER_TIME = re.compile(r"(?:\ds|/step|/sample)\s{1,9}[-–]\s{1,9}[^\s:]{1,100}:\s")


def split_bar(line: str) -> tuple[str, dict[str, float]]:
    """Take a bar out of a line, and return its readings. One that has just begun hides the line."""
    if not (("%|" in line or "━" in line) and (bar := BAR.search(line))):
        return line, {}
    done, seconds, rate = int(bar[1]), read_cell(bar[3])[0], float(bar[4] or 0)
    exact = done * rate if bar[5] == "s" else done / (rate or np.inf)
    readings = done, int(bar[2]), exact if -0.1 < exact - seconds < 1.1 else seconds
    rest = f"{line[: bar.start()]} | {line[bar.end() :]}" if done else ""
    return rest, dict(zip(BAR_COLUMNS, readings, strict=True))


def settle(table: Table) -> Table:
    """Keep what is new in each drawing of a bar, since it repeats its scores until they change."""
    if BAR_COLUMNS[0] not in table.values:
        return table
    done, total, seconds = (table.values.pop(name) for name in BAR_COLUMNS)
    epochs = table.values.get("epoch", np.zeros(len(table)))
    shown = {n: v for n, v in table.values.items() if is_score(n) and (v[done > 0] > -np.inf).any()}
    trains = [values > -np.inf for name, values in shown.items() if role_of(name) == "train_loss"]
    rows = np.flatnonzero((done > 0) & (np.any(trains, axis=0) if trains else True))
    is_full = (done == total)[rows]
    is_redrawn = is_full & np.append(is_full[1:] & (np.diff(epochs[rows]) == 0), False)
    is_redrawn &= "epoch" in table.values
    for values in shown.values():
        is_old = np.append(False, values[rows][1:] == values[rows][:-1])
        values[rows[is_redrawn | (is_old & ~is_full)]] = np.nan
    finals = rows[is_full & ~is_redrawn]
    time, timed = ("epoch time", finals) if len(finals) > 1 else ("cumulative time", rows)
    for name, values, where in (time, seconds, timed), ("step", done, rows):
        if name not in table.values:
            table.values[name] = np.full(len(table), np.nan)
            table.values[name][where] = values[where]
            table.names.append(name)
    table.names = [name for name in table.names if name not in BAR_COLUMNS]
    return table


def is_keras(text: str) -> bool:
    heading = HEADING.search(text)
    return bool(heading and AFTER_TIME.search(text, heading.end()))


def read_keras(text: str, wanted: Wanted) -> Table:
    """Read each epoch's last line, ignoring those of an evaluation or a prediction after it."""
    builder, start, total = TableBuilder(wanted), 0, None
    first = HEADING.search(text)
    epoch = str(int(first[1]) - 1) if first and int(first[1]) > 1 else None  # of a log that is cut
    closing: dict[int, tuple[int, str | None, str, str | None]] = {}  # by the heading's line
    for number, line in enumerate(lines_of(text), 1):
        if heading := HEADING.search(line := line[:LONGEST_LINE]):
            start, epoch, total, line = number, heading[1], None, line[heading.end() :]
        if epoch is None or "ETA:" in line or not AFTER_TIME.search(line):
            continue
        done, of = progress.groups() if (progress := PROGRESS.search(line)) else (total, total)
        if done == of and total in (None, of):
            total, closing[start] = of, (number, epoch, line, of)
            epoch = None if "val_" in line else epoch
    # Whole seconds are coarser than whole milliseconds a step, if an epoch has few steps.
    last = next(reversed(closing.values()))[2] if closing else ""
    whole, each = SECONDS.search(last), PER_STEP.search(last)
    is_by_step = total and whole and each and 0 < int(whole[1]) < min(10, int(each[1]))
    for number, epoch, line, steps in closing.values():
        row = {"epoch": epoch, **dict(MEASURE.findall(line))}
        if is_by_step and (each := re.search(r"(\d{1,9}[mu]?s)/step", line)):
            row |= {"step": steps, "step time": each[1]}
        elif whole := SECONDS.search(line):
            row["epoch seconds"] = whole[1]
        builder.add(builder.shape(tuple(row)), list(row.values()), number)
    table = builder.table("Keras console output", text)
    table.is_printed = True
    return table
