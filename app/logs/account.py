"""Accounts for a log: how much of it was used, and which lines look like data and were not."""

import re
from collections import Counter
from itertools import islice

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, Field

from app.logs.cells import NOT_FINITE
from app.logs.formats.patterns import suggest
from app.logs.formats.printed import split_stamp
from app.logs.names import role_of, split_of, words_of
from app.logs.table import Table, lines_of

SHOWN, LONGEST, MOST_KINDS = 5, 300, 10_000
FRACTION = re.compile(r"(?<![\w.:])\d+\.\d+(?![\d.])|\b(?:nan|inf)\b", re.IGNORECASE)
ABOUT_A_LOSS = re.compile(r"loss(?![ _]?scal)", re.IGNORECASE)
LOST_LOSS = re.compile(rf"loss(?:\W{{1,20}}| is | became )(?:{NOT_FINITE})|\bnan loss", re.I)
COUNT = re.compile(r"\b(epoch|ep|step|iter|iteration|it)\W{0,12}(\d{1,12})", re.IGNORECASE)
DIGITS = str.maketrans("", "", "0123456789 -.#▏▎▍▌▋▊▉█")  # with what progress bars are drawn in


class Unused(BaseModel):
    line: int
    text: str
    count: int = Field(description="The lines like it, which differ only in their numbers.")


class Account(BaseModel):
    unit: str = Field(description="What is counted: a line or a row.")
    total: int
    used: int = Field(description="Those that gave a loss, an accuracy or a time.")
    unused: list[Unused] = Field(description="The commonest lines like data that were not used.")
    pattern: str | None = Field(description="A pattern to start from, for the first of those.")
    alarm: str | None = Field(None, exclude=True)  # why unused lines put learning in doubt


def account_for(table: Table, is_used: NDArray[np.bool_]) -> Account:
    """Account for a table, given which of its rows were used."""
    used = table.lines[is_used]
    if not table.text:
        return Account(unit="row", total=len(table), used=len(used), unused=[], pattern=None)
    total = table.text.count("\n") + (not table.text.endswith("\n"))
    is_left = np.ones(total + 1, bool)
    is_left[used], alarm = False, None
    first, last = (
        (used[0], used[-1]) if len(used) and table.is_printed else (0, used.max(initial=0))
    )
    counts: Counter[str] = Counter()
    firsts: dict[str, tuple[int, str]] = {}
    changing: set[str] = set()
    lefts = is_left.tolist()
    for number, line in enumerate(lines_of(table.text), 1):
        if lefts[number] and FRACTION.search(line := line[:LONGEST]):
            if number < first and not (ABOUT_A_LOSS.search(line) or COUNT.match(line)):
                continue  # a setting
            kind = line.translate(DIGITS)
            if kind in firsts or len(firsts) < MOST_KINDS:
                counts[kind] += 1
                earliest = firsts.setdefault(kind, (number, line.strip()))[1]
                if kind not in changing and _readings(earliest) != _readings(line):
                    changing.add(kind)
            if not alarm and number > last > 0 and LOST_LOSS.search(line):
                alarm = f"Line {number:,} was not read, and says {line.strip()!r}."
    # A line that is rare or never changes is a setting or a remark, unless it is all that there is.
    is_data = {kind: count > 2 and kind in changing for kind, count in counts.most_common()}
    kinds = [kind for kind in is_data if is_data[kind] or not last]
    kinds.sort(key=lambda kind: (not is_data[kind], not ABOUT_A_LOSS.search(kind)))
    unused = [Unused(line=firsts[k][0], text=firsts[k][1], count=counts[k]) for k in kinds[:SHOWN]]
    pattern = None
    if unused and table.is_printed:
        line, has_loss = unused[0].text, last and "train_loss" in map(role_of, table.names)
        if not has_loss or ABOUT_A_LOSS.search(line) or split_of(words_of(line)):
            pattern = suggest(line)
    alarm = alarm or (_goes_on(table.text, last) if table.is_printed and last else None)
    return Account(
        unit="line", total=total, used=len(used), unused=unused, pattern=pattern, alarm=alarm
    )


def _readings(line: str) -> list[str]:
    return FRACTION.findall(split_stamp(line)[1])


def _goes_on(text: str, last: int) -> str | None:
    """Say so if the count of the `last` used line goes on below it, in lines of a new kind."""
    lines = (line[:LONGEST] for line in islice(lines_of(text), last - 1, None))
    if not (count := COUNT.search(next(lines, ""))):
        return None
    later: dict[str, tuple[int, str]] = {}
    for number, line in enumerate(islice(lines, MOST_KINDS), last + 1):
        if (found := COUNT.search(line)) and found[1] == count[1] and int(found[2]) > int(count[2]):
            later.setdefault(found[2], (number, line))
    earlier = islice(lines_of(text), max(0, last - MOST_KINDS), last) if len(later) > 1 else ()
    known = {line[:LONGEST].translate(DIGITS) for line in earlier}
    new = [(number, line) for number, line in later.values() if line.translate(DIGITS) not in known]
    if len(new) < 2:
        return None
    return f"Training goes on in lines that were not read, from line {new[0][0]:,}: {new[0][1]!r}."
