"""Numbers and ranges as people type them, into a form or on the command line."""

import math
import re
from collections.abc import Callable
from decimal import Decimal
from typing import Any

NUMBER = r"[-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d{1,3})?"
# It begins as a number does, so that a path such as a/../b is none.
SPAN = re.compile(r"(?=[-+−]?[.,]?\d)(.+?)(?:\.\.| to )(.+?)((?:@\s*\w+\s*)*)")


class Percentage(float):
    """A share that was typed as a percentage, and is written as one again."""

    def __str__(self) -> str:
        return f"{100 * self:.12g}%"


def number(text: str) -> float:
    """Also a percentage. One without a point or an exponent is an integer."""
    text = text.strip().lower().replace("−", "-")
    if re.fullmatch(r"[1-9]\d{0,2}(,\d{3})+", text):
        raise ValueError(f"write {text.replace(',', '')}, without a comma; decimals take a point")
    if re.fullmatch(r"[-+]?\d*,\d+(e[-+]?\d+)? ?%?", text):
        raise ValueError(f"write {text.replace(',', '.')}, with a point in place of the comma")
    if not (found := re.fullmatch(rf"({NUMBER}) ?(%?)", text)):
        raise ValueError(f"{text[:40]!r} is not a number")
    if not math.isfinite(float(found[1])):
        raise ValueError("that number is too large")
    if found[2]:
        return Percentage(Decimal(found[1]) / 100)
    return int(text) if text.lstrip("+-").isdigit() else float(text)


def searched(text: str, choice: Callable[[str], Any]) -> dict[str, Any] | None:
    """The range that `naming.span` writes, or None for a fixed value. `choice` reads each one."""
    if re.fullmatch(r'"[^"]*"', text):
        return None
    if "|" in text:
        return {"choices": [choice(part.strip()) for part in text.split("|") if part.strip()]}
    if found := SPAN.fullmatch(text):
        words = re.findall(r"\w+", found[3].lower())
        scale = "@".join(word for word in words if word != "open") or None
        ends = {"low": number(found[1]), "high": number(found[2]), "scale": scale}
        return ends | ({"open": True} if "open" in words else {})
    return None
