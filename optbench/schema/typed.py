"""Values and ranges as people type them, and as optbench writes them back.

The command line, the forms and study files all read through this module, so a text means the same
in each. It imports no pydantic, because `optbench --help` loads it.
"""

import ast
import json
import math
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from decimal import Decimal
from typing import Any

NUMBER = r"[-+]?(?:\d+(?:_\d+)*(?:\.\d*)?|\.\d+)(?:e[-+]?\d{1,3})?"
# It begins as a number does, so that a path such as a/../b is no range.
SPAN = re.compile(r"(?=[-+−]?[.,]?\d)(.+?)(?:\.\.| to )(.+?)((?:@\s*\w+\s*)*)")
DECIMAL_COMMA = re.compile(r"(?<![\w.])0,\d+(?![\d.])")
# A comma with no space, between what could be the two halves of a number.
TIGHT_COMMA = re.compile(r"(?<![\w.])(?=([-+−]?\d+),(\d+(?:[eE][-+]?\d+)?%?)(?![\w.]))")
QUOTED = re.compile(r""""(?:[^"\\]|\\.)*"|'[^']*'""")
WORDS: dict[str, bool | None] = {
    **dict.fromkeys(("true", "yes", "on"), True),
    **dict.fromkeys(("false", "no", "off"), False),
    **dict.fromkeys(("none", "null"), None),
}


class Percentage(float):
    """A share that was typed as a percentage, and is written as one again."""

    def __str__(self) -> str:
        return f"{100 * self:.12g}%"


def number(text: str) -> float:
    """Read a number or a percentage. One without a point or an exponent is an integer."""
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
    return float(text) if set(text) & set(".e") else int(text)


def word(text: str) -> Any:
    """Read one bare word as a number, a boolean or nothing. Any other stays text."""
    with suppress(ValueError):
        return number(text)
    return WORDS.get(text.lower(), text)


def recorded_name(name: object) -> str:
    """Spell a metric's name as results do: `Top-5` is `top_5`."""
    words = re.findall("[a-z0-9]+", name.lower()) if isinstance(name, str) else []
    spelled = "_".join(words).removeprefix("val_")
    if not 0 < len(spelled) <= 40:
        raise ValueError(f"A metric's name needs 1 to 40 Latin letters or digits, not {name!r}.")
    return spelled


def check_commas(text: str) -> None:
    """Refuse a list in which a comma may be part of a number, as in `[0,9, 0,99]` or `1,000`."""
    for items in re.split(r"[][(){}]", QUOTED.sub("text", text)):
        items = items.strip()
        is_parted_otherwise = re.search(r"[;|]|[^\s,],? +\S|,\xa0", items)
        is_all_zeros_and_decimals = re.fullmatch(r"(0,[1-9]\d*,)+0,[1-9]\d*", items)
        for whole, rest in TIGHT_COMMA.findall(items):
            if is_parted_otherwise or is_all_zeros_and_decimals or re.match(r"0\d", rest):
                is_grouped = re.fullmatch(r"[1-9]\d{0,2},\d{3}", f"{whole},{rest}")
                one = f"{whole}{rest}, without a comma" if is_grouped else f"{whole}.{rest}"
                raise ValueError(
                    f"{whole},{rest} may be one number or two: write {one}"
                    f"{'' if is_grouped else ', with a point'}, or put a space after each comma"
                )


def value(text: str) -> Any:
    """Read a word, a list with or without its brackets, JSON or a Python literal."""
    text = text.strip()
    if re.fullmatch(NUMBER, text, re.IGNORECASE):
        return number(text)
    check_commas(text)
    if text[:1] in "[({\"'":
        with suppress(ValueError, RecursionError):
            return json.loads(text)
        with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
            return json.loads(json.dumps(ast.literal_eval(text)))
    if comma := DECIMAL_COMMA.search(text):
        return number(comma[0])
    items = [word(item.strip()) for item in text.strip("[]()").split(",") if item.strip()]
    is_bare_list = "," in text and items and not any(isinstance(item, str) for item in items)
    return items if is_bare_list or text[:1] + text[-1:] in ("[]", "()") else word(text)


