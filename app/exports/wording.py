"""How values read, in a terminal and in a document alike."""

import json
import math
import re
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

# A response as JSON has it. The command line would take a second to import the response models.
Json = dict[str, Any]
MISSING = "-"
# Control characters, line separators, marks that reorder text, and lone surrogates.
UNPRINTABLE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


class Measure(NamedTuple):
    heading: str
    name: str


MEASURES = {
    "val_accuracy": Measure("Validation %", "validation accuracy"),
    "test_accuracy": Measure("Test %", "test accuracy"),
    "val_loss": Measure("Val. loss", "validation loss"),
    "train_loss": Measure("Train loss", "training loss"),
    "seconds_per_epoch": Measure("s/epoch", "seconds per epoch"),
    "steps_to_target": Measure("Steps to target", "steps to the target"),
    "seconds_to_target": Measure("s to target", "seconds to the target"),
}


def printable(text: str) -> str:
    """One line that can only be read: anything else is spelled out, as in `\\x1b`."""
    return UNPRINTABLE.sub(lambda found: ascii(found[0])[1:-1], text)


def count(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def percent(fraction: float | None) -> str:
    return MISSING if fraction is None else f"{100 * fraction:.2f}"


def figure(value: float | None, like: float | None = None) -> str:
    """Three significant digits, or as many decimals as `like` has."""
    if value is None:
        return MISSING
    size = abs(like or value) or 1
    if not 1e-4 <= size < 1e7:
        return f"{value:.2e}"
    return f"{value:.{max(0, 2 - math.floor(math.log10(size)))}f}"


def interval(found: Json, measure: str) -> str:
    """`mean ± margin`. An interval that was clipped at one end keeps its margin at the other."""
    mean = found["mean"]
    values = [mean]
    if found["low"] is not None and found["high"] is not None:
        values.append(max(found["high"] - mean, mean - found["low"]))
    is_share = measure.endswith("accuracy")
    return " ± ".join(percent(value) if is_share else figure(value, mean) for value in values)


def unusual(values: Json, defaults: Mapping[str, Any], tuned: Collection[str] = ()) -> Json:
    """The hyperparameters worth showing: the rate, the tuned ones and those that were changed."""
    return {
        name: value
        for name, value in values.items()
        if name in ("lr", *tuned) or name not in defaults or value != defaults[name]
    }


def assignments(values: Mapping[str, Any]) -> str:
    return " ".join(f"{name}={literal(value)}" for name, value in values.items())


def literal(value: Any) -> str:
    """A hyperparameter's value as one would type it."""
    if isinstance(value, float) and float(f"{value:g}") == value:
        return f"{value:g}"
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))


def short_name(spec: Json) -> str:
    """The optimizer, with its precision unless that is fp32."""
    return f"{spec['optimizer']} {spec['precision']}".removesuffix(" fp32")


def variant(spec: Json) -> str:
    return short_name(spec) + (f" {spec['implementation']}" if is_torchs(spec) else "")


def is_torchs(spec: Json) -> bool:
    return spec["implementation"] not in ("fused", "plugin")


def problem(spec: Json) -> str:
    """What a job, a study or a board trains."""
    parts = [f"{spec['model']} on {spec['dataset']}", count(spec["epochs"], "epoch")]
    parts.append(f"batch {spec['batch_size']}")
    if "train_size" in spec:
        parts.append(f"{spec['train_size']:,} + {spec['validation_size']:,} held out")
    if spec.get("l2"):
        parts.append(f"l2 {spec['l2']:g}")
    return ", ".join(parts)
