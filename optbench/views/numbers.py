"""A metric's values, in its unit."""

import math
from collections.abc import Iterable, Sequence

from optbench.schema.measures import (
    EPOCH_METRICS,
    LOGGED,
    METRICS,
    OWN_SCORE,
    Metric,
    Objective,
    OwnMetrics,
    logged_metric,
    metric_of,
    objective_of,
    why_unavailable,
)
from optbench.views.wording import MISSING, Json, sentence

QUANTITIES = {"fraction": "accuracy", "loss": "loss"}
MAX_EXTRA_DECIMALS = 2
# Written as a loss is, with digits enough for entries that end close together.
SUITE_SCORE = Metric("train_loss", "score", "Score", "loss", higher_is_better=True)


def epoch_metrics(objective: Objective | None) -> list[Metric]:
    """List what a job records in each epoch, or until it starts, what every job does."""
    kinds: list[Objective] = [objective] if objective else ["val_accuracy", "val_loss"]
    metrics = EPOCH_METRICS.values()
    return [each for each in metrics if not any(why_unavailable(each.name, k) for k in kinds)]


def users_metrics(epochs: Sequence[Json]) -> list[Metric]:
    """List a `Problem`'s own scores in any of these epochs, and then the logged numbers."""
    names = dict.fromkeys(name for epoch in epochs for name in epoch.get("logged", ()))
    return [*own_scores(epochs), *map(logged_metric, names)]


def own_scores(records: Iterable[Json]) -> list[Metric]:
    """List a `Problem`'s own scores in any of these epochs, entries, pairs or trials."""
    names = dict.fromkeys(name for record in records for name in record)
    return [METRICS[name] for name in names if name not in METRICS and OWN_SCORE.fullmatch(name)]


def directed(ranked: Json, name: str) -> Metric:
    """Describe a metric of a ranking's problem, with the direction of an own score."""
    own = ranked.get("own_metrics")
    return metric_of(name, OwnMetrics(**own) if own else None)


def measured(epoch: Json, name: str) -> float | None:
    """Read one of an epoch's measures, or one of its logged numbers, by its metric's name."""
    source = epoch.get("logged", {}) if name.startswith(LOGGED) else epoch
    value: float | None = source.get(name.removeprefix(LOGGED))
    return value


def own_objective(ranked: Json) -> Objective:
    """Give the objective of a ranking's problem, which targets are in whatever was tuned for."""
    return objective_of(has_accuracy="val_accuracy" in ranked["metrics"])


def quantity(metric: Metric) -> str:
    """Name what an epoch's metric measures, on whichever data."""
    return (
        "val_" + metric.name.partition("_")[2]
        if metric.unit == "score"
        else QUANTITIES.get(metric.unit, metric.name)
    )


def title(metric: Metric) -> str:
    """Name a metric at the start of a line. A logged name stays as the user wrote it."""
    return metric.label if metric.name.startswith(LOGGED) else sentence(metric.label)


def heading(metric: Metric) -> str:
    """Give a column's heading, with the unit that `number` leaves out."""
    return f"{metric.heading} %" if metric.unit == "fraction" else metric.heading


def number(value: float | None, metric: Metric) -> str:
    """Write a value for a cell under `heading`."""
    return MISSING if value is None else _written([value], metric, abs(value))


def reading(value: float | None, metric: Metric) -> str:
    """Write a value with its unit, for a sentence."""
    is_share = metric.unit == "fraction" and value is not None
    return number(value, metric) + ("%" if is_share else "")


def interval(found: Json, metric: Metric) -> str:
    """Write an interval as `mean ± margin`."""
    if found["mean"] is None:
        return MISSING
    return _written(_with_margin(found), metric, abs(found["mean"]))


def gap(found: Json, metric: Metric) -> str:
    """Write a signed interval. Its mean may be tiny, so its margin also sets the digits."""
    if found["mean"] is None:
        return MISSING
    values = _with_margin(found)
    text = _written(values, metric, max(map(abs, values)))
    return text if text.startswith("-") else f"+{text}"


def _with_margin(found: Json) -> list[float]:
    """Give the mean and any margin. An interval clipped at one end has that of the other."""
    mean, low, high = found["mean"], found["low"], found["high"]
    return [mean] if low is None or high is None else [mean, max(high - mean, mean - low)]


def _written(values: list[float], metric: Metric, size: float) -> str:
    """Write a value and any margin, with the decimals that give `size` three digits or more."""
    if metric.unit == "fraction":
        return " ± ".join(f"{100 * value:.2f}" for value in values)
    size = size or 1
    if not 1e-4 <= size < 1e7:
        return " ± ".join(f"{value:.2e}" for value in values)
    decimals = _first_decimal(size) + 2
    if metric.unit in ("loss", "score"):
        # Good optimizers end close together: 1.884 and 1.879 must not both read 1.88 ± 0.00.
        decimals += size >= 1
        if values[1:] and values[1] >= 10 ** -(decimals + MAX_EXTRA_DECIMALS):
            decimals = max(decimals, _first_decimal(values[1]))
    return " ± ".join(f"{value:.{max(0, decimals)}f}" for value in values)


def _first_decimal(size: float) -> int:
    """Give the place of a number's first digit: 2 for 0.03, and -1 for 30."""
    return -math.floor(math.log10(size))
