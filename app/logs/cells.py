"""Reads one cell as a number: NaN if it is empty, and infinity if it is not finite."""

import math
import re
import unicodedata
from datetime import UTC, datetime
from typing import Any

MISSING = {"", "na", "n/a", "#n/a", "#na#", "<na>", "null", "none", "nil", "no log", "undefined"}
SECONDS_IN = {
    **dict.fromkeys(("ns", "nanoseconds"), 1e-9),
    **dict.fromkeys(("us", "microseconds"), 1e-6),
    **dict.fromkeys(("ms", "msec", "millis", "milliseconds"), 1e-3),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60.0),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600.0),
    **dict.fromkeys(("d", "day", "days"), 86400.0),
}
# As Python, C's printf, Microsoft's C, YAML, R and spreadsheets write it.
NOT_FINITE = (
    r"[-+]?(?:\.?(?:[qs]?nan[qf]?(?:\(\w{1,9}\))?|inf(?:inity|f)?)(?!\w)|1\.#[a-z]\w*|∞)"
    r"|#num!|#div/0!"
)
DECIMAL = r"[-+]?(?:\d+(?:\.\d+)?|\.\d+)(?:e[-+]?\d+)?"
# A number in a printed line. The last unit of a duration such as "1m 23s" is not part of it.
NUMBER = (
    rf"(?>{NOT_FINITE}|\d+(?::\d\d){{1,2}}(?:\.\d+)?"
    rf"|\d{{1,3}}(?:,\d{{3}})+(?![\d]|\.\d+,\d)(?:\.\d+)?"
    rf"|(?:\d+ ?(?:h|m|min) ?(?=\d[\d.]* ?(?:m|min|s|sec)\b|\d+ ?m))*{DECIMAL})"
)
# A number as torch, NumPy or a scheduler's list of rates prints it. "3/10" is epoch 3 of 10.
WRAPPED = re.compile(
    r"(?:(?:tf\.)?tensor|np\.float\d+|array)\(\[?([^,)\]]+).*|\[([^,\]]+).*\]|(\d+) ?/ ?\d+"
)
THOUSANDS = re.compile(r"[-+]?[1-9]\d{0,2}(,\d{3})+(?!\d)")
# A duration or a time of day, such as "1 day, 2:03:04".
CLOCK = re.compile(r"(?:(\d+) days?,? )?(?:(\d+):)?(\d+):(\d+(?:\.\d+)?)")
AMOUNT = re.compile(rf"({DECIMAL}) ?([a-z]+|%) ?")  # a part of "1h 20min"
UNITS = SECONDS_IN | {"%": 0.01}
DASHES = str.maketrans("−–—", "---")
LONGEST_CELL = 120


def read_cell(cell: Any) -> tuple[float, float]:
    """Return a cell's number, and the size of its own unit or else 0. Raise ValueError for text.

    A percentage is read as a fraction, and a duration or a date as seconds.
    """
    if cell is None:
        return math.nan, 0.0
    if len(text := str(cell)) > LONGEST_CELL:
        raise ValueError
    if (amount := AMOUNT.fullmatch(text)) and amount[2] in UNITS:
        return float(amount[1]) * UNITS[amount[2]], UNITS[amount[2]]
    text = unicodedata.normalize("NFKC", text).translate(DASHES).strip(" \t'").lower()
    if text in MISSING or not text.strip("-:."):
        return math.nan, 0.0
    if text in ("true", "false"):
        return float(text == "true"), 0.0
    if wrapped := WRAPPED.fullmatch(text):
        text = next(filter(None, wrapped.groups())).strip()
    if re.fullmatch(rf"(?:{NOT_FINITE}) ?(?:%|m?s)?", text):
        return math.inf, 0.0
    digits = re.sub("[ '’]", "", text)
    digits = digits.replace(",", "") if THOUSANDS.match(digits) else digits
    try:
        return float(digits), 0.0
    except ValueError:
        pass
    if clock := CLOCK.fullmatch(text):
        parts = zip(clock.groups("0"), (86400, 3600, 60, 1), strict=True)
        return sum(float(part) * unit for part, unit in parts), 1.0
    amounts = AMOUNT.findall(digits)
    if not AMOUNT.sub("", digits) and all(unit in UNITS for _, unit in amounts):
        return sum(float(n) * UNITS[unit] for n, unit in amounts), UNITS[amounts[-1][1]]
    moment = datetime.fromisoformat(text.upper().removesuffix(" UTC").replace("/", "-"))
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp(), 1.0
