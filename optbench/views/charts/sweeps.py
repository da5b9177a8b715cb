"""The charts along a sweep: the results, the speed-ups, and the rate's curves overlaid."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from optbench.schema.measures import METRICS, Metric
from optbench.schema.study import HORIZONS
from optbench.schema.typed import literal
from optbench.views import claims
from optbench.views.charts import MAX_LINES, Chart, Dot, Line, Scale
from optbench.views.charts.studies import NO_SEEDS, NO_TRIALS, Places, banded, rate_points
from optbench.views.ranking import target_note
from optbench.views.wording import Json, count, sentence

SPEEDUP = Metric("speedup", "speed-up in steps", "Speed-up", "number", higher_is_better=True)
BARS = "Points are means over the seeds, and bars their 95% intervals."


def sweep_charts(study: Json, places: Places) -> dict[str, Chart]:
    """Draw all of a sweep's charts, by name. Its main figure comes first."""
    is_batch = study["sweep"]["field"] == "batch_size"
    charts = {"sweep": (steps_chart if is_batch else results_chart)(study, places)}
    if study["speedup_from"]:
        charts["speedup"] = speedup_chart(study, places)
    rates = {f"rates-{name}": rates_chart(study, name) for name in places}
    return charts | {name: chart for name, chart in rates.items() if chart.lines}


def results_chart(study: Json, places: Places) -> Chart:
    metric, lines, notes = METRICS[study["objective"]], [], []
    for name, style in places.items():
        rows = [(x, e) for x, e in _rows(study, name) if e[metric.name]["mean"] is not None]
        lines.append(Line(name, style, [banded(x, e[metric.name], e["seeds"]) for x, e in rows]))
        if lost := sum(e["diverged_seeds"] + e["failed_seeds"] for _, e in rows):
            notes.append(
                f"{name}: {count(lost, 'run')} diverged or failed, and count as untrained."
            )
    return _chart(study, metric, lines, f"final {metric.label}", notes)


def steps_chart(study: Json, places: Places) -> Chart:
    """Draw the steps to the target. Where a seed missed it, a mark shows the run's length."""
    metric, lines = METRICS["steps_to_target"], []
    for name, style in places.items():
        points, misses = [], []
        for (x, entry), table in zip(_rows(study, name), study["problems"], strict=True):
            if missed := entry["missed_target_seeds"]:
                fact = f"{missed} of {count(entry['seeds'], 'seed')} missed the target"
                misses.append(Dot(x, table["steps"], facts=[fact], bound=1))
            if (reached := entry["steps_when_reached"])["mean"] is not None:
                points.append(banded(x, reached, entry["seeds"] - missed))
        lines.append(Line(name, style, points, misses))
    notes = [target_note(study), claims.critical_note(study)] if study["target"] else []
    if any(line.dots for line in lines):
        notes.insert(0, "An arrow marks the length of runs that missed the target.")
    return _chart(study, metric, lines, metric.label, notes)._replace(is_log=True)


def speedup_chart(study: Json, places: Places) -> Chart:
    lines = []
    for name in (name for name in places if name != study["baseline"]):
        points, bounds = [], []
        for x, entry in _rows(study, name):
            mean, low, high = (entry["speedup"][end] for end in ("mean", "low", "high"))
            if mean and bool(low) == bool(high):
                points.append(banded(x, entry["speedup"], entry["seeds"]))
            elif low or high:
                facts = [claims.times(entry["speedup"])]
                bounds.append(Dot(x, low or high, facts=facts, bound=1 if low else -1))
        lines.append(Line(name, places[name], points, bounds))
    notes = [claims.ESTIMATES["horizons"].replace("It is", "A speed-up is")]
    if any(line.dots for line in lines):
        notes.append("An arrow marks a bound, where the interval passes the baseline's runs.")
    if any(point.low is None for line in lines for point in line.points):
        notes.append("A point without a bar has no interval that can be drawn.")
    metric = replace(SPEEDUP, label=f"speed-up over {study['baseline']}")
    return _chart(study, metric, lines, f"{metric.label} in steps", notes)._replace(level=1)


def rates_chart(study: Json, name: str) -> Chart:
    """Draw one entry's result against the rate, with a line for each of the sweep's values."""
    metric, lines = METRICS[study["objective"]], list[Line]()
    for table, entry in zip(study["problems"], claims.along(study, name), strict=True):
        if table["objective"] == metric.name and (points := rate_points(entry)):
            lines.append(Line(table["name"], len(lines) % MAX_LINES, points))
    caption = (
        f"The best {metric.label} that tuning found for {name} near each learning rate, by "
        f"{claims.swept_name(study)}: {study['model']} on {study['dataset']}. Lines are means over "
        "the searches, with 95% bands where three or more came near."
    )
    notes = [claims.rate_note(each) for each in study["sweep"]["entries"] if each["name"] == name]
    caption = caption if lines else NO_TRIALS
    return Chart("value", "Learning rate", "log", metric, lines, caption, [*filter(None, notes)])


def _places(study: Json) -> list[Any]:
    """Place a sweep's values on an axis. A horizon lies at its steps, once they are known."""
    values = study["sweep"]["values"]
    if _is_in_steps(study):
        return [table["steps"] for table in study["problems"]]
    is_numeric = all(type(value) in (int, float) for value in values)
    return list(values if is_numeric else map(literal, values))


def _is_in_steps(study: Json) -> bool:
    return study["sweep"]["field"] in HORIZONS and all(t["steps"] for t in study["problems"])


def _rows(study: Json, name: str) -> list[tuple[Any, Json]]:
    return list(zip(_places(study), claims.along(study, name), strict=True))


def _chart(
    study: Json, metric: Metric, lines: list[Line], what: str, notes: Sequence[str]
) -> Chart:
    places = _places(study)
    scale: Scale = (
        "category" if isinstance(places[0], str) else "log" if min(places) > 0 else "linear"
    )
    lines = [line for line in lines if line.points or line.dots]
    if scale != "category":
        lines = [line._replace(points=sorted(line.points)) for line in lines]
    label = "training steps" if _is_in_steps(study) else claims.swept_name(study)
    problem = "" if label in ("model", "dataset") else f": {study['model']} on {study['dataset']}"
    has_bars = any(point.low is not None for line in lines for point in line.points)
    caption = f"{sentence(what)} against {label}{problem}.{f' {BARS}' if has_bars else ''}"
    column = "steps" if _is_in_steps(study) else study["sweep"]["field"]
    caption = caption if lines else NO_SEEDS
    return Chart(column, sentence(label), scale, metric, lines, caption, notes, ticks=places)
