"""A study's trials: the objective against one searched value, and against their number."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from app.web.figures import parts
from app.web.marks import Mark
from optbench.schema.measures import METRICS, Interval, Metric
from optbench.schema.study_results import StudyTable, Trial
from optbench.schema.typed import assignments, literal
from optbench.views.charts import Scale, scale_of
from optbench.views.numbers import reading
from optbench.views.wording import Json, count, sentence

Marks = Mapping[str, Mark]


def tuning_figure(
    study: StudyTable, trials: Sequence[Trial], name: str, marks: Marks
) -> Json | None:
    metric = METRICS[study.objective]
    heights = _heights(trials, metric)
    by_entry = defaultdict(list)
    for trial in trials:
        if trial.job_id in heights:
            by_entry[trial.entry].append(trial)
    entries = [entry for entry in study.entries if name in entry.ranges and by_entry[entry.name]]
    scale = scale_of([dict(entry.ranges[name]) for entry in entries])
    traces: list[Json] = []
    for entry in entries:
        shown, style = by_entry[entry.name], parts.line_style(marks[entry.name])
        is_number = scale != "category"
        if is_number:
            shown.sort(key=lambda trial: trial.values[name])
        # A line would suggest a trend where other values, or the epochs, vary too.
        joined = len(entry.ranges) == len(study.rungs) == 1 and is_number and entry.tuning == "once"
        curves = entry.tuning_curves if entry.tuning == "each-seed" and is_number else None
        if curves:
            points = curves.sensitivity[name]
            x = [_place(point.value, scale) for point in points]
            traces += _mean_and_band(entry.name, x, points, metric, style)
        traces.append(
            {
                "name": parts.plain(entry.name),
                "legendgroup": entry.name,
                "showlegend": not curves,
                "mode": "lines+markers" if joined else "markers",
                "x": [_place(trial.values[name], scale) for trial in shown],
                "y": [heights[trial.job_id] for trial in shown],
                "hovertext": [_hover(trial, metric) for trial in shown],
                "hoverinfo": "text",
                "customdata": [f"/ui/jobs/{trial.job_id}" for trial in shown],
                "line": style["line"] | {"width": 1.25},
                "marker": _markers(style["marker"], shown, study.epochs, is_faint=bool(curves)),
            }
        )
    x_axis = _x_axis(name, scale, [x for trace in traces for x in trace["x"]])
    return parts.figure(traces, x_axis, _y_axis(metric, [y for t in traces for y in t["y"]]))


def budget_figure(study: StudyTable, marks: Marks) -> Json | None:
    metric = METRICS[study.objective]
    traces: list[Json] = []
    for entry in study.entries:
        if entry.tuning_curves and len(points := entry.tuning_curves.budget) > 1:
            style = parts.line_style(marks[entry.name])
            traces += _mean_and_band(entry.name, [p.trials for p in points], points, metric, style)
    most = max((max(trace["x"]) for trace in traces), default=0)
    y_axis = _y_axis(metric, [y for trace in traces for y in trace["y"]])
    return parts.figure(traces, parts.epoch_axis(most) | parts.axis("Trials"), y_axis)


def _mean_and_band(
    name: str, x: list[float], points: Sequence[Interval], metric: Metric, style: Json
) -> list[Json]:
    def heights(bound: str) -> list[float]:
        values = [getattr(p, bound) if p.low is not None else p.mean or 0 for p in points]
        return list(map(parts.error_rate, values)) if metric.unit == "fraction" else values

    line = {
        "name": parts.plain(name),
        "legendgroup": name,
        "mode": "lines",
        "x": x,
        "y": heights("mean"),
        "hovertext": [f"<b>{parts.plain(name)}</b><br>{reading(p.mean, metric)}" for p in points],
        "hoverinfo": "text",
        "line": style["line"],
    }
    return [parts.band(line, heights("high") + heights("low")[::-1], is_log=True), line]


def _heights(trials: Sequence[Trial], metric: Metric) -> dict[str, float]:
    """Error rates or losses, by job. A trial that diverged lies beyond the worst of the others."""
    scores = {t.job_id: getattr(t, metric.name) for t in trials if t.status != "diverged"}
    heights = {job_id: score for job_id, score in scores.items() if score is not None}
    if metric.unit == "fraction":
        heights = {job_id: parts.error_rate(score) for job_id, score in heights.items()}
        beyond = parts.error_rate(0)
    else:
        worst = max(heights.values(), default=1)
        beyond = worst + abs(worst) / 10
    return heights | {trial.job_id: beyond for trial in trials if trial.status == "diverged"}


def _y_axis(metric: Metric, heights: Sequence[float]) -> Json:
    title = sentence(metric.label)
    if metric.unit == "fraction":
        return parts.error_axis(title, heights)
    return parts.log_axis(title) if min(heights, default=1) > 0 else parts.axis(title)


def _place(value: Any, scale: Scale) -> Any:
    if scale == "category":
        return parts.plain(literal(value))
    return 1 - value if scale == "log1m" else value


def _x_axis(name: str, scale: Scale, places: Sequence[Any]) -> Json:
    axis = parts.axis("Learning rate" if name == "lr" else name, type=scale, showgrid=False)
    if scale in ("category", "linear"):
        return axis
    ticks = parts.round_ticks(places)
    if scale == "log1m":
        axis |= {"autorange": "reversed", "ticktext": [f"{1 - tick:.10g}" for tick in ticks]}
    else:
        axis["ticktext"] = [f"{tick:g}".replace("e-0", "e-") for tick in ticks]
    return axis | {"type": "log", "tickvals": ticks, "ticks": "outside"}


def _markers(marker: Json, trials: Sequence[Trial], epochs: int, *, is_faint: bool) -> Json:
    def symbol(trial: Trial) -> str:
        if trial.status == "diverged":
            return "x"
        return marker["symbol"] if trial.epochs == epochs else f"{marker['symbol']}-open"

    won = [trial.winner and trial.epochs == epochs for trial in trials]
    return {
        "color": marker["color"],
        "symbol": [symbol(trial) for trial in trials],
        "size": [11 if is_winner else 6 for is_winner in won],
        "opacity": [0.5 if is_faint and not is_winner else 1 for is_winner in won],
        "line": {"color": "var(--surface)", "width": 1},
    }


def _hover(trial: Trial, metric: Metric) -> str:
    score = f"{reading(getattr(trial, metric.name), metric)} after {count(trial.epochs, 'epoch')}"
    lines = [assignments({name: value}) for name, value in trial.values.items()]
    lines.append("diverged" if trial.status == "diverged" else score)
    return "<br>".join([f"<b>{parts.plain(trial.entry)}</b>", *map(parts.plain, lines)])
