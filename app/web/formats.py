"""The templates' filters: times, and the views' names for response models."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

from pydantic import BaseModel

from app.web.messages import in_page_words
from optbench.schema.names import version_of
from optbench.schema.typed import assignments, literal
from optbench.views import names, numbers, wording


def duration(seconds: float | None) -> str:
    if seconds is None:
        return wording.MISSING
    for unit, size, least in (("h", 3600, 7200), ("min", 60, 120), ("s", 1, 0.9995)):
        if seconds >= least:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds * 1000:.3g} ms"


def ago(moment: datetime) -> str:
    seconds = (datetime.now(UTC) - moment).total_seconds()
    for unit, size in (("d", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= size:
            return f"{seconds // size:.0f} {unit} ago"
    return "just now"


def name(run: BaseModel) -> str:
    return names.short_name(dict(run))


def variant(run: BaseModel) -> str:
    return names.variant(dict(run))


def settings(run: BaseModel, defaults: names.Defaults) -> str:
    return assignments(names.settings(dict(run), defaults))


def details(problem: BaseModel) -> str:
    return " · ".join(names.problem_details(dict(problem)))


def error(text: str) -> str:
    """Put a job's error in the pages' words, and leave any traceback under it as it is."""
    message, newline, rest = text.partition("\n")
    return in_page_words(message) + newline + rest


FILTERS: dict[str, Callable[..., Any]] = {
    each.__name__: each
    for each in (
        *(ago, details, duration, error, name, settings, variant),
        *(numbers.quantity, numbers.reading, names.code_versions, version_of),
        *(assignments, literal, wording.sentence, wording.words, in_page_words),
    )
} | {"counted": wording.count}  # Jinja has a `count` of its own
