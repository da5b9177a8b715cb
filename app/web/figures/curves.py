"""Entries' curves, each with its band across seeds."""

from collections.abc import Mapping, Sequence
from typing import Literal

from pydantic import BaseModel

from app.web.figures import parts
from app.web.marks import Mark
from optbench.schema.leaderboard import Curve
from optbench.schema.measures import EpochMetric, Metric
from optbench.views.numbers import reading
from optbench.views.series import Series
from optbench.views.wording import Json, sentence


class CurveView(BaseModel):
    measure: EpochMetric | None = None  # the objective by default
    against: Literal["epoch", "seconds"] = "epoch"
    scale: Literal["linear", "log"] = "linear"


def curves_figure(
    series: Sequence[Series],
    marks: Mapping[str, Mark],
    metric: Metric,
    view: CurveView,
    target: float | None,
) -> Json | None:
    bands, lines = [], []
    for name, curve in series:
        line = _line(curve, parts.plain(name), metric, view) | parts.line_style(marks[name])
        lines.append(line)
        if curve.seeds > 1:
            bands.append(_band(curve, line, metric, view))
    last_epoch = max((curve.points[-1].epoch for _, curve in series), default=0)
    x_axis = (
        parts.epoch_axis(last_epoch)
        if view.against == "epoch"
        else parts.axis("Training time (s)", rangemode="tozero", showgrid=False)
    )
    shapes = [_target_line(_height(target, metric, view))] if target else []
    return parts.figure(bands + lines, x_axis, _y_axis(lines, metric, view), shapes=shapes)


def _target_line(height: float) -> Json:
    return {
        **{"type": "line", "xref": "paper", "x0": 0, "x1": 1, "y0": height, "y1": height},
        "line": {"color": "var(--muted)", "width": 1, "dash": "dot"},
        "label": {"text": "target", "textposition": "start", "yanchor": "bottom"},
    }


def _height(value: float, metric: Metric, view: CurveView) -> float:
    is_error = view.scale == "log" and metric.unit == "fraction"
    return parts.error_rate(value) if is_error else value


def _line(curve: Curve, name: str, metric: Metric, view: CurveView) -> Json:
    hovers = []
    for point in curve.points:
        mean, low, high = (reading(v, metric) for v in (point.mean, point.low, point.high))
        interval = f" ({low} to {high})" if curve.seeds > 1 else ""
        hovers.append(f"<b>{name}</b><br>epoch {point.epoch}: {mean}{interval}")
    return {
        "name": name,
        "legendgroup": curve.entry,
        "mode": "lines+markers",
        "x": [getattr(point, view.against) for point in curve.points],
        "y": [_height(point.mean or 0, metric, view) for point in curve.points],
        "hovertext": hovers,
        "hoverinfo": "text",
    }


def _band(curve: Curve, line: Json, metric: Metric, view: CurveView) -> Json:
    edge = [point.high for point in curve.points] + [point.low for point in curve.points[::-1]]
    heights = [_height(value or 0, metric, view) for value in edge]
    return parts.band(line, heights, is_log=view.scale == "log")


def _y_axis(lines: list[Json], metric: Metric, view: CurveView) -> Json:
    title = sentence(metric.label)
    if metric.unit != "fraction":
        return parts.log_axis(title) if view.scale == "log" else parts.axis(title)
    if view.scale == "log":
        return parts.error_axis(title, [y for line in lines for y in line["y"]])
    return parts.axis(title, tickformat=".2~%")
