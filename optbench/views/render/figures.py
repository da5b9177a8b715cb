"""Charts as figures for one column of a paper. Dashes and markers tell the lines apart in grey."""

import io
import textwrap
import threading
import unicodedata
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, cast

import matplotlib
import matplotlib.style
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties
from matplotlib.legend import Legend
from matplotlib.lines import Line2D
from matplotlib.textpath import text_to_path

from optbench.views.charts import Chart, Line
from optbench.views.render.latex import code_point
from optbench.views.render.scales import set_x_axis, set_y_axis
from optbench.views.wording import printable, sentence

FONT_SIZE = 8
WIDTH, HEIGHT = 3.3, 2.2  # inches, without the legend
ROOM = 72 * WIDTH - 10  # points
KEY_WIDTH = 4.4 * FONT_SIZE  # of a legend's line sample, with the gaps around it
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
UNDATED = {"pdf": {"CreationDate": None}, "svg": {"Date": None}}
FAMILY = "DejaVu Sans"  # matplotlib brings it along
SETTINGS: dict[Any, Any] = {
    "font.size": FONT_SIZE,
    "pdf.fonttype": 42,  # publishers refuse the default, Type 3
    "ps.fonttype": 42,
    "svg.hashsalt": "optbench",  # the same figure gives the same file
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.linewidth": 0.6,
}
_settings_lock = threading.RLock()  # matplotlib's settings are global


class PaperFigure(Figure):
    """Keeps its settings when it is saved, and displays in a notebook without pyplot."""

    def savefig(self, *arguments: Any, **options: Any) -> None:
        with _paper_settings():
            super().savefig(*arguments, **options)

    def _repr_png_(self) -> bytes:
        return render(self, "png")


class Lettering:
    """Chooses the fonts among which matplotlib falls back for these texts."""

    def __init__(self, texts: Iterable[str], size: float) -> None:
        families = [FAMILY]
        self._lacked = _lacks(FAMILY, set("".join(map(_tidy, texts))))
        for family in _other_families() if self._lacked else ():
            if (rest := _lacks(family, self._lacked)) != self._lacked:
                families, self._lacked = [*families, family], rest
        self.font = FontProperties(family=families, size=size)

    def lines(self, text: str, room: float) -> str:
        """Wrap a text to `room` points. A character that no font has is spelled as in the LaTeX."""
        whole = "".join(code_point(c) if c in self._lacked else c for c in _tidy(text))
        wrapped, columns = whole, len(whole)
        while columns > 1 and (width := self.width(wrapped)) > room:
            columns = max(1, int(columns * room / width))
            wrapped = textwrap.fill(whole, columns)
        return wrapped

    def width(self, text: str) -> float:
        measure = text_to_path.get_text_width_height_descent
        return max(measure(line, self.font, ismath=False)[0] for line in text.split("\n"))


def render(figure: Figure, format: str) -> bytes:
    output = io.BytesIO()
    figure.savefig(output, format=format, dpi=160, metadata=UNDATED.get(format))
    return output.getvalue()


def draw(chart: Chart, axes: Axes | None = None) -> Figure:
    """Draw a chart on a figure of its own, or on the caller's `axes` in the caller's style."""
    named = [p.x for line in chart.lines for p in line.points if chart.x_scale == "category"]
    texts = [chart.x_label, *named, *(line.name for line in chart.lines)]
    if axes:
        lettering = Lettering(texts, matplotlib.rcParams["font.size"])
        _plot(axes, chart, lettering)
        _legend(axes, chart, lettering)
        return cast(Figure, axes.get_figure(root=True))
    with _paper_settings():
        figure = PaperFigure((WIDTH, HEIGHT), layout="constrained")
        axes, lettering = figure.add_subplot(), Lettering(texts, FONT_SIZE)
        _plot(axes, chart, lettering)
        axes.tick_params(labelsize=FONT_SIZE, width=0.6)
        axes.grid(axis="y", color="0.88", linewidth=0.5)
        axes.set_axisbelow(True)
        if legend := _legend(figure, chart, lettering):
            figure.set_figheight(HEIGHT + legend.get_window_extent().height / figure.dpi)
    return figure


