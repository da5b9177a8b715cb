"""Renders a chart as Plotly's plain data. The browser fills in the theme's colours and draws it."""

import html
import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from app.web.marks import MUTED, Mark
from app.web.messages import in_page_words
from optbench.views.charts import LEAST_ERROR, Chart, Dot, Flag, Line, Point
from optbench.views.numbers import reading, title
from optbench.views.wording import Json

MAX_MARKERS = 20  # along one line
MAX_TICKS = 5  # whose labels fit side by side on a phone
MAX_BARS = 200  # more epochs than this are stacked as areas, which draw much faster
MAX_NUMBERED = 12  # epochs or trials that each get a tick


def to_plotly(chart: Chart, marks: Mapping[str, Mark], *, is_log: bool = False) -> Json | None:
    """Render a chart, unless it has no lines. Tuning is on a logarithmic axis where it can be."""
    return _Drawing(chart, marks, is_log).figure() if chart.lines else None


class _Drawing:
    def __init__(self, chart: Chart, marks: Mapping[str, Mark], is_log: bool) -> None:
        self._chart, self._marks = chart, marks
        self._is_share = chart.metric.unit == "fraction"
        self._places, can_be_log = chart.places, self._is_share or min(chart.heights) > 0
        self._is_log = is_log or chart.is_log or (chart.is_of_tuning and can_be_log)

    def figure(self) -> Json:
        chart = self._chart
        # The bands come first, so that they lie under all the lines.
        data = [
            self._band(line) for line in chart.lines if _has_band(line.points) and not chart.ticks
        ]
        for line in chart.lines:
            data += [self._curve(line)] if line.points else []
            data += [self._dots(line)] if line.dots else []
        x_axis, y_axis = self._x_axis(), self._y_axis([y for trace in data for y in trace["y"]])
        target = [_target_line(self._height(chart.target))] if chart.target else []
        target += [_target_line(chart.level) | {"label": {}}] if chart.level else []
        middle = sum(chart.span or ()) / 2
        layout = {
            "xaxis": x_axis,
            "yaxis": y_axis,
            # A reader's zoom outlives new data, but not a change of axes.
            "uirevision": repr([(axis["title"], axis.get("type")) for axis in (x_axis, y_axis)]),
            "shapes": [*target, *map(_flag_line, chart.flags)],
            "annotations": [_flag_label(f, row, middle) for row, f in enumerate(chart.flags)],
        }
        of_a_run = {"barmode": "stack", "hovermode": "x unified"} if chart.span else {}
        return {"data": data, "layout": layout | of_a_run}

    def _place(self, x: Any) -> Any:
        if self._chart.x_scale == "category":
            return _plain(x)
        return 1 - x if self._chart.x_scale == "log1m" else x

    def _height(self, value: float) -> float:
        """Give a value's place. An accuracy on a logarithmic axis is drawn as its error rate."""
        return max(1 - value, LEAST_ERROR) if self._is_log and self._is_share else value

    def _curve(self, line: Line) -> Json:
        chart, mark = self._chart, self._marks[line.name]
        trace: Json = {
            "name": _plain(line.name),
            "legendgroup": line.name,
            "x": [self._place(point.x) for point in line.points],
            "y": [self._height(point.mean) for point in line.points],
        }
        if chart.is_stacked and len(line.points) > MAX_BARS:
            return trace | {"stackgroup": "all", "mode": "none", "fillcolor": mark.colour}
        if chart.is_stacked:
            return trace | {"type": "bar", "marker": {"color": mark.colour, "line": {"width": 0}}}
        if not chart.span:  # a run's charts have one hover for all their lines
            hovers = [_hover(line.name, self._fact(point)) for point in line.points]
            trace |= {"hovertext": hovers, "hoverinfo": "text"}
        if chart.ticks:
            below, above = zip(
                *((m - low, high - m) for low, m, high in (p.band for p in line.points)),
                strict=True,
            )
            trace["error_y"] = {
                "array": above,
                "arrayminus": below,
                "color": mark.colour,
                "thickness": 1,
                "width": 3,
            }
        if chart.is_of_tuning:
            return trace | {"mode": "lines", "line": _stroke(mark)}
        size = 5 if mark.colour == MUTED else 7
        marker = {"color": mark.colour, "symbol": mark.shape, "size": size}
        marker["maxdisplayed"] = MAX_MARKERS
        return trace | {"mode": "lines+markers", "line": _stroke(mark), "marker": marker}

    def _fact(self, point: Point) -> str:
        low, mean, high = (reading(value, self._chart.metric) for value in point.band)
        epoch = {None: "", 0: "untrained: "}.get(point.epoch, f"epoch {point.epoch}: ")
        return epoch + (mean if point.low is None else f"{mean} ({low} to {high})")

    def _band(self, line: Line) -> Json:
        lows, means, highs = zip(*(map(self._height, p.band) for p in line.points), strict=True)
        x, edge = [self._place(point.x) for point in line.points], [*highs, *lows[::-1]]
        if self._is_log and min(means) > 0:  # an interval that reaches zero would stretch the axis
            edge = [max(height, min(means) / 3) for height in edge]
        return {
            **{"legendgroup": line.name, "showlegend": False, "hoverinfo": "skip", "mode": "none"},
            **{"x": x + x[::-1], "y": edge},
            **{"fill": "toself", "fillcolor": self._marks[line.name].colour, "opacity": 0.13},
        }

    def _dots(self, line: Line) -> Json:
        mark, dots = self._marks[line.name], line.dots
        return {
            "name": _plain(line.name),
            "legendgroup": line.name,
            "showlegend": not line.points,
            "mode": "lines+markers" if line.joins_dots else "markers",
            "x": [self._place(dot.x) for dot in dots],
            "y": [self._height(dot.y) for dot in dots],
            "hovertext": [_hover(line.name, *dot.facts) for dot in dots],
            "hoverinfo": "text",
            "customdata": [dot.job_id and f"/ui/jobs/{dot.job_id}" for dot in dots],
            "line": _stroke(mark) | {"width": 1.25},
            "marker": {
                "color": mark.colour,
                "symbol": [_symbol(dot, mark) for dot in dots],
                "size": [11 if dot.is_winner or dot.bound else 6 for dot in dots],
                "opacity": [
                    0.5 if line.points and dot.job_id and not dot.is_winner else 1 for dot in dots
                ],
                "line": {"color": "var(--surface)", "width": 1},
            },
        }

    def _x_axis(self) -> Json:
        chart = self._chart
        axis: Json = {"title": {"text": _plain(chart.x_label)}, "showgrid": False}
        if chart.x_scale == "whole":
            first, last = chart.span or (0, max(self._places))
            axis |= {"dtick": 1} if last - first <= MAX_NUMBERED else {}
            return axis | ({"range": chart.span} if chart.span else {})
        if chart.x_scale in ("category", "linear"):
            from_zero = {} if chart.is_of_tuning else {"rangemode": "tozero"}
            return axis | {"type": chart.x_scale} | from_zero
        ticks = chart.ticks or _round_ticks(list(map(self._place, self._places)))
        if chart.x_scale == "log1m":
            axis |= {"autorange": "reversed", "ticktext": [f"{1 - tick:.10g}" for tick in ticks]}
        else:
            axis["ticktext"] = [f"{tick:g}".replace("e-0", "e-") for tick in ticks]
        return axis | {"type": "log", "tickvals": ticks, "ticks": "outside"}

    def _y_axis(self, heights: Sequence[float]) -> Json:
        chart = self._chart
        axis: Json = {"title": {"text": _plain(title(chart.metric))}}
        if self._is_share and self._is_log:
            ticks = sorted({float(f"{e:.2g}") for e in np.geomspace(min(heights), max(heights), 6)})
            axis |= {"tickvals": ticks, "ticktext": [f"{100 * (1 - t):.5g}%" for t in ticks]}
            return axis | {"type": "log", "autorange": "reversed"}
        if self._is_share:
            # The untrained point would flatten the curves, so it shows only on the log axis.
            bands = [p.band for line in chart.lines for p in line.points if p.epoch]
            bands += [(chart.target,) * 3] if bands and chart.target else []
            low, high = min(map(min, bands), default=0), max(map(max, bands), default=0)
            room = (high - low) / 10 or 0.01
            axis |= {"range": [low - room, high + room]} if bands else {}
            return axis | {"tickformat": ".2~%", "hoverformat": ".2%"}
        axis |= {"tickformat": "~g", "hoverformat": ".5~g"}
        if chart.is_log:
            return axis | {"type": "log", "tickvals": _round_ticks(heights)}
        if self._is_log:
            return axis | {"type": "log", "minorloglabels": "complete", "nticks": 6}
        if chart.starts_at_zero and not chart.is_stacked:
            return axis | {"range": [0, 1.1 * max(heights) or 1]}
        return axis


