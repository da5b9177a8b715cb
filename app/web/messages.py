"""What is wrong with a page's address or a form, said in the words that the pages use."""

import re
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator

from optbench.schema.fields import Text, described
from optbench.schema.study import Extension, StudyRequest
from optbench.schema.typed import literal, number
from optbench.views.wording import sentence

TITLES = {
    name: field.about.title
    for model in (Extension, StudyRequest)
    for name, field in described(model).items()
}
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


def in_page_words(message: str) -> str:
    """Call a request's fields by their titles in the forms, where a message has the API's names."""

    def title(found: re.Match[str]) -> str:
        return f"“{TITLES[found[1]]}”" if found[1] in TITLES else found[0]

    def setting(found: re.Match[str]) -> str:
        return f"{title(found)} to {found[2]}" if found[1] in TITLES else found[0]

    message = re.sub(r'"(\w+)": "([\w-]+)"', setting, message)
    # Not in a command, a setting or a quoted name, which the user may type again.
    return re.sub(r"(?<![-\w'=/.])`?(\w+_\w+|(?<=`)\w+(?=`))`?(?![\w'=/]|\.\w)", title, message)


def complaint(error: Mapping[str, Any]) -> str:
    """Word one of pydantic's errors."""
    if wording := COMPLAINTS.get(error["type"]):
        limits = {name: literal(limit) for name, limit in error.get("ctx", {}).items()}
        return as_sentence(wording.format(**limits).replace("'", ""))
    return as_sentence(error["msg"].removeprefix("Value error, "))


def as_sentence(message: str) -> str:
    """Make a sentence of a message. A name that begins it keeps its spelling."""
    message = in_page_words(message)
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
