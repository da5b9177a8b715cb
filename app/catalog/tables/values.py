"""Reads a column's texts as numbers or as dates, in the ways that spreadsheets write them."""

import math
import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import UTC, datetime
from functools import lru_cache
from itertools import islice

from app.catalog.info import ProblemError

MISSING = {"", "na", "n/a", "#n/a", "<na>", "nan", "null", "?"}
# These may be categories, but stand for a missing value among numbers.
NO_NUMBER = MISSING | {"none", "-", "--", "---", ".", "n.a.", "nat", "inf", "-inf", "infinity"}
NO_NUMBER |= {"-infinity", "#div/0!", "#value!", "#num!", "#ref!"}
SPELLING = str.maketrans("−–—", "---", " '’\u200b$€£¥")
DECIMALS = {
    mark: re.compile(
        rf"[-+]?(([1-9]\d{{0,2}}(\{other}\d{{2,3}})*\{other}\d{{3}}|\d+)(\{mark}\d*)?|\{mark}\d+)"
        r"(e[-+]?\d+)?"
    )
    for mark, other in (".,", ",.")
}
DAYS = [
    *("%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y", "%d.%m.%Y", "%d.%m.%y", "%d-%m-%Y"),
    *("%m-%d-%Y", "%Y/%m/%d", "%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%b %d, %Y"),
    "%B %d, %Y",
]
DATES = [day + time for day in DAYS for time in ("", " %H:%M", " %H:%M:%S", " %I:%M %p")]
SAMPLED_TEXTS = 500


def _bare(text: str) -> tuple[str, float]:
    """Strip a number of its spaces and units, and give the factor that they stood for."""
    text = unicodedata.normalize("NFKC", text).strip().translate(SPELLING).lower()
    if text[:1] + text[-1:] == "()":
        return text[1:-1], -1
    return (text[:-1], 100) if text.endswith("%") else (text, 1)


def decimal_marks(texts: Iterable[str]) -> Counter[str]:
    """Count the texts that can be read with only one of the decimal marks. 1,234 has either."""
    marked = (_bare(text)[0] for text in texts if "," in text or "." in text)
    fitting = (
        [mark for mark, number in DECIMALS.items() if number.fullmatch(text)]
        for text in islice(marked, SAMPLED_TEXTS)
    )
    return Counter(marks[0] for marks in fitting if len(marks) == 1)


def number(text: str, mark: str) -> float | None:
    """Read a number whose decimal mark is `mark`. A missing one is NaN, and other text is None."""
    if "_" not in text and (mark == "." or "." not in text):
        try:
            return float(text.replace(mark, "."))
        except ValueError:
            pass
    digits, divisor = _bare(text)
    if digits in NO_NUMBER:
        return math.nan
    if not DECIMALS[mark].fullmatch(digits):
        return None
    return float(digits.replace("," if mark == "." else ".", "").replace(mark, ".")) / divisor


def number_reader(mark: str) -> Callable[[str], float]:
    """Make a quick `number` for one decimal mark, which raises ValueError for other text."""

    def read(text: str) -> float:
        try:
            if mark == ".":
                return float(text or "nan")
            if "." not in text:
                return float(text.replace(",", ".") or "nan")
        except ValueError:
            pass
        if (found := spelled(text, mark)) is None:
            raise ValueError(text)
        return found

    spelled = lru_cache(maxsize=256)(number)  # a table spells its missing cells in few ways
    return read


def days(texts: list[str]) -> list[float] | None:
    """Read dates as days since 1970, or give None if these are not all dates."""
    texts = [text.strip() for text in texts]
    readings = []
    for pattern in (None, *DATES):
        with suppress(ValueError, OverflowError):
            readings.append([_day(text, pattern) for text in texts])
    for text, *each in zip(texts, *readings, strict=True) if readings[1:] else ():
        if min(each) < max(each):
            raise ProblemError(
                f"{text!r} may give the day or the month first. Write dates as 2024-01-31"
            )
    return readings[0] if readings else None


def _day(text: str, pattern: str | None) -> float:
    if text.lower() in NO_NUMBER:
        return math.nan
    moment = datetime.strptime(text, pattern) if pattern else datetime.fromisoformat(text)
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() / 86400
