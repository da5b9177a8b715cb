"""The charts of a job's or a log's epochs, with each finding marked where it began.

A chart's caption is its title. The charts of one run come by name, in the order to show them.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from operator import attrgetter

from optbench.schema.measures import EPOCH_METRICS, SCORED, Metric, Phases
from optbench.views.charts import Chart, Flag, Line, Point
from optbench.views.inside import OF_STEPS
from optbench.views.numbers import epoch_metrics, measured, quantity, title, users_metrics
from optbench.views.wording import Json, sentence, words

NO_EPOCHS = "No epoch has that result."
NO_STEPS = "No step has that result."
SECONDS = Metric("seconds", "seconds", "Seconds", "seconds")
MEMORY = Metric("memory", "MiB", "MiB", "number")
RATE = EPOCH_METRICS["lr"]
MOST_POINTS = 1000  # of a trace's line
LEARNING = ("loss", "accuracy")
CHARTS_OF_FINDINGS = {
    "slowdown": ("time",),
    "slower_than_baseline": ("time",),
    "memory_growth": ("memory",),
}
COMPARED = {"train_loss": "loss", "val_loss": "validation", "val_accuracy": "accuracy"}

Reader = Callable[[Json], float | None]
Series = Mapping[str, tuple[Json, Reader]]  # for each line, a run and what to read from its epochs


def job_chart(results: Json, measure: str | None) -> Chart:
    """Draw one measure of a job, or else its training and validation losses."""
    recorded = {each.name: each for each in epoch_metrics(results["objective"])}
    for each in users_metrics(results["epochs"]):
        is_named = each.unit == "score" or each.label in recorded
        recorded[each.name if is_named else each.label] = each
    if measure and measure not in recorded:
        raise ValueError(f"this job has no {measure!r}; choose from {', '.join(recorded)}")
    wanted = [measure] if measure else ["train_loss", "val_loss"]
    chart = _measures(results, [recorded[name] for name in wanted])
    return chart if chart.lines else chart._replace(caption=NO_EPOCHS)


def job_charts(results: Json) -> dict[str, Chart]:
    """Draw all that a job recorded. A chart that every such job has may have no lines."""
    metrics = *epoch_metrics(results["objective"]), *users_metrics(results["epochs"])
    drawn = _by_quantity(results, metrics)
    phases = {sentence(name): (results, _phase(name)) for name in Phases.model_fields}
    charts = {name: chart for name, chart in drawn.items() if chart.lines or name in LEARNING}
    charts["time"] = _chart("Epoch time by phase", SECONDS, phases)._replace(is_stacked=True)
    charts["memory"] = _chart("Memory", MEMORY, {"Memory": (results, _mebibytes)})
    return _flagged(charts, results)


def compared_charts(runs: Mapping[str, Json]) -> dict[str, Chart]:
    """Draw a chart for each measure, with a line for each named run. The first run is judged."""

    def chart(caption: str, metric: Metric, read: Reader) -> Chart:
        return _chart(caption, metric, {name: (run, read) for name, run in runs.items()})

    logged = users_metrics([epoch for run in runs.values() for epoch in run["epochs"]])
    charts = {
        COMPARED.get(each.name, each.name): chart(title(each), each, _measure(each.name))
        for each in (*EPOCH_METRICS.values(), *logged)
        if each.name in COMPARED or each.name not in SCORED
    }
    charts["time"] = chart("Epoch time", SECONDS, _measure("seconds"))
    charts["memory"] = chart("Memory", MEMORY, _mebibytes)
    judged, *_ = runs.values()
    return _flagged({name: each for name, each in charts.items() if each.lines}, judged)


def log_charts(log: Json) -> dict[str, Chart]:
    """Draw what another tool's log has."""
    charts = _by_quantity(log, EPOCH_METRICS.values())
    charts["time"] = _chart("Time", SECONDS, {"Seconds": (log, _measure("seconds"))})
    drawn = {name: chart for name, chart in charts.items() if chart.lines}
    return _flagged(drawn, log, log["unit"])


