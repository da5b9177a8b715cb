"""Entries' curves, each with its band across seeds."""

from collections.abc import Sequence
from typing import Literal

from pydantic import BaseModel

from app.queries.curves import Curve, Curves
from app.spec.metrics import EpochMetric
from app.web.figures import parts
from app.web.figures.parts import Json
from app.web.formats import MEASURES, reading


class CurveView(BaseModel):
    measure: EpochMetric = "val_accuracy"
    against: Literal["epoch", "seconds"] = "epoch"
    scale: Literal["linear", "log"] = "linear"


def curves_figure(curves: Curves, names: Sequence[str], view: CurveView) -> Json | None:
    bands, lines = [], []
    styles = parts.line_styles(curve.spec.optimizer for curve in curves.curves)
    for curve, name, style in zip(curves.curves, names, styles, strict=True):
        if not curve.points or (view.against == "seconds" and not curve.timed_seeds):
            continue
        line = _line(curve, parts.plain(name), view) | style
        lines.append(line)
        if curve.seeds > 1:
            bands.append(_band(curve, line, view))
    last_epoch = max((point.epoch for curve in curves.curves for point in curve.points), default=0)
    x_axis = (
        parts.epoch_axis(last_epoch)
        if view.against == "epoch"
        else parts.axis("Training time (s)", rangemode="tozero", showgrid=False)
    )
    return parts.figure(bands + lines, x_axis, _y_axis(lines, view))


def _height(value: float, view: CurveView) -> float:
    is_error = view.scale == "log" and view.measure.endswith("accuracy")
    return parts.error_rate(value) if is_error else value


def _line(curve: Curve, name: str, view: CurveView) -> Json:
    hovers = []
    for point in curve.points:
        mean, low, high = (reading(v, view.measure) for v in (point.mean, point.low, point.high))
        interval = f" ({low} to {high})" if curve.seeds > 1 else ""
        hovers.append(f"<b>{name}</b><br>epoch {point.epoch}: {mean}{interval}")
    return {
        "name": name,
        "legendgroup": curve.entry,
        "mode": "lines+markers",
        "x": [getattr(point, view.against) for point in curve.points],
        "y": [_height(point.mean or 0, view) for point in curve.points],
        "hovertext": hovers,
        "hoverinfo": "text",
    }


def _band(curve: Curve, line: Json, view: CurveView) -> Json:
    edge = [point.high for point in curve.points] + [point.low for point in curve.points[::-1]]
    heights = [_height(value or 0, view) for value in edge]
    if view.scale == "log":  # an interval that reaches zero would stretch the axis without end
        heights = [max(height, min(line["y"]) / 3) for height in heights]
    return {
        "legendgroup": curve.entry,
        "showlegend": False,
        "hoverinfo": "skip",
        "mode": "none",
        "x": line["x"] + line["x"][::-1],
        "y": heights,
        "fill": "toself",
        "fillcolor": line["line"]["color"],
        "opacity": 0.13,
    }


def _y_axis(lines: list[Json], view: CurveView) -> Json:
    title = MEASURES[view.measure]
    if not view.measure.endswith("accuracy"):
        return parts.log_axis(title) if view.scale == "log" else parts.axis(title)
    if view.scale == "log":
        return parts.error_axis(title, [y for line in lines for y in line["y"]])
    return parts.axis(title, tickformat=".2~%")
