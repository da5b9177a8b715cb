"""Values as people type them into a page, and what is wrong with them in their words."""

import json
import re
from collections.abc import Mapping
from contextlib import suppress
from typing import Annotated, Any

from pydantic import BeforeValidator

from app.naming import literal
from app.notation import number
from app.presentation.wording import sentence
from app.spec.fields import Text

WORDS = {"true": True, "false": False, "none": None, "null": None}
COMPLAINTS = {
    "int_type": "enter a whole number",
    "int_parsing": "enter a whole number",
    "float_type": "enter a number",
    "bool_type": "enter true or false",
    "greater_than": "must be more than {gt}",
    "greater_than_equal": "must be at least {ge}",
    "less_than_equal": "must be at most {le}",
    "literal_error": "choose from {expected}",
    "too_short": "add at least {min_length}",
    "too_long": "the most is {max_length}",
    "string_too_short": "enter at least {min_length} characters",
    "string_too_long": "enter at most {max_length} characters",
    "string_pattern_mismatch": "text may not contain a NUL character",
}


def value(text: str, *, is_list: bool = False) -> Any:
    """A keyword's: a number, a list with or without its brackets, JSON, or else the text."""
    text = text.strip()
    if text.lower() in WORDS:
        return WORDS[text.lower()]
    if text[:1] in ("[", "{", '"'):
        with suppress(ValueError, RecursionError):
            return json.loads(text)
    if comma := re.search(r"(?<![\d.])0,\d+(?![\d.])", text):
        return number(comma[0])
    if is_list or text[:1] in ("[", "(") or ", " in text:
        return [value(item.strip("[]() ")) for item in text.strip("[]()").split(",") if item]
    return number(text) if re.fullmatch(r"[-+−]?[.,]?\d[-+.,\deE]* ?%?", text) else text


def assignments(text: str) -> dict[str, str]:
    """The names and texts in `a=1 b=0.9, 0.99`."""
    before, *parts = re.split(r"(?:^|[\s,;]+)([^\W\d][\w.]*)\s*=\s*", text)
    if before or not all(parts):
        raise ValueError("write name=value, as in weight_decay=0.01")
    return dict(zip(parts[::2], parts[1::2], strict=True))


def complaint(error: Mapping[str, Any]) -> str:
    """For one of pydantic's errors."""
    if wording := COMPLAINTS.get(error["type"]):
        limits = {name: literal(limit) for name, limit in error.get("ctx", {}).items()}
        return as_sentence(wording.format(**limits).replace("'", ""))
    return as_sentence(error["msg"].removeprefix("Value error, "))


def as_sentence(message: str) -> str:
    """A name that begins it keeps its spelling."""
    if message.startswith(("is ", "cannot ")):
        message = f"this {message}"
    begins_with_name = re.match(r"\S*[:_\d]|\S+ (must|is|has|needs|reads) ", message)
    is_name = begins_with_name and not message.startswith(("this ", "that ", "there "))
    return (message if is_name else sentence(message)).rstrip(".") + "."


def identifier(text: str) -> str:
    if found := re.fullmatch(r"(?:job|study)?\s*#?\s*0*([1-9][0-9]{0,8})", text.strip().lower()):
        return found[1]
    raise ValueError("enter its number, as in 7 or #7")


def _chosen(text: str) -> str | None:
    return None if text.strip().lower() in ("", "all", "any") else text.strip()


# Parameters of a page's address.
Number = BeforeValidator(lambda text: number(text) if isinstance(text, str) else text)
Name = Annotated[Text | None, BeforeValidator(_chosen)]
Identifier = Annotated[str | None, BeforeValidator(lambda text: _chosen(text) and identifier(text))]
