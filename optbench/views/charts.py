"""What a figure on paper shows: its lines, its axes and its caption."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import median
from typing import Any, Literal, NamedTuple

from optbench.schema.measures import METRICS, Metric
from optbench.schema.typed import literal
from optbench.views import names, numbers
from optbench.views.wording import Json, count, sentence

MAX_LINES = 8  # more cannot be told apart in grey
MAX_LINEAR_TRIALS = 16
WIDE_RATIO = 5  # of the largest loss or error rate to the least; past it, the best would overlap
TALLEST_RATIO = 10
LEAST_ERROR = 1e-4  # a perfect score has no place on a logarithmic scale
NO_SEEDS = "No seed has finished."
NO_TIMES = "No seed has a whole run whose times were neither disturbed nor emulated."
NO_TRIALS = "Too few tuning trials have run."
NO_EPOCHS = "No epoch has that result."
Scale = Literal["linear", "whole", "log", "log1m", "category"]
Places = Mapping[str, int]  # the entries to draw, each with the number of its line style


class Point(NamedTuple):
    x: Any
    mean: float
    low: float | None = None
    high: float | None = None

    @property
    def band(self) -> tuple[float, float, float]:
        """Its low, mean and high. One seed has a band of no width."""
        if self.low is None or self.high is None:
            return self.mean, self.mean, self.mean
        return self.low, self.mean, self.high


class Line(NamedTuple):
    name: str
    style: int
    points: list[Point]


class Chart(NamedTuple):
    x_name: str  # of its column in the data
    x_label: str
    x_scale: Scale
    metric: Metric
    lines: list[Line]
    caption: str  # or why there are no lines

    @property
    def is_logarithmic(self) -> bool:
        """Whether the vertical axis is, in the loss or in the error rate."""
        means = [point.mean for line in self.lines for point in line.points]
        if self.metric.unit == "fraction":
            return 1 - min(means) > WIDE_RATIO * max(1 - max(means), LEAST_ERROR)
        return max(means) > WIDE_RATIO * min(means) > 0

    @property
    def ceiling(self) -> float:
        """The highest loss to show, since one that exploded would flatten all the rest."""
        usual = median(point.mean for line in self.lines for point in line.points)
        is_sweep = self.x_name == "value" and self.metric.unit == "loss" and usual > 0
        return TALLEST_RATIO * usual if is_sweep else math.inf

    @property
    def full_caption(self) -> str:
        """Uneven ticks are easy to overlook."""
        what = "error rate" if self.metric.unit == "fraction" else "loss"
        return self.caption + f" The axis is logarithmic in the {what}." * self.is_logarithmic


def curves_chart(table: Json, lines: list[Line], metric: Metric, notes: Sequence[str]) -> Chart:
    caption = _caption(f"{metric.label} by epoch", table, lines, "seeds", notes)
    return Chart("epoch", "Epoch", "whole", metric, lines, caption if lines else NO_SEEDS)


def time_chart(table: Json, lines: list[Line], metric: Metric, notes: Sequence[str]) -> Chart:
    what = f"{metric.label} against training time on {table['hardware']}"
    caption = _caption(what, table, lines, "seeds", notes) if lines else NO_TIMES
    return Chart("seconds", "Training time (s)", "linear", metric, lines, caption)


def budget_chart(table: Json, places: Places) -> Chart:
    metric = METRICS[table["objective"]]
    lines = [
        Line(name, places[name], points_of(curves["budget"], "trials"))
        for name, curves in _tuned(table, places)
        if len(curves["budget"]) > 1
    ]
    what = f"the best {metric.label} after a number of tuning trials"
    caption = _caption(what, table, lines, "searches", _halving(table)) if lines else NO_TRIALS
    is_long = any(line.points[-1].x > MAX_LINEAR_TRIALS for line in lines)
    return Chart("trials", "Tuning trials", "log" if is_long else "whole", metric, lines, caption)


def searched_names(table: Json, places: Places) -> list[str]:
    found = {path for _, curves in _tuned(table, places) for path in curves["sensitivity"]}
    return sorted(found, key=lambda path: (path != "lr", path))


def sensitivity_chart(table: Json, places: Places, path: str) -> Chart:
    metric = METRICS[table["objective"]]
    entries = [e for e in table["entries"] if e["name"] in places and path in e["ranges"]]
    scale = scale_of([entry["ranges"][path] for entry in entries])
    lines = []
    for name, curves in _tuned(table, places):
        if points := points_of(curves["sensitivity"].get(path, ()), "value"):
            is_named = scale == "category"
            points = [p._replace(x=literal(p.x)) for p in points] if is_named else sorted(points)
            lines.append(Line(name, places[name], points))
    label = "learning rate" if path == "lr" else path
    what = f"the best {metric.label} that tuning found near each {label}"
    notes = [
        "A trial that diverged counts as untrained, or as the worst of the others.",
        *_halving(table),
    ]
    caption = _caption(what, table, lines, "searches", notes) if lines else NO_TRIALS
    return Chart("value", sentence(label) if path == "lr" else path, scale, metric, lines, caption)


def job_chart(results: Json, measure: str | None) -> Chart:
    recorded = {str(each.name): each for each in numbers.epoch_metrics(results["objective"])}
    if measure and measure not in recorded:
        raise ValueError(f"this job has no {measure!r}; choose from {', '.join(recorded)}")
    metrics = [recorded[name] for name in ([measure] if measure else ["train_loss", "val_loss"])]
    lines = []
    for style, metric in enumerate(metrics):
        points = [Point(epoch["epoch"], epoch[metric.name]) for epoch in results["epochs"]]
        if points := [point for point in points if point.mean is not None]:
            lines.append(Line(metric.label, style, points))
    metric = metrics[0] if measure else replace(metrics[0], label="loss")
    return Chart("epoch", "Epoch", "whole", metric, lines, "" if lines else NO_EPOCHS)


def points_of(found: Sequence[Json], x: str) -> list[Point]:
    return [Point(each[x], each["mean"], each["low"], each["high"]) for each in found]


def _tuned(table: Json, places: Places) -> list[tuple[str, Json]]:
    entries = (entry for entry in table["entries"] if entry["name"] in places)
    return [(entry["name"], entry["tuning_curves"]) for entry in entries if entry["tuning_curves"]]


def scale_of(ranges: Sequence[Json]) -> Scale:
    """For an axis that shows all of these."""
    if any(type(choice) not in (int, float) for r in ranges for choice in r["choices"] or ()):
        return "category"
    if all(each["scale"] == "log1m" for each in ranges):
        return "log1m"
    is_log = all(min(r["choices"]) > 0 if r["choices"] else r["scale"] == "log" for r in ranges)
    return "log" if is_log else "linear"


def _halving(table: Json) -> list[str]:
    if len(rungs := table["rungs"]) < 2:
        return []
    return [f"These are of halving's first stage, of {count(rungs[0]['epochs'], 'epoch')}."]


def _caption(what: str, table: Json, lines: Sequence[Line], over: str, notes: Sequence[str]) -> str:
    parts = [f"{sentence(what)}: {names.problem(table)}."]
    if any(point.low is not None for line in lines for point in line.points):
        parts.append(f"Lines are means over the {over}, and bands their 95% intervals.")
    if len(lines) < len(table["entries"]):
        parts.append(f"It shows {len(lines)} of the {len(table['entries'])} entries.")
    return " ".join([*parts, *notes])