def _plain(text: str) -> str:
    """Escape a text, in which Plotly would read tags, entities and formulas."""
    return html.escape(text, quote=False).replace("$", "&#36;")


def _hover(name: str, *facts: str) -> str:
    return "<br>".join([f"<b>{_plain(name)}</b>", *map(_plain, facts)])


def _has_band(points: Sequence[Point]) -> bool:
    return any(point.low is not None for point in points)


def _stroke(mark: Mark) -> Json:
    dash = ",".join(f"{length}px" for length in mark.dash.split()) or "solid"
    return {"color": mark.colour, "width": 1.5 if mark.colour == MUTED else 2, "dash": dash}


def _symbol(dot: Dot, mark: Mark) -> str:
    if dot.has_diverged:
        return "x"
    if dot.bound:
        return "triangle-up-open" if dot.bound > 0 else "triangle-down-open"
    return f"{mark.shape}-open" if dot.is_cut_short else mark.shape


def _target_line(height: float) -> Json:
    return {
        **{"type": "line", "xref": "paper", "x0": 0, "x1": 1, "y0": height, "y1": height},
        "line": {"color": MUTED, "width": 1, "dash": "dot"},
        "label": {"text": "target", "textposition": "start", "yanchor": "bottom"},
    }


def _flag_colour(flag: Flag) -> str:
    return "var(--bad)" if flag.blames_the_run else "var(--warn)"


