"""Reads what `model.fit` prints in Keras 1 to 3, with progress bars or without."""

import re

from app.logs.table import Table, TableBuilder, Wanted

HEADING = re.compile(r"Epoch +(\d+)/\d+(?=[\s\b]|$)")
MEASURE = re.compile(r"[-–]\s+([^\s:]{1,100}):\s+([-+]?(?:[\d.]+(?:e[-+]?\d+)?|nan|inf))(?!\S)")
PROGRESS = re.compile(r"(\d{1,12})/(\d{1,12}|Unknown)\s")
SECONDS = re.compile(r"(?<!\S)(\d+)s\s")
AFTER_TIME = re.compile(r"(?:\ds|/step|/sample|ETA:\s\S+)\s+" + MEASURE.pattern)
LINE = re.compile(r"[^\r\n\b]+")


def is_console_output(text: str) -> bool:
    heading = HEADING.search(text)
    return bool(heading and AFTER_TIME.search(text, heading.end()))


def read(text: str, wanted: Wanted) -> Table:
    builder = TableBuilder(wanted)
    _, *parts = HEADING.split(text)
    for number, block in zip(parts[::2], parts[1::2], strict=True):
        if line := _closing_line(block):
            builder.add("epoch", number)
            if seconds := SECONDS.search(line):
                builder.add("epoch seconds", seconds[1])
            for name, value in MEASURE.findall(line):
                builder.add(name, value)
            builder.end_row()
    return builder.table("Keras console output")


def _closing_line(block: str) -> str | None:
    """Find an epoch's last line, ignoring those of an evaluation or a prediction after it."""
    closing, total = None, None
    for line in LINE.findall(block):
        if "loss: " not in line or "ETA:" in line:
            continue
        if progress := PROGRESS.search(line):
            done, of = progress.groups()
            if done != of or total not in (None, of):
                continue
            total = of
        elif not SECONDS.search(line):
            continue
        closing = line
        if "val_" in line:
            break
    return closing
