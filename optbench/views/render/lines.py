"""One line of a figure, with its band or its bars, its trials and its bounds."""

from collections.abc import Sequence
from typing import Any

from matplotlib.axes import Axes
from matplotlib.transforms import offset_copy

from optbench.views.charts import Chart, Line

ARROW = 11  # points
APART = 2.5  # points between lines' bars and arrows, which would otherwise hide each other
MAX_MARKERS = 10  # along one line
BAND_INK = 0.39  # for all the bands together, which would otherwise hide the lines in grey
# Okabe and Ito's colour-blind-safe colours, with a grey for their yellow.
STYLES = (
    ("#000000", "o", ()),
    ("#d55e00", "s", (4, 1.5)),
    ("#0072b2", "^", (1, 1.2)),
    ("#009e73", "D", (5, 1.2, 1, 1.2)),
    ("#cc79a7", "v", ()),
    ("#e69f00", "P", (2.5, 1)),
    ("#56b4e9", "X", (3, 1, 1, 1, 1, 1)),
    ("#666666", "*", (8, 2)),
)


def draw_line(axes: Axes, chart: Chart, order: int, categories: Sequence[Any]) -> None:
    line, share = chart.lines[order], (order + 0.5) / len(chart.lines) - 0.5
    style, is_named = style_of(line), chart.x_scale == "category"

    def place(x: Any) -> Any:
        return categories.index(x) + 0.6 * share if is_named else x

    if trials := [dot for dot in line.dots if not dot.bound]:
        faint = {"linestyle": "none", "markersize": 2, "alpha": 0.35} if line.points else {}
        look: dict[str, Any] = style | faint | ({} if line.joins_dots else {"linestyle": "none"})
        axes.plot([place(dot.x) for dot in trials], [dot.y for dot in trials], **look, zorder=1.5)
    for dot in (dot for dot in line.dots if dot.bound):
        shift = 0 if is_named else APART * len(chart.lines) * share
        beside = offset_copy(axes.transData, axes.get_figure(root=True), x=shift, units="points")
        at = place(dot.x), dot.y
        axes.plot(*at, **style, transform=beside)
        arrow = {"arrowstyle": "<-", "color": style["color"], "linewidth": 0.8, "shrinkA": 0}
        tip: dict[str, Any] = {"xytext": (0, dot.bound * ARROW), "textcoords": "offset points"}
        axes.annotate("", at, xycoords=beside, arrowprops=arrow, annotation_clip=False, **tip)
    if not line.points:
        return
    x = [place(point.x) for point in line.points]
    lows, means, highs = zip(*(point.band for point in line.points), strict=True)
    if is_named or chart.ticks or len(x) == 1:
        axes.vlines(x, lows, highs, color=style["color"], linewidth=0.8)
    else:
        ink = BAND_INK / max(3, len(chart.lines))
        axes.fill_between(x, lows, highs, color=style["color"], alpha=ink, linewidth=0)
        step = -(-len(x) // MAX_MARKERS)
        style["markevery"] = order % step, step
    if is_named:
        style["linestyle"] = "none"
    axes.plot(x, means, **style)


def style_of(line: Line) -> dict[str, Any]:
    colour, marker, dashes = STYLES[line.style]
    return {
        "color": colour,
        "linestyle": (0, dashes) if dashes else "solid",
        "linewidth": 1.1,
        "marker": marker,
        "markersize": 5.5 if marker == "*" else 3.6,
        "markerfacecolor": "white" if marker in "sDv" else colour,
        "markeredgewidth": 0.7 if marker in "sDv" else 0.3,
    }
