"""Checks a job's `model_options`, and works out the sizes of a built-in model from them."""

import json
from collections.abc import Mapping
from typing import Any

from app.catalog.info import STANDARD_MODELS, ProblemError
from optbench.schema.catalog import DatasetInfo, ModelInfo, ProblemInfo
from optbench.schema.fields import unknown

LARGEST = {"width": 16_384, "depth": 128, "heads": 256, "context": 8192}
MAX_WEIGHTS = 1_000_000_000
MAX_CHARACTERS = 1000  # of one option's value
KINDS = {bool: "true or false", int: "a number", float: "a number", str: "text", list: "a list"}

Options = Mapping[str, Any]


def resolve_options(model: ModelInfo, given: Options, data: DatasetInfo) -> dict[str, Any]:
    """Check a job's options, and return those that are not at their defaults."""
    declared = data if isinstance(data, ProblemInfo) else model
    known = [*declared.options, *declared.required_options]
    spelling = {name.lower(): name for name in known}
    options = {n if n in known else spelling.get(n.lower(), n): v for n, v in given.items()}
    if len(options) < len(given):
        raise ProblemError("an option is given twice, in two spellings")
    if not declared.takes_any_option and (strange := sorted(options.keys() - known)):
        raise ProblemError(
            unknown(f"{model.name} option", strange[0], known)
            if known
            else f"{model.name} has no options, so it cannot take {strange[0][:100]!r}"
        )
    if missing := [name for name in declared.required_options if name not in options]:
        raise ProblemError(f"{model.name} needs {missing[0]}, which has no default")
    usual = declared.options
    options = {name: _like(usual.get(name), name, options[name]) for name in sorted(options)}
    if options and model.name in STANDARD_MODELS:
        _check_sizes(model.name, options, data)
        usual = usual | {"heads": _usual_heads(model.name, options)}
    return {name: value for name, value in options.items() if value != usual.get(name, ...)}


def sizes_of(model: str, options: Options) -> dict[str, int]:
    """Give all the options of a built-in model, with the defaults filled in."""
    heads = _usual_heads(model, options)
    return {**STANDARD_MODELS[model].options, **({"heads": heads} if heads else {}), **options}


def with_options(model: ModelInfo, options: Options) -> ModelInfo:
    """Describe a model as a job's options make it."""
    if model.name in STANDARD_MODELS and "context" in options:
        return model.model_copy(update={"context": options["context"]})
    return model


def _like(default: Any, name: str, value: Any) -> Any:
    """Check that a value is of its default's kind, and spell a number as the default is."""
    try:
        text = json.dumps(value, allow_nan=False)
    except ValueError:
        raise ProblemError(f"{name} must be finite") from None
    if len(text) > MAX_CHARACTERS or "\\u0000" in text:
        raise ProblemError(f"{name} must be at most {MAX_CHARACTERS} characters, without a NUL")
    kind = KINDS.get(type(default))
    if kind and value is not None and KINDS.get(type(value)) != kind:
        raise ProblemError(f"{name} must be {kind}, as its default {default!r} is, not {text[:40]}")
    if kind == "a number" and value is not None and value % 1 == 0 and abs(value) < 2**53:
        return type(default)(value)
    return value


def _usual_heads(model: str, options: Options) -> int | None:
    """Choose the number of heads that divides the width and is nearest to the model's own."""
    own = STANDARD_MODELS[model].options
    if "heads" not in own:
        return None
    width = options.get("width", own["width"])
    divisors = (count for count in range(2 * own["heads"], 0, -1) if width % count == 0)
    return min(divisors, key=lambda count: abs(count - own["heads"]))


def _check_sizes(model: str, options: Options, data: DatasetInfo) -> None:
    for name, value in options.items():
        if not (isinstance(value, int) and 1 <= value <= LARGEST[name]):
            raise ProblemError(f"{name} must be a whole number from 1 to {LARGEST[name]:,}")
    sizes = sizes_of(model, options)
    if sizes["width"] % sizes.get("heads", 1):
        raise ProblemError(f"heads, {sizes['heads']}, must divide width, {sizes['width']}")
    if (weights := count_weights(model, sizes, data)) > MAX_WEIGHTS:
        raise ProblemError(
            f"{model} would have about {weights / 1e9:,.1f} billion weights, and the limit is "
            f"{MAX_WEIGHTS / 1e9:g} billion"
        )


def count_weights(model: str, sizes: Options, data: DatasetInfo) -> float:
    """Estimate a built-in model's weights from its largest layers, without building it."""
    width, depth, area = sizes["width"], sizes.get("depth", 1), data.height * data.width
    squares, rows = {  # the weights are squares · width² + rows · width
        "mlp": (max(0, depth - 1.5), data.inputs + data.classes),
        "2c2d": (50 + 4 * area, 32 * data.classes),
        "3c3d": (72 + area / 7, 4 * data.classes),
        "resnet18": (1530 * depth - 336, 8 * data.classes),
        "autoencoder": (50, 32 * area),
    }.get(model, (12 * depth, data.classes + sizes.get("context", 0)))
    return float(squares * width**2 + rows * width)
