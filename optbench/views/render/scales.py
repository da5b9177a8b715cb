"""A figure's axes: their scales, limits and ticks."""

from typing import Any

import numpy as np
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis

from optbench.views.charts import LEAST_ERROR, Chart

MARGIN = 0.05
BAND_ROOM = 0.25  # of the lines' span; a band that is unusually wide is cut off beyond it
MAX_TICKS = 7
ARROW_ROOM = 0.1  # of the axis, above or below a bound
PLAIN = ticker.StrMethodFormatter("{x:g}")


def set_x_axis(axes: Axes, chart: Chart) -> None:
    values = chart.places
    if chart.x_scale == "log":
        axes.set_xscale("log")
        _log_ticks(axes.xaxis, max(values) / min(values))
    elif chart.x_scale == "log1m":
        axes.set_xscale("function", functions=(_nines, _from_nines))
        _ticks_towards_one(axes.xaxis, min(values), max(values))
        axes.xaxis.set_major_formatter(PLAIN)
    elif chart.x_scale != "category":
        is_whole = chart.x_scale == "whole"
        locator = ticker.MaxNLocator(6, integer=is_whole, steps=[1, 2, 5, 10], min_n_ticks=1)
        axes.xaxis.set_major_locator(locator)
        if max(values) >= 10_000:
            axes.xaxis.set_major_formatter(ticker.EngFormatter(sep=""))
    if chart.x_scale == "log" and len(set(chart.ticks)) > 1:  # bounds do not widen the axis
        room = (max(chart.ticks) / min(chart.ticks)) ** MARGIN
        axes.set_xlim(min(chart.ticks) / room, max(chart.ticks) * room)
    if chart.x_scale == "log" and 0 < len(chart.ticks) <= MAX_TICKS:
        axes.set_xticks(chart.ticks, [f"{tick:,g}" for tick in chart.ticks])
        axes.xaxis.set_minor_locator(ticker.NullLocator())


def set_y_axis(axes: Axes, chart: Chart) -> None:
    found = [point.band for line in chart.lines for point in line.points]
    found += [(dot.y,) * 3 for line in chart.lines for dot in line.dots]
    found += [] if chart.level is None else [(chart.level,) * 3]
    bands = np.array(found, dtype=float).clip(max=chart.ceiling)
    least, most, is_share = bands[:, 1].min(), bands[:, 1].max(), chart.metric.unit == "fraction"
    axes.yaxis.set_major_locator(ticker.MaxNLocator(6, steps=[1, 2, 5, 10]))
    axes.ticklabel_format(axis="y", useOffset=False)
    if chart.is_logarithmic and is_share:
        axes.set_yscale("function", functions=(_nines, _from_nines))
        _ticks_towards_one(axes.yaxis, least, most)
    elif chart.is_logarithmic:
        axes.set_yscale("log", nonpositive="clip")
        _log_ticks(axes.yaxis, most / least)
    if is_share:
        axes.yaxis.set_major_formatter(lambda share, _: f"{100 * share:g}")
    _limit(axes, bands, any(dot.bound for line in chart.lines for dot in line.dots))


def _limit(axes: Axes, bands: Any, has_arrows: bool) -> None:
    scale: Any = axes.yaxis.get_transform()
    lows, means, highs = map(scale.transform, bands.T)
    usual_band = np.median(np.minimum(means - lows, highs - means))
    room = max(BAND_ROOM * np.ptp(means), usual_band)
    bottom, top = max(lows.min(), means.min() - room), min(highs.max(), means.max() + room)
    if (margin := (MARGIN + ARROW_ROOM * has_arrows) * (top - bottom)) > 1e-9 * abs(top):
        axes.set_ylim(*scale.inverted().transform(np.array([bottom - margin, top + margin])))


def _log_ticks(axis: Axis, ratio: float) -> None:
    if ratio < 5:
        axis.set_major_locator(ticker.MaxNLocator(4))
    elif ratio < 100:
        axis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5) if ratio < 30 else (1, 3)))
    else:
        axis.set_major_locator(ticker.LogLocator(numticks=7))
    if ratio < 100:
        axis.set_major_formatter(PLAIN)
    axis.set_minor_formatter(ticker.NullFormatter())


def _ticks_towards_one(axis: Axis, least: float, most: float) -> None:
    ratio = (1 - least) / max(1 - most, LEAST_ERROR)
    if ratio < 5:
        axis.set_major_locator(ticker.MaxNLocator(4))
        return
    steps = (1, 2, 3, 5, 7) if ratio < 12 else (1, 2, 5) if ratio < 200 else (1,)
    gaps = [step * 10.0**-power for power in range(5) for step in steps]
    axis.set_major_locator(ticker.FixedLocator([1 - gap for gap in gaps if gap <= 1]))


def _nines(share: Any) -> Any:
    """Count a share's nines: 1 for 0.9 and 2 for 0.99."""
    return -np.log10(np.maximum(1 - share, 0) + LEAST_ERROR / 10)


def _from_nines(nines: Any) -> Any:
    return 1 + LEAST_ERROR / 10 - 10.0**-nines