def several(text: str) -> list[Any]:
    """Read values that are typed as `a,b` or `a|b`. `none` stays text."""
    check_commas(text)
    items = (each.strip() for each in text.replace("|", ",").split(","))
    return [each if word(each) is None else word(each) for each in items]


def searched(text: str) -> dict[str, Any] | None:
    """Read the range that `span` writes. A fixed value gives None."""
    if re.fullmatch(r'"[^"]*"', text):
        return None
    if "|" in text:
        return {"choices": [value(part) for part in text.split("|") if part.strip()]}
    if found := SPAN.fullmatch(text):
        words = re.findall(r"\w+", found[3].lower())
        scale = "@".join(each for each in words if each != "open") or None
        ends = {"low": number(found[1]), "high": number(found[2]), "scale": scale}
        return ends | ({"open": True} if "open" in words else {})
    return None


def named_texts(items: Iterable[str]) -> dict[str, str]:
    """Split each `name=text` at its first sign."""
    found = {}
    for item in items:
        name, _, text = (part.strip() for part in item.partition("="))
        if not name or not text:
            raise ValueError(f"write name=value, as in momentum=0.9, and not {item[:40]!r}")
        if name in found:
            raise ValueError(f"{name} is given twice")
        found[name] = text
    return found


def line_of_names(line: str) -> dict[str, str]:
    """Split a line such as `a=1 b=0.9, 0.99` into its names and texts."""
    return named_texts(filter(None, re.split(r"(?<![\s,;])[\s,;]+(?=[^\W\d][\w.]*\s*=)", line)))


def mapping(text: str) -> dict[str, Any]:
    """Read `a=1:b=2`, or JSON. Spaces, commas and semicolons also part the items."""
    if text.lstrip().startswith("{") and isinstance(found := value(text), dict):
        return found
    return {name: value(each) for name, each in mapping_texts(text).items()}


def mapping_texts(text: str) -> dict[str, str]:
    items = re.split(r"(?<![\s,;:])[\s,;:]+(?=[^\s,;:=]+\s*=)", text.strip())
    if "=" not in items[0]:
        raise ValueError(f"write name=value, as in a=1:b=2, and not {text[:40]!r}")
    return named_texts(items)


def written_mapping(values: Mapping[str, Any]) -> str:
    """Write named values so that `mapping` reads them back."""
    text = ":".join(f"{name}={exact(each)}" for name, each in values.items())
    with suppress(ValueError):
        if mapping(text) == values:
            return text
    return literal(values) if values else ""


def literal(given: Any) -> str:
    """Write a value as briefly as one would type it."""
    if isinstance(given, float) and float(f"{given:g}") == given:
        return f"{given:g}"
    if isinstance(given, str):
        return given
    try:
        check_commas(text := json.dumps(given, separators=(",", ":")))
    except ValueError:
        return json.dumps(given)
    return text


def exact(given: Any) -> str:
    """Write a value so that it reads back with its type: the text `none` is quoted."""
    is_plain = not isinstance(given, str) or (given.isalpha() and word(given) == given)
    is_whole_float = isinstance(given, float) and given % 1 == 0
    return literal(given) if is_plain and not is_whole_float else json.dumps(given)


def assignments(values: Mapping[str, Any]) -> str:
    return " ".join(f"{name}={literal(each)}" for name, each in values.items())


def span(bounds: Mapping[str, Any]) -> str:
    """Write a range as one would type it."""
    if bounds["choices"]:
        return "|".join(
            exact(c) if isinstance(c, str) and word(c) != c else literal(c)
            for c in bounds["choices"]
        )
    usual = "log" if bounds["low"] > 0 else "linear"
    scale = "" if bounds["scale"] == usual else f"@{bounds['scale']}"
    opening = "@open" if bounds["open"] else ""
    return f"{literal(bounds['low'])}..{literal(bounds['high'])}{scale}{opening}"
