"""How a field is declared, and what the interfaces read from its declaration."""

import difflib
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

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

from optbench.schema import typed

# What a job's field decides: its board, its entry on that board, which run of it, or nothing.
Role = Literal["problem", "recipe", "seed", "bookkeeping"]
MAX_PAGE_SIZE = 1000
MAX_OFFSET = 10_000_000

Id = Annotated[str, BeforeValidator(str)]
IgnoreCase = BeforeValidator(lambda value: value.lower() if isinstance(value, str) else value)
# Stored keys hash a number's spelling, in which 2.0 is not 2.
WholeAsInteger = PlainSerializer(lambda number: int(number) if number % 1 == 0 else number)
# PostgreSQL cannot store or compare a NUL character.
Text = Annotated[str, Field(max_length=1000, pattern=r"^[^\x00]*$")]


def _keep_percentage(value: Any, validate: ValidatorFunctionWrapHandler) -> Any:
    if isinstance(value, str) and value.strip().endswith("%"):
        value = typed.number(value)
    number = validate(value)
    return typed.Percentage(number) if isinstance(value, typed.Percentage) else number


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


class Paging(BaseModel):
    model_config = ConfigDict(extra="forbid")

    limit: int = Field(50, ge=1, le=MAX_PAGE_SIZE, description="List at most this many.")
    offset: int = Field(0, ge=0, le=MAX_OFFSET, description="Skip this many.")


@dataclass(frozen=True)
class About:
    title: str = ""  # beside its box in a form
    help: str = ""
    role: Role | None = None
    usual: str = ""  # what a default of None stands for
    searchable: bool = False  # a study may search it, or set it for one optimizer


def setting(
    default: Any,
    title: str,
    help: str,
    role: Role | None = None,
    *,
    usual: str = "",
    searchable: bool = False,
    **limits: Any,
) -> Any:
    """Declare a request's field. Its option, form box, keyword and place in keys follow from it."""
    description = f"{help}; {usual} by default." if usual else f"{help}."
    field = Field(default, description=description, **limits)
    field.metadata.append(About(title, help, role, usual, searchable))
    return field


@dataclass(frozen=True)
class Described:
    """One field of a model, as an option or a form's box needs it."""

    name: str
    about: About
    default: Any  # None if it is required
    kind: type  # of its value, or of each item if it `is_list`
    choices: tuple[str, ...]
    is_list: bool

    @property
    def is_mapping(self) -> bool:
        """Tell whether it is typed as `a=1:b=2`. Keywords and ranges have their own notation."""
        return get_origin(self.kind) is dict and self.name not in ("hyperparameters", "ranges")

    @property
    def is_plain(self) -> bool:
        """Tell whether one typed text can give it, as it cannot a list of models."""
        return self.kind in (str, bool, int, float) or self.is_mapping

    def read(self, text: str) -> Any:
        """Turn a typed text into one value, or None for the default. It checks no limits."""
        if self.kind is str:
            return text
        if self.kind is bool:
            return typed.word(text)
        if (text and text.lower() == self.about.usual) or typed.word(text) is None:
            return None
        if self.is_mapping:
            return typed.mapping(text)
        number = typed.number(text)
        return int(number) if self.kind is int and number % 1 == 0 else number  # 1e4 examples


@cache
def described(model: type[BaseModel]) -> dict[str, Described]:
    """Describe a model's fields. One that a subclass narrows keeps what its base says of it."""
    found = {}
    for name, field in model.model_fields.items():
        declared = (getattr(base, "model_fields", {}).get(name) for base in model.__mro__)
        abouts = (m for each in declared if each for m in each.metadata if isinstance(m, About))
        about = next(abouts, About(help=(field.description or "").removesuffix(".")))
        kind = _bare(field.annotation)
        if is_list := get_origin(kind) is list:
            kind = _bare(get_args(kind)[0])
        choices = get_args(kind) if get_origin(kind) is Literal else ()
        default = None if field.is_required() else field.default
        found[name] = Described(name, about, default, str if choices else kind, choices, is_list)
    return found


def put(target: dict[str, Any], path: str, text: str, fields: Mapping[str, Described]) -> bool:
    """Read a typed field into `target`, or one item of it, such as `model_options.width`.

    Returns False, and changes nothing, if `path` is not among the `fields`.
    """
    name, dot, item = path.partition(".")
    if not (field := fields.get(name)) or not field.is_plain or (dot and not field.is_mapping):
        return False
    if (value := {item: typed.value(text)} if dot else field.read(text)) is None:
        return True
    if field.is_mapping and (twice := target.get(name, {}).keys() & value.keys()):
        raise ValueError(f"{min(twice)} is given twice")
    target[name] = target.get(name, {}) | value if field.is_mapping else value
    return True


def _bare(annotation: Any) -> Any:
    """Strip an annotation of its validators and of `| None`."""
    if get_origin(annotation) in (Annotated, Union, UnionType):
        return _bare(next(each for each in get_args(annotation) if each is not NoneType))
    return annotation


def optional(model: type[BaseModel], names: Iterable[str]) -> dict[str, Any]:
    """Copy fields for `create_model`, with their limits and None as their default."""
    fields = {name: model.model_fields[name] for name in names}
    return {
        name: (field.rebuild_annotation() | None, Field(None, description=field.description))
        for name, field in fields.items()
    }


def unknown(kind: str, name: str, choices: Iterable[str]) -> str:
    """Say that a name is not among the choices, and list them."""
    choices = sorted(choices)
    close = difflib.get_close_matches(name[:100].lower(), choices, n=1)
    hint = f" (did you mean {close[0]!r}?)" if close else ""
    return f"unknown {kind} {name[:100]!r}{hint}; choose from {', '.join(choices)}"
