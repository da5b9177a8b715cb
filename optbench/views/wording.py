"""Counts, values and users' text as they read. `optbench --help` imports this, so it is light."""

import re
from collections.abc import Iterable
from typing import Any

# A response as JSON has it. The command line would take a second to import the response models.
Json = dict[str, Any]
MISSING = "-"
# Control characters, line separators, marks that reorder text, and lone surrogates.
UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """One line that can only be read: anything else is spelled out, as in `\\x1b`."""
    return UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def count(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:]


def words(name: str) -> str:
    return name.replace("_", " ")


def listed(items: Iterable[str], conjunction: str = "and") -> str:
    """Join words as in "a, b and c"."""
    *first, last = list(items) or ["none"]
    return f"{', '.join(first)} {conjunction} {last}" if first else last
