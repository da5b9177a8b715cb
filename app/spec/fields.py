"""Building blocks of request models: names that ignore case, and errors that list the choices."""

import difflib
from collections.abc import Iterable
from typing import Annotated, Any

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainSerializer,
    ValidationError,
    ValidatorFunctionWrapHandler,
    WrapValidator,
    model_validator,
)
from pydantic_core import InitErrorDetails, PydanticCustomError

from app import notation
from app.errors import FieldError
from app.notation import Percentage

IgnoreCase = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
# Stored keys hash a number's spelling, in which 2.0 is not 2.
WholeAsInteger = PlainSerializer(lambda number: int(number) if number % 1 == 0 else number)
# PostgreSQL cannot store or compare a NUL character.
Text = Annotated[str, Field(max_length=1000, pattern=r"^[^\x00]*$")]


def _keep_percentage(value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    if isinstance(value, str) and value.strip().endswith("%"):
        value = notation.number(value)
    number = validate(value)
    return Percentage(number) if isinstance(value, Percentage) else number


AllowPercentage = WrapValidator(_keep_percentage)


class Request(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _name_the_valid_fields(cls, given: Any) -> Any:
        for name in given if isinstance(given, dict) else ():
            if name not in cls.model_fields:
                message = unknown("field", name, cls.model_fields)
                error = PydanticCustomError("extra_forbidden", "{message}", {"message": message})
                raise ValidationError.from_exception_data(
                    cls.__name__, [InitErrorDetails(type=error, loc=(ascii(name)[1:-1],), input=0)]
                )
        return given


def unknown(kind: str, name: str, choices: Iterable[str]) -> str:
    choices = sorted(choices)
    close = difflib.get_close_matches(name[:100].lower(), choices, n=1)
    hint = f" (did you mean {close[0]!r}?)" if close else ""
    return f"unknown {kind} {name[:100]!r}{hint}; choose from {', '.join(choices)}"


def choose(field: str, name: str, choices: Iterable[str]) -> str:
    """The catalog's spelling of `name`."""
    choices = list(choices)
    matches = [name] if name in choices else [c for c in choices if c.lower() == name.lower()]
    if not matches:
        raise FieldError(unknown(field, name, choices), field)
    return matches[0]