@contextmanager
def _paper_settings() -> Iterator[None]:
    with _settings_lock, matplotlib.style.context(["default", SETTINGS]):
        yield


def _plot(axes: Axes, chart: Chart, lettering: Lettering) -> None:
    categories = list(dict.fromkeys(point.x for line in chart.lines for point in line.points))
    ink = BAND_INK / max(3, len(chart.lines))
    for order, line in reversed(list(enumerate(chart.lines))):  # the best lies on top
        x, style = [point.x for point in line.points], _style(line)
        lows, means, highs = zip(*(point.band for point in line.points), strict=True)
        if chart.x_scale == "category":
            shift = 0.6 * ((order + 0.5) / len(chart.lines) - 0.5)
            x, style["linestyle"] = [categories.index(each) + shift for each in x], "none"
        if chart.x_scale == "category" or len(x) == 1:
            axes.vlines(x, lows, highs, color=style["color"], linewidth=0.8)
        else:
            axes.fill_between(x, lows, highs, color=style["color"], alpha=ink, linewidth=0)
            step = -(-len(x) // MAX_MARKERS)
            style["markevery"] = order % step, step
        axes.plot(x, means, **style)
    text: dict[str, Any] = {"fontproperties": lettering.font, "parse_math": False}
    if chart.x_scale == "category":
        room = 0.7 * ROOM / max(1, len(categories))
        is_crowded = len(categories) > 6
        labels = [lettering.lines(each, 60 if is_crowded else room) for each in categories]
        axes.set_xticks(range(len(labels)), labels, rotation=90 if is_crowded else 0, **text)
        axes.set_xlim(-0.5, len(labels) - 0.5)
    is_share = chart.metric.unit == "fraction"
    axes.set_xlabel(lettering.lines(chart.x_label, 0.7 * ROOM), **text)
    axes.set_ylabel(sentence(chart.metric.label) + (" (%)" if is_share else ""))
    if chart.lines:
        set_x_axis(axes, chart)
        set_y_axis(axes, chart)
    else:
        reason = lettering.lines(chart.caption, 0.7 * ROOM)
        axes.text(0.5, 0.5, reason, transform=axes.transAxes, ha="center", va="center", **text)
        axes.set(xticks=[], yticks=[])


def _style(line: Line) -> dict[str, Any]:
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


def _legend(owner: Figure | Axes, chart: Chart, lettering: Lettering) -> Legend | None:
    """Add the legend. A figure's own lies under its axes, where it hides nothing."""
    if not chart.lines:
        return None
    names = [lettering.lines(line.name, ROOM - KEY_WIDTH) for line in chart.lines]
    columns = max(1, int(ROOM // (max(map(lettering.width, names)) + KEY_WIDTH)))
    below: dict[str, Any] = {"loc": "outside lower center", "ncols": columns, "borderpad": 0}
    legend = owner.legend(
        [Line2D([], [], **_style(line)) for line in chart.lines],
        names,
        prop=lettering.font,
        frameon=False,
        handlelength=2.8,
        handletextpad=0.5,
        columnspacing=1,
        labelspacing=0.3,
        **below if isinstance(owner, Figure) else {},
    )
    for text in legend.get_texts():
        text.set_parse_math(False)
    return legend


def _tidy(text: str) -> str:
    return unicodedata.normalize("NFC", printable(text))


def _lacks(family: str, characters: set[str]) -> set[str]:
    font = font_manager.get_font(font_manager.findfont(FontProperties(family=[family])))
    return {character for character in characters if not font.get_char_index(ord(character))}


def _other_families() -> list[str]:
    """List the machine's own fonts that are in the one format that matplotlib embeds soundly."""
    own = matplotlib.get_data_path()  # its other fonts are for formulas, or draw boxes
    return sorted(
        {
            font.name
            for font in font_manager.fontManager.ttflist
            if font.fname.lower().endswith(".ttf") and not font.fname.startswith(own)
            if (font.style, font.weight) == ("normal", 400)
        }
    )