def _flag_line(flag: Flag) -> Json:
    return {
        **{"type": "line", "x0": flag.x, "x1": flag.x, "yref": "paper", "y0": 0, "y1": 1},
        "line": {"color": _flag_colour(flag), "width": 1.5, "dash": "dash"},
    }


def _flag_label(flag: Flag, row: int, middle: float) -> Json:
    return {
        **{"x": flag.x, "xanchor": "right" if flag.x > middle else "left"},
        **{"y": 1, "yref": "paper", "yanchor": "top", "yshift": 12 - 22 * row},
        **{"text": flag.label, "showarrow": False, "font": {"color": "var(--surface)"}},
        **{"bgcolor": _flag_colour(flag), "borderpad": 2},
        "hovertext": "<br>".join(map(_plain, textwrap.wrap(in_page_words(flag.message), 50))),
    }


def _round_ticks(values: Sequence[float]) -> list[float]:
    """Choose a few ticks for a horizontal log axis. Plotly's own crowd within a decade."""
    low, high = min(values), max(values)
    decades = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    for digits in ((1,), (1, 3), (1, 2, 5)):
        ticks = [float(f"{digit}e{decade}") for decade in decades for digit in digits]
        if len(ticks := [tick for tick in ticks if low / 1.1 <= tick <= high * 1.1]) >= 3:
            return ticks[:: math.ceil(len(ticks) / MAX_TICKS)]
    return sorted({float(f"{tick:.3g}") for tick in np.geomspace(low, high, 3)})
