"""A command's options. Those of a request's fields are generated from the schema."""

import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import wraps
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args

import typer

from optbench.cli.exits import UsageError
from optbench.schema import model_named, typed
from optbench.views.wording import Json, listed

if TYPE_CHECKING:
    from optbench.schema.fields import Described


def option(meaning: str, *names: str, metavar: str | None = None, **how: Any) -> Any:
    return typer.Option(*names, help=meaning, metavar=metavar, show_default=False, **how)


def name(meaning: str, *names: str) -> Any:
    return option(meaning, *names, metavar="NAME")


def number(meaning: str, *names: str, **how: Any) -> Any:
    return option(meaning, *names, metavar="N", **how)


def identifier(meaning: str, metavar: str = "ID") -> Any:
    return typer.Argument(help=meaning, metavar=metavar, show_default=False)


def output_format(format: str, as_json: bool) -> str:
    if as_json and format not in ("table", "json"):
        raise UsageError(f"choose either --json or --format {format}")
    return "json" if as_json else format


AsJson = Annotated[bool, option("Print only JSON on stdout.", "--json")]
TableFormat = Annotated[
    Literal["table", "json", "csv", "markdown", "latex"],
    option("table (default), json, csv, markdown or latex.", metavar="NAME"),
]
IdempotencyKey = Annotated[
    str | None, option("A repeat with this key returns the first one's result.", metavar="TEXT")
]


@dataclass(frozen=True)
class FieldsOf:
    """Marks a parameter that stands for an option for each field of a model in the schema.

    The command gets the fields that were given, as JSON. The model is named and not imported,
    so that `optbench --help` needs no pydantic.
    """

    model: str
    less: tuple[str, ...] = ()

    def fields(self) -> list["Described"]:
        from optbench.schema.fields import described

        found = described(model_named(self.model))
        return [field for field in found.values() if field.name not in self.less]


Scoring = Annotated[Json, FieldsOf("Scoring")]


def with_generated_options(command: Callable[..., None]) -> Callable[..., None]:
    """Wrap a command so that Typer sees the options that its `FieldsOf` parameters stand for."""
    parameters, groups = [], {}
    for parameter in inspect.signature(command).parameters.values():
        if isinstance(mark := (None, *get_args(parameter.annotation))[-1], FieldsOf):
            groups[parameter.name] = fields = mark.fields()
            parameters += [
                inspect.Parameter(name, parameter.KEYWORD_ONLY, default=None, annotation=annotation)
                for field in fields
                for name, annotation in _options(field)
            ]
        else:
            parameters.append(parameter.replace(kind=parameter.KEYWORD_ONLY))

    @wraps(command)
    def run(**given: Any) -> None:
        from optbench.cli.requests import take_fields

        taken = {group: take_fields(fields, given) for group, fields in groups.items()}
        command(**given, **taken)

    run.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run


def _options(field: "Described") -> Iterator[tuple[str, Any]]:
    """Give the name and the annotation of each parameter that sets this field."""
    flag, texts = f"--{field.name.replace('_', '-')}", list[str] | None
    if field.name == "hyperparameters":
        yield "lr", Annotated[str | None, option("Short for --set lr=X.", metavar="X")]
    if field.name in NESTED:
        yield field.name, Annotated[texts, NESTED[field.name]]
    elif field.is_mapping:
        yield field.name, Annotated[texts, option(_help(field), flag, metavar="NAME=VALUE")]
    elif field.kind is bool:
        flag += f"/--no-{flag[2:]}" if field.default else ""
        yield field.name, Annotated[bool | None, option(_help(field), flag)]
    else:
        flags = ["--precision", flag] if field.name == "precisions" else [flag]
        metavar = METAVARS.get(field.name) or {int: "N", float: "X", str: "NAME"}[field.kind]
        how = option(_help(field), *flags, metavar=metavar)
        yield field.name, Annotated[texts if field.is_list else str | None, how]


def _help(field: "Described") -> str:
    meaning, usual = field.about.help or "Only those with this", field.about.usual
    if field.choices:
        names = (f"{c} (default)" if c == field.default else c for c in field.choices)
        meaning += f": {listed(names, 'or')}"
    elif field.default is True:
        usual = "on"
    elif field.kind in (int, float) and field.default is not None:
        usual = typed.literal(field.default)
    meaning += f"; {usual} by default." if usual else "."
    return f"{meaning} Repeatable." if field.is_list or field.is_mapping else meaning


METAVARS = {"label": "TEXT", "label_contains": "TEXT", "board": "KEY", "study": "ID"}
METAVARS |= {"retune": "ENTRY", "predict": "COLUMN"}
# The fields that hold several values in a notation of their own, which `requests` reads.
NESTED = {
    "hyperparameters": option(
        "A hyperparameter, such as betas=[0.9,0.99]. Repeatable.", "--set", metavar="NAME=VALUE"
    ),
    "optimizers": identifier("Names, or with settings: sgd:momentum=0.9:lr=0.01..1", "OPTIMIZER"),
    "ranges": option(
        "Search lr=1e-4..0.1, momentum=0.5..0.99@log1m or 'nesterov=true|false'. Add @open to let "
        "the search leave a range. Repeatable.",
        "--range",
        metavar="NAME=RANGE",
    ),
    "problems": option(
        "One problem of a suite, as in mnist:model=2c2d or batch_size=32. Repeatable.",
        "--problem",
        metavar="FIELDS",
    ),
}