def trace_charts(trace: Json, tensor: str | None = None) -> dict[str, Chart]:
    """Draw a trace by step, with the norms of one tensor or else of the whole model."""
    if tensor and tensor not in trace["tensors"]:
        raise ValueError(f"this model has no {tensor!r}; choose from {', '.join(trace['tensors'])}")
    own = trace["tensors"][tensor] if tensor else {}
    charts = {}
    for name, metric in OF_STEPS.items():
        pairs = zip(trace["steps"], (own if name in own else trace)[name], strict=True)
        points = [Point(step, value) for step, value in pairs if value is not None]
        caption = title(metric) + (f" of {tensor}" if name in own else "")
        lines = [Line(caption, 0, _thinned(points))] if points else []
        notes = ["Neighbouring steps are drawn by their least and greatest values."]
        chart = Chart("step", "Step", "whole", metric, lines, caption)
        charts[name] = chart._replace(notes=notes) if len(points) > MOST_POINTS else chart
    return charts


def _thinned(points: list[Point]) -> list[Point]:
    """Keep few enough points to draw, without losing a spike."""
    size = math.ceil(2 * len(points) / MOST_POINTS)
    stretches = (points[start : start + size] for start in range(0, len(points), size))
    height = attrgetter("mean")
    return sorted({pick(each, key=height) for each in stretches for pick in (min, max)})


def _measure(name: str) -> Reader:
    return lambda epoch: measured(epoch, name)


def _phase(name: str) -> Reader:
    return lambda epoch: (epoch["phases"] or {}).get(name)


def _mebibytes(epoch: Json) -> float | None:
    size: int | None = epoch["evidence"].get("memory_bytes")
    return size and size / 2**20


def _chart(caption: str, metric: Metric, series: Series) -> Chart:
    lines = []
    for style, (name, (run, read)) in enumerate(series.items()):
        values = ((epoch["epoch"], read(epoch)) for epoch in run["epochs"])
        if points := [Point(x, y) for x, y in values if y is not None]:
            lines.append(Line(name, style, points))
    is_amount = metric in (SECONDS, MEMORY, RATE)
    return Chart("epoch", "Epoch", "whole", metric, lines, caption, starts_at_zero=is_amount)


def _measures(run: Json, metrics: Sequence[Metric]) -> Chart:
    """Draw measures of one quantity together."""
    metric = replace(metrics[0], label=quantity(metrics[0])) if metrics[1:] else metrics[0]
    series = {title(each): (run, _measure(each.name)) for each in metrics}
    return _chart(title(metric), metric, series)


def _by_quantity(run: Json, metrics: Iterable[Metric]) -> dict[str, Chart]:
    groups = defaultdict(list)
    for metric in metrics:
        groups[quantity(metric)].append(metric)
    return {name: _measures(run, own) for name, own in groups.items()}


def _flagged(charts: Mapping[str, Chart], run: Json, unit: str = "epoch") -> dict[str, Chart]:
    """Give the charts one span, and a flag for each finding, numbered as in the page's list."""
    places = [line.points[end].x for c in charts.values() for line in c.lines for end in (0, -1)]
    places += [epoch["epoch"] for epoch in run["epochs"]]
    places += [finding["first_epoch"] for finding in run["findings"]]
    span = min(places, default=1) - 0.5, max(places, default=1) + 0.5
    drawn, flags = [name for name, chart in charts.items() if chart.lines], defaultdict(list)
    for number, finding in enumerate(run["findings"], 1):
        fitting = [n for n in drawn if n in CHARTS_OF_FINDINGS.get(finding["kind"], LEARNING)]
        label = f"{number}. {words(finding['kind'])}"
        for name in fitting or drawn:  # a run that diverged at once has no loss to mark
            x = finding["first_epoch"] - (0.5 if name == "time" else 0)
            flags[name].append(Flag(x, label, finding["message"], finding["blame"] == "run"))
    return {
        name: chart._replace(x_label=sentence(unit), flags=flags[name], span=span)
        for name, chart in charts.items()
    }
