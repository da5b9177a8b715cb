"""Numbers, times and names as people read them."""

from collections.abc import Callable, Mapping
from datetime import UTC, datetime
from typing import Any

from app.exports.wording import count, literal, unusual
from app.queries.entries import Entry
from app.spec import JobSpec

ABSENT = "–"
MEASURES = {
    "val_accuracy": "Validation accuracy",
    "test_accuracy": "Test accuracy",
    "val_loss": "Validation loss",
    "train_loss": "Training loss",
    "seconds_per_epoch": "Time per epoch",
    "steps_to_target": "Steps to target",
    "seconds_to_target": "Time to target",
}
Defaults = Mapping[str, Mapping[str, Any]]  # each optimizer's hyperparameters


def duration(seconds: float) -> str:
    for unit, size, least in (("h", 3600, 7200), ("min", 60, 120), ("s", 1, 0.9995)):
        if seconds >= least:
            return f"{seconds / size:.3g} {unit}"
    return f"{seconds * 1000:.3g} ms"


def reading(value: float | None, measure: str) -> str:
    if value is None:
        return ABSENT
    if measure.endswith("accuracy"):
        return f"{value:.2%}"
    if measure.startswith("seconds"):
        return duration(value)
    return f"{value:,.0f}" if measure.startswith("steps") else f"{value:#.3g}".removesuffix(".")


def points(gap: float) -> str:
    """A difference between two accuracies, in percentage points."""
    return f"{100 * gap:+.2f}".replace("-", "−")


def mebibytes(size: int | None) -> str:
    return ABSENT if size is None else f"{size / 2**20:,.0f} MiB"


def ago(moment: datetime) -> str:
    seconds = (datetime.now(UTC) - moment).total_seconds()
    for unit, size in (("d", 86_400), ("h", 3600), ("min", 60)):
        if seconds >= size:
            return f"{seconds // size:.0f} {unit} ago"
    return "just now"


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:]


def words(name: str) -> str:
    return name.replace("_", " ")


def assignments(values: Mapping[str, Any]) -> list[str]:
    return [f"{name} {literal(value)}" for name, value in values.items()]


def settings(run: JobSpec | Entry, defaults: Defaults) -> list[str]:
    """The learning rate, and whatever else is not as usual."""
    shown = unusual(run.hyperparameters, defaults.get(run.optimizer, {}))
    choices = (run.precision, run.implementation, run.schedule)
    return [
        *assignments(shown),
        *(choice for choice in choices if choice not in ("fp32", "fused", "constant")),
        *([f"warm-up {run.warmup_epochs}"] if run.warmup_epochs else []),
    ]


FILTERS: dict[str, Callable[..., Any]] = {
    each.__name__: each
    for each in (
        *(ago, assignments, duration, literal, mebibytes),
        *(points, reading, sentence, settings, words),
    )
} | {"counted": count}  # Jinja has a `count` of its own
