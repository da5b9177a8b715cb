"""Turns the texts of options into the fields of a request. The service does the validating."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from optbench.cli.exits import UsageError
from optbench.schema import typed
from optbench.schema.fields import Described, described, put
from optbench.schema.study import Contender, SuiteProblem
from optbench.views.wording import Json


def take_fields(fields: Iterable[Described], options: Json) -> Json:
    """Remove these fields' options from `options`, and read those that were given."""
    request = {}
    for field in fields:
        given = options.pop(field.name)
        if field.name == "hyperparameters" and (rate := options.pop("lr")) is not None:
            with _reading("--lr"):
                typed.number(rate)
            given = [f"lr={rate}", *(given or ())]
        if given is not None and given != []:
            with _reading("" if field.name in NESTED else f"--{field.name.replace('_', '-')}"):
                request[field.name] = _read(field, given)
    return {name: value for name, value in request.items() if value is not None}


def check_dataset(request: Json) -> None:
    parts = request, request.get("sweep", {}), *request.get("problems", ())
    if not any("dataset" in part for part in parts):
        raise UsageError("name a data set, as in --dataset mnist; `optbench catalog` lists them")


def _read(field: Described, given: Any) -> Any:
    if field.name in NESTED:
        return NESTED[field.name](given)
    if field.is_mapping:
        gathered: Json = {}
        for text in given:
            put(gathered, field.name, text, {field.name: field})
        return gathered.get(field.name)
    if field.is_list:
        return _split_commas(given) if field.choices else given
    return given if field.kind is bool else field.read(given)


def _keywords(items: list[str]) -> Json:
    keywords = {}
    for name, text in typed.named_texts(items).items():
        with _reading(f"{name}={text}"):
            keywords[name] = typed.value(text)
    return keywords


def _ranges(items: list[str]) -> Json:
    ranges = {}
    for name, text in typed.named_texts(items).items():
        with _reading(f"--range {name}={text}"):
            if not (found := typed.searched(text)):
                raise ValueError(
                    "write LOW..HIGH, as in lr=1e-4..0.1, or choices, as in 'nesterov=true|false'"
                )
        ranges[name] = found
    return ranges


def _contenders(arguments: list[str]) -> list[Json]:
    texts = (each for a in arguments for each in ([a] if ":" in a else _split_commas([a])))
    return list(map(_contender, texts))


def _contender(argument: str) -> Json:
    """Read `sgd`, or with settings of its own: `sgd:momentum=0.9:lr=0.01..1`."""
    name, *settings = argument.split(":")
    contender: Json = {"name": name, "hyperparameters": {}, "ranges": {}}
    own = {n: field for n, field in described(Contender).items() if n not in contender}
    for key, text in typed.named_texts(settings).items():
        with _reading(f"{key}={text}"):
            if key not in ("label", "version") and (searched := typed.searched(text)):
                contender["ranges"][key] = searched
            elif not put(contender, key, text, own):
                contender["hyperparameters"][key] = typed.value(text)
    return contender


def _problem(argument: str) -> Json:
    """Read `mnist`, or with job fields: `mnist:model=2c2d:batch_size=64`, or only those."""
    first, *rest = argument.split(":")
    problem: Json = {}
    items = [first if "=" in first else f"dataset={first}", *rest]
    for name, text in typed.named_texts(items).items():
        with _reading(f"{name}={text}"):
            if not put(problem, name, text, described(SuiteProblem)):
                problem[name] = typed.value(text)
    return problem


def _split_commas(values: Iterable[str]) -> list[str]:
    return [part.strip() for value in values for part in value.split(",") if part.strip()]


@contextmanager
def _reading(where: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise UsageError(f"{where}: {error}" if where else str(error)) from None


NESTED: dict[str, Callable[[list[str]], Any]] = {
    "hyperparameters": _keywords,
    "optimizers": _contenders,
    "ranges": _ranges,
    "problems": lambda arguments: list(map(_problem, arguments)),
}
