"""Users' text in a figure: fonts that have its characters, and lines that fit."""

import textwrap
import unicodedata
from collections.abc import Iterable

import matplotlib
from matplotlib import font_manager
from matplotlib.font_manager import FontProperties
from matplotlib.textpath import text_to_path

from optbench.views.render.latex import code_point
from optbench.views.wording import printable

FAMILY = "DejaVu Sans"  # matplotlib brings it along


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
