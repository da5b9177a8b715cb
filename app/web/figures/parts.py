"""What the figures share."""

import html
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from app.web.marks import Mark
from optbench.views.charts import LEAST_ERROR
from optbench.views.wording import Json

MAX_MARKERS = 20  # along one line
MAX_TICKS = 5  # whose labels fit side by side on a phone


def plain(text: str) -> str:
    """Plotly reads tags, entities and formulas in any text that it shows."""
    return html.escape(text, quote=False).replace("$", "&#36;")


def figure(data: list[Json], x: Json, y: Json, **layout: Any) -> Json | None:
    if not data:
        return None
    # A reader's zoom outlives new data, but not a change of axes.
    revision = repr([(axis.get("title"), axis.get("type")) for axis in (x, y)])
    return {"data": data, "layout": {"xaxis": x, "yaxis": y, "uirevision": revision, **layout}}


def axis(title: str, **options: Any) -> Json:
    return {"title": {"text": plain(title)}, **options}


def epoch_axis(epochs: int) -> Json:
    return axis("Epoch", showgrid=False, **({"dtick": 1} if epochs <= 12 else {}))


def line_style(mark: Mark) -> Json:
    dash = ",".join(f"{length}px" for length in mark.dash.split()) or "solid"
    marker = {"color": mark.colour, "symbol": mark.shape, "size": 7, "maxdisplayed": MAX_MARKERS}
    return {"line": {"color": mark.colour, "width": 2, "dash": dash}, "marker": marker}


def band(line: Json, edge: list[float], *, is_log: bool) -> Json:
    """Around a line. `edge` goes out along one side and back along the other."""
    if is_log and min(line["y"]) > 0:  # an interval that reaches zero would stretch the axis
        edge = [max(height, min(line["y"]) / 3) for height in edge]
    return {
        "legendgroup": line["legendgroup"],
        "showlegend": False,
        "hoverinfo": "skip",
        "mode": "none",
        "x": line["x"] + line["x"][::-1],
        "y": edge,
        "fill": "toself",
        "fillcolor": line["line"]["color"],
        "opacity": 0.13,
    }


def error_rate(accuracy: float) -> float:
    return max(1 - accuracy, LEAST_ERROR)


def error_axis(title: str, errors: Sequence[float]) -> Json:
    """For error rates on a log scale, read as accuracies: it spreads out the best ones."""
    spaced = np.geomspace(min(errors, default=1), max(errors, default=1), 6)
    ticks = sorted({float(f"{error:.2g}") for error in spaced})
    labels = [f"{100 * (1 - tick):.5g}%" for tick in ticks]
    return axis(title, type="log", autorange="reversed", tickvals=ticks, ticktext=labels)


def log_axis(title: str, **options: Any) -> Json:
    return axis(title, type="log", tickformat="~g", minorloglabels="complete", nticks=6, **options)


def round_ticks(values: Sequence[float]) -> list[float]:
    """A few, for a horizontal log axis. Plotly's own crowd each other within a decade."""
    low, high = min(values, default=1), max(values, default=1)
    decades = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
    for digits in ((1,), (1, 3), (1, 2, 5)):
        ticks = [float(f"{digit}e{decade}") for decade in decades for digit in digits]
        if len(ticks := [tick for tick in ticks if low / 1.1 <= tick <= high * 1.1]) >= 3:
            return ticks[:: math.ceil(len(ticks) / MAX_TICKS)]
    return sorted({float(f"{tick:.3g}") for tick in np.geomspace(low, high, 3)})
