"""Finds all of a form's mistakes at once, with the checks that submitting it would meet."""

from collections.abc import Callable
from typing import NamedTuple

from pydantic import ValidationError

from app.errors import FieldError
from app.web import messages
from app.web.forms.draft import Draft, Kind, Path, Texts, inside, rows
from optbench.views.names import Defaults
from optbench.views.wording import Json

MAX_ROUNDS = 30
Check = Callable[[Json], str]  # says what the request takes, or raises as the API would


class Review(NamedTuple):
    mistakes: dict[str, str]  # by field
    body: Json | None = None
    cost: str = ""


def review(kind: Kind, texts: Texts, defaults: Defaults, check: Check) -> Review:
    """Check a form. A check stops at its first mistake, so it runs again without each one."""
    left, mistakes = dict(texts), dict[str, str]()
    whole_rows = {*rows(texts, "optimizers"), *rows(texts, "problems")}
    for _ in range(MAX_ROUNDS):
        draft = Draft(kind, left, defaults)
        mistakes |= draft.mistakes
        found: list[tuple[Path, str]]
        try:
            cost = check(draft.body)
        except ValidationError as error:
            found = [(each["loc"], messages.complaint(each)) for each in error.errors()]
        except FieldError as error:
            found = [(error.path, messages.as_sentence(str(error)))]
        else:
            return Review(mistakes) if mistakes else Review({}, draft.body, cost)
        before = len(left)
        for path, message in found:
            field = draft.field_at(path)
            # A row may equal another, or a list be empty, only for what was left out of it.
            group = field.partition("/")[0]
            if not (field in (group, *whole_rows) and inside(mistakes, group)):
                mistakes.setdefault(field, _named(path, message, field, texts))
            left = {n: t for n, t in left.items() if not f"{n}/".startswith(f"{field}/")}
        if len(left) == before:
            break
    return Review(mistakes)


def _named(path: Path, message: str, field: str, texts: Texts) -> str:
    """Add to a message the name of the value that it means, if its box holds several."""
    is_shared = field.endswith("more") or (field not in texts and len(path) > 2)
    name = next((part for part in reversed(path) if part not in ("low", "high", "scale")), "")
    return f"{name}: {message}" if is_shared and str(name) not in message else message
