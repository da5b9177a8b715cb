"""Reads printed lines by patterns such as "iter {step}: J={train_loss}", and suggests one.

The syntax is that of `str.format`. Matching never goes back over a `{}`, so its time grows only
with the line's length, whatever the pattern.
"""

import re
from collections.abc import Sequence
from string import Formatter

from app.logs.cells import NUMBER, SECONDS_IN
from app.logs.formats.printed import NUMBERS, finish, split_stamp
from app.logs.names import NOT_A_READING, role_of, split_of, words_of
from app.logs.table import LONGEST_LINE, LogError, Table, TableBuilder, Wanted, lines_of

MAX_PATTERNS, LONGEST_PATTERN = 20, 500
UNIT = rf"(?: ?(?:%|(?:{'|'.join(SECONDS_IN)})\b))"


class Pattern:
    """Matches anywhere in a line. `{name}` is a number, `{}` is any text, and a space is any."""

    def __init__(self, pattern: str, wanted: Wanted) -> None:
        if len(pattern) > LONGEST_PATTERN:
            raise LogError(f"a pattern may have at most {LONGEST_PATTERN} characters")
        try:
            parts = list(Formatter().parse(pattern))
        except ValueError as error:
            raise LogError(f"the pattern {pattern!r} is wrong: {error}") from None
        self.names: list[str] = []
        pieces = [""]
        for (literal, name, *_), (after, *_) in zip(parts, [*parts[1:], [""]], strict=True):
            words = r"\s*+".join(map(re.escape, re.split(r"\s+", literal)))
            pieces[-1] += rf"(?<!\w){words}" if not pieces[-1] and _is_word(literal) else words
            if name == "":
                pieces.append("")
            elif name and not wanted(name):
                pieces[-1] += rf"\s*+(?:{NUMBER}|\w{{1,80}}+)"
            elif name:
                self.names.append(name)
                # A unit belongs to the cell, whether the pattern spells it out or not.
                pieces[-1] += rf"\s*+(?<![\d.])(?=({NUMBER}{UNIT}?)){NUMBER}"
                pieces[-1] += "" if re.match(UNIT, after or "") else f"{UNIT}?+"
        if not self.names:
            raise LogError(f"the pattern {pattern!r} names no measure, such as {{train_loss}}")
        # A line without this word cannot match, which is far quicker to see.
        self.word = max(re.findall(r"[a-z_]*", " ".join(p[0] for p in parts).lower()), key=len)
        self.match = re.compile("".join(f"(?>.*?{p})" for p in pieces), re.IGNORECASE).match


def _is_word(literal: str) -> bool:
    return literal[:1].isalpha() and not re.match(UNIT, literal)


def read(text: str, patterns: Sequence[str], wanted: Wanted, format: str) -> Table:
    """Make a row of each line that a pattern matches. The first pattern to read a number has it."""
    if len(patterns) > MAX_PATTERNS:
        raise LogError(f"there may be at most {MAX_PATTERNS} patterns")
    compiled, builder = [Pattern(pattern, wanted) for pattern in patterns], TableBuilder(wanted)
    for number, line in enumerate(lines_of(text), 1):
        lowered, row, places = line[:LONGEST_LINE].lower(), {}, set()
        for pattern in compiled:
            if pattern.word in lowered and (found := pattern.match(lowered)):
                for index, name in enumerate(pattern.names, 1):
                    if found.start(index) not in places and name not in row:
                        row[name] = found[index]
                        places.add(found.start(index))
        if row:
            if stamp := split_stamp(line)[0]:
                row.setdefault("timestamp", stamp)
            builder.add(builder.shape(tuple(row)), list(row.values()), number)
    return finish(builder.table(format, text))


def suggest(line: str) -> str | None:
    """Write a pattern for a line, in which the first fraction that could be a loss is one."""
    parts = NUMBERS.split(split_stamp(line[:300])[1].strip())
    pattern = ""
    for lead, number in zip(parts[::2], parts[1::2], strict=False):
        named = re.split(r"[,|\]]", lead.rstrip("| "))[-1]
        named = named.split()[-1] if number.isdigit() and named.split() else named
        guess = "step" if number.isdigit() else f"{split_of(words_of(named)) or 'train'}_loss"
        is_other = ":" in number or words_of(named) & NOT_A_READING  # a clock is no loss
        role = role_of(named) or ("" if is_other else guess)
        pattern += lead.replace("{", "{{").replace("}", "}}")
        pattern += "{}" if f"{{{role}}}" in pattern else f"{{{role}}}"
    has_measure = re.search(r"(loss|accuracy|seconds)\}", pattern)
    return re.sub(r"\s+", " ", pattern) if has_measure else None
