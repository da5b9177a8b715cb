"""Reads what a training loop prints: names, each followed by its number, among any other text."""

import functools
import re

from app.logs.names import meaning_of, split_of, words_of
from app.logs.table import Table, TableBuilder, Wanted, check_size

WORD = r"[a-z][\w/@.-]{0,60}+"
NUMBER = r"\d+(?::\d\d){1,2}|[-+]?(?:\d*\.)?\d+(?:e[-+]?\d+)?|nan|-?inf"
UNIT = r" ?%|/\d+|(?: ?(?:ms|s|secs?|seconds|m|mins?|minutes|h)\b(?: \d[\d.]*s\b)?)?"
# Up to three words, and their number: "Val Acc: 91%", "'loss': 0.3", "Epoch [2/10]".
READING = re.compile(
    rf"(?<![\w/@.-])({WORD}(?: (?!nan\b|inf\b){WORD}){{0,2}})['\s:=\[]{{1,9}}(?:tensor\()?"
    rf"((?:{NUMBER})(?:{UNIT}))(?!\w)",
    re.IGNORECASE,
)
LOSS = re.compile(rf"loss\w*'?[ :=]+'?(?:tensor\()?(?:{NUMBER})", re.IGNORECASE)
COUNT = re.compile(r"(\d+)/([1-9]\d*)")  # right answers out of all, as in "Accuracy: 91/100"
OF_USE = re.compile("loss|acc|epoch", re.IGNORECASE)
ABOUT_A_CHECKPOINT = re.compile(r"\W*(?:new )?(?:best|sav(?:ed|ing))\b", re.IGNORECASE)
LONGEST_LINE = 2000


def is_printed(head: str) -> bool:
    """Tell whether several lines name a loss and its value, in text that is no table or JSON."""
    lines = [line[:LONGEST_LINE] for line in head.splitlines()[:1000] if line.strip()]
    named = sum(bool(LOSS.search(line)) for line in lines if '":' not in line)
    return named > 1 and not any(_heads_a_table(lines, at) for at in range(min(len(lines), 50)))


def _heads_a_table(lines: list[str], at: int) -> bool:
    header, rows = lines[at], lines[at + 1 : at + 4]
    if not rows or "loss" not in header.lower() or re.search(r"\d\.\d|=|: ", header):
        return False
    return any(
        all(len(row.split(delimiter)) == len(header.split(delimiter)) > 1 for row in rows)
        for delimiter in (",", ";", "\t", "|", None)
    )


def read(text: str, wanted: Wanted) -> Table:
    check_size(text.count("\n") - 1)
    builder, epoch, lines = TableBuilder(wanted), None, []
    for number, line in enumerate(text.splitlines(), 1):
        if not OF_USE.search(line):
            continue
        readings = _readings(line[:LONGEST_LINE])
        # An epoch is often named once, above the lines of its steps and its evaluation.
        epoch = readings.pop("epoch", epoch)
        if any(map(_is_score, readings)) and not ABOUT_A_CHECKPOINT.match(line):
            for name, value in readings.items():
                builder.add(name, value)
            if epoch is not None:
                builder.add("epoch", epoch)
            builder.end_row()
            lines.append(number)
    table = builder.table("printed lines")
    table.lines = lines
    return table


def _readings(line: str) -> dict[str, str]:
    parts = READING.split(line)  # the text before each reading, its name, and its value
    names = _full_names(tuple(parts[:-1:3]), tuple(parts[1::3]))
    readings: dict[str, str] = {}
    for name, value in zip(names, parts[2::3], strict=True):
        if "/" in value and _is_score(name) and (count := COUNT.fullmatch(value)):
            value = str(float(count[1]) / float(count[2]))
        readings.setdefault(name, value)
    return readings


@functools.lru_cache(maxsize=256)
def _full_names(lead_ins: tuple[str, ...], names: tuple[str, ...]) -> list[str]:
    """Add the split to each name in a line that lacks one.

    A word such as "Test" applies to the scores after it, and to every name if it begins the line.
    """
    full_names: list[str] = []
    split = opening = None
    for lead_in, name in zip(lead_ins, names, strict=True):
        split = split_of(frozenset(re.findall(r"[\w/]+", f"{lead_in} {name}".lower()))) or split
        opening = opening if full_names else split
        held = split if _is_score(name) else opening
        if name.lower().split()[-1] == "epoch":
            name = "epoch"
        elif held and not split_of(words_of(name)):
            name = f"{held} {name}"
        full_names.append(name)
    return full_names


@functools.lru_cache(maxsize=4096)
def _is_score(name: str) -> bool:
    meaning = meaning_of(name)
    return bool(meaning and meaning.role.endswith(("loss", "accuracy")))
