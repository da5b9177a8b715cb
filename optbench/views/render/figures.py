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

from optbench.views.charts import Chart
from optbench.views.numbers import title
from optbench.views.render.latex import code_point
from optbench.views.render.lines import draw_line, style_of
from optbench.views.render.scales import set_x_axis, set_y_axis
from optbench.views.wording import printable

FONT_SIZE = 8
WIDTH, HEIGHT = 3.3, 2.2  # inches, without the legend
ROOM = 72 * WIDTH - 10  # points
KEY_WIDTH = 4.4 * FONT_SIZE  # of a legend's line sample, with the gaps around it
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
    named = chart.places if chart.x_scale == "category" else []
    texts = [chart.x_label, chart.metric.label, *named, *(line.name for line in chart.lines)]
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
    categories = list(dict.fromkeys([*chart.ticks, *chart.places]))
    for order in reversed(range(len(chart.lines))):  # the best lies on top
        draw_line(axes, chart, order, categories)
    if chart.level is not None:
        axes.axhline(chart.level, color="0.4", linewidth=0.6, zorder=1)
    text: dict[str, Any] = {"fontproperties": lettering.font, "parse_math": False}
    if chart.x_scale == "category":
        room = 0.7 * ROOM / max(1, len(categories))
        is_crowded = len(categories) > 6
        labels = [lettering.lines(each, 60 if is_crowded else room) for each in categories]
        axes.set_xticks(range(len(labels)), labels, rotation=90 if is_crowded else 0, **text)
        axes.set_xlim(-0.5, len(labels) - 0.5)
    is_share = chart.metric.unit == "fraction"
    axes.set_xlabel(lettering.lines(chart.x_label, 0.7 * ROOM), **text)
    y_label = title(chart.metric) + (" (%)" if is_share else "")
    axes.set_ylabel(lettering.lines(y_label, 0.8 * 72 * HEIGHT), **text)
    if chart.lines:
        set_x_axis(axes, chart)
        set_y_axis(axes, chart)
    else:
        reason = lettering.lines(chart.caption, 0.7 * ROOM)
        axes.text(0.5, 0.5, reason, transform=axes.transAxes, ha="center", va="center", **text)
        axes.set(xticks=[], yticks=[])


def _legend(owner: Figure | Axes, chart: Chart, lettering: Lettering) -> Legend | None:
    """Add the legend. A figure's own lies under its axes, where it hides nothing."""
    if not chart.lines:
        return None
    names = [lettering.lines(line.name, ROOM - KEY_WIDTH) for line in chart.lines]
    columns = max(1, int(ROOM // (max(map(lettering.width, names)) + KEY_WIDTH)))
    below: dict[str, Any] = {"loc": "outside lower center", "ncols": columns, "borderpad": 0}
    legend = owner.legend(
        [Line2D([], [], **style_of(line)) for line in chart.lines],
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
