"""Turns options into the bodies of requests. The service does the validating."""

import ast
import json
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from app import notation
from app.cli.exits import UsageError
from app.presentation.wording import Json

TRAINING_FIELDS = (
    *("dataset", "model", "implementation", "epochs", "batch_size", "seed", "schedule"),
    *("warmup_epochs", "l2", "validation_size", "train_size", "device", "priority", "label"),
    *("steps_per_epoch", "decay_biases", "augment", "label_smoothing", "keep_weights"),
)


def job_request(optimizer: str, options: Json) -> Json:
    _check_dataset(options)
    return _training(options, "precision") | {"optimizer": optimizer}


def study_request(options: Json) -> Json:
    """Only what the options say, so that it can override a study file."""
    fields = ("trials", "spread", "seeds", "halving", "tuning", "objective", "reuse")
    body = _training(options, *fields)
    if options["optimizers"]:
        body["optimizers"] = contenders(options["optimizers"])
    if options["problems"]:
        body["problems"] = [_problem(text) for text in options["problems"]]
    if not options["config"] and not any("dataset" in each for each in body.get("problems", ())):
        _check_dataset(options)
    if options["precisions"]:
        body["precisions"] = split_commas(options["precisions"])
    return body | {"ranges": searched_ranges(options["ranges"] or ())}


def searched_ranges(items: Iterable[str]) -> Json:
    ranges = {}
    for name, text in _assignments(items).items():
        if not (found := _range(name, text)):
            raise UsageError(
                f"--range {name}={text}: write LOW..HIGH, as in lr=1e-4..0.1, "
                "or choices, as in 'nesterov=true|false'"
            )
        ranges[name] = found
    return ranges


def contenders(arguments: Iterable[str]) -> list[Json]:
    return [
        _contender(text)
        for argument in arguments
        for text in ([argument] if ":" in argument else split_commas([argument]))
    ]


def split_commas(values: Iterable[str]) -> list[str]:
    return [part.strip() for value in values for part in value.split(",") if part.strip()]


def _check_dataset(options: Json) -> None:
    if options["dataset"] is None:
        raise UsageError("name a data set, as in --dataset mnist; `optbench catalog` lists them")


def _training(options: Json, *more: str) -> Json:
    body = {name: options[name] for name in (*TRAINING_FIELDS, *more) if options[name] is not None}
    rate = [] if options["lr"] is None else [f"lr={options['lr']}"]
    given = _assignments([*rate, *(options["assignments"] or ())])
    return body | {"hyperparameters": {name: _value(text) for name, text in given.items()}}


def _contender(text: str) -> Json:
    """`sgd`, or with settings of its own: `sgd:momentum=0.9:lr=0.01..1`."""
    name, *settings = text.split(":")
    contender: Json = {"name": name, "hyperparameters": {}, "ranges": {}}
    for key, value in _assignments(settings).items():
        if key in ("implementation", "label", "version"):
            contender[key] = value
        elif searched := _range(key, value):
            contender["ranges"][key] = searched
        elif key in ("schedule", "warmup_epochs"):
            contender[key] = _value(value)
        else:
            contender["hyperparameters"][key] = _value(value)
    return contender


def _problem(text: str) -> Json:
    """`mnist`, or with job fields: `mnist:model=2c2d:batch_size=64`, or only those."""
    first, *rest = text.split(":")
    fields = _assignments([first if "=" in first else f"dataset={first}", *rest])
    is_text = ("dataset", "model", "label")
    return {name: value if name in is_text else _value(value) for name, value in fields.items()}


def _assignments(items: Iterable[str]) -> dict[str, str]:
    found = {}
    for item in items:
        name, _, value = (part.strip() for part in item.partition("="))
        if not name or not value:
            raise UsageError(f"expected NAME=VALUE, as in momentum=0.9, but got {item!r}")
        if name in found:
            raise UsageError(f"{name} is given twice")
        found[name] = value
    return found


def _range(name: str, text: str) -> Json | None:
    try:
        return notation.searched(text, _value)
    except ValueError as error:
        raise UsageError(f"{name}={text}: {error}") from None


def _value(text: str) -> Any:
    """JSON, a Python literal such as `True` or `(.9, .99)`, or else the text itself."""
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    with suppress(ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return json.loads(json.dumps(ast.literal_eval(text)))
    return text
