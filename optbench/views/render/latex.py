"""Tables and text as LaTeX, for a document that loads booktabs."""

import math
import re
import unicodedata
from collections.abc import Iterable, Iterator, Sequence

from optbench.views.ranking import NO_BOARDS
from optbench.views.table import Table
from optbench.views.wording import printable

GREEK = (
    "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi mathit{o} pi rho "
    "varsigma sigma tau upsilon varphi chi psi omega"
)
PUNCTUATION = "\u2013\u2014\u2018\u2019\u201c\u201d\u2026"  # dashes, quotes and the ellipsis
PREAMBLE = r"% Needs \usepackage{booktabs}"
TABLE_LINES = 40  # a tabular cannot break across pages, and would run off the foot of one
LINE_CHARACTERS = 76  # about what an article's line holds in this size
NARROWEST = 18  # characters, of a column whose cells wrap
SYMBOLS = {
    **{chr(code): "\\" + name for code, name in enumerate(GREEK.split(), 0x3B1)},
    **{
        unicodedata.lookup(f"GREEK CAPITAL LETTER {name.replace('mb', 'm')}"): "\\" + name
        for name in "Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega".split()  # noqa: SIM905
    },
    **{digit: f"_{value}" for value, digit in enumerate("₀₁₂₃₄₅₆₇₈₉")},
    **{digit: f"^{value}" for value, digit in enumerate("⁰¹²³⁴⁵⁶⁷⁸⁹")},
    **{"±": r"\pm", "×": r"\times", "·": r"\cdot", "\u2212": "-", "\u00b5": r"\mu"},
    **{"≤": r"\le", "≥": r"\ge", "≈": r"\approx", "→": r"\to", "√": r"\surd", "∞": r"\infty"},
}
SPELLINGS = {
    **{character: "\\" + character for character in "&%$#_{}"},
    **{character: "{" + character + "}" for character in "[]*"},  # `\\` would take them
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "`": r"\textasciigrave{}",
    '"': r"\texttt{\char34}",
    **{character: f"${symbol}$" for character, symbol in SYMBOLS.items()},
    **{character: character for character in PUNCTUATION},
}


def escape(text: str) -> str:
    """Spell any text so that pdfLaTeX sets it with no package."""
    spelled = "".join(map(_spell, unicodedata.normalize("NFC", printable(text))))
    return re.sub("-(?=-)", "-{}", spelled)  # two hyphens would become a dash


def code_point(character: str) -> str:
    return f"(U+{ord(character):04X})"


def _spell(character: str) -> str:
    if character in SPELLINGS:
        return SPELLINGS[character]
    # With its default fonts, pdfLaTeX stops at most of Unicode, but sets accented Latin-1.
    is_latin = character <= "ÿ" and unicodedata.normalize("NFD", character)[0].isascii()
    return character if is_latin else code_point(character)


def to_latex(tables: Sequence[Table]) -> str:
    lines = [line for table in tables for line in _section(table)]
    return "\n".join([PREAMBLE, *(lines or [NO_BOARDS])]) + "\n"


def _section(table: Table) -> Iterator[str]:
    yield r"\begin{flushleft}"
    yield rf"\textbf{{{escape(table.title)}}}\par\nopagebreak"
    yield r"\footnotesize\setlength{\tabcolsep}{4pt}"
    for part in _parts(table):
        layout = "".join("r" if column.is_numeric else "l" for column in part.columns)
        rows, height = _rows(part)
        most = max(1, TABLE_LINES // height)
        for start in range(0, len(rows), most):
            yield r"\smallskip\begin{tabular}{@{}" + layout + "@{}}"
            yield from (r"\toprule", _row(map(escape, part.headings)), r"\midrule")
            yield from rows[start : start + most]
            yield from (r"\bottomrule", r"\end{tabular}\par\smallskip")
    yield from (escape(note) + r"\par" for note in table.notes)
    yield r"\end{flushleft}"


def _parts(table: Table) -> list[Table]:
    """Split the costs off into a second table, if one line cannot hold them too."""
    kinds = [column.kind for column in table.columns]
    if "cost" not in kinds or sum(_wanted(table)) <= LINE_CHARACTERS:
        return [table]
    first = [index for index, kind in enumerate(kinds) if kind != "cost"]
    second = [index for index, kind in enumerate(kinds) if kind in ("name", "cost")]
    return [
        Table("", [table.columns[i] for i in kept], [[row[i] for i in kept] for row in table.rows])
        for kept in (first, second)
    ]


def _wanted(table: Table) -> list[int]:
    """Measure each column in characters. Settings need room only for their heading."""
    return [
        1 + max(map(_length, cells[:1] if column.kind == "settings" else cells))
        for column, *cells in zip(table.columns, table.headings, *table.rows, strict=True)
    ]


def _rows(table: Table) -> tuple[list[str], int]:
    """Set the rows, and count the lines that one may take. Long settings go under their row."""
    wanted, folds = _wanted(table), table.columns[-1].kind == "settings"
    widths = _fitted(wanted, [column.is_numeric for column in table.columns])
    height = 1 + max(math.ceil(w / width) for w, width in zip(wanted, widths, strict=True))
    room, rows = LINE_CHARACTERS - sum(widths[:-1]), []
    for row in table.rows:
        *cells, last = map(_cell, row, widths)
        if not folds:
            rows.append(_row([*cells, last]))
        elif _length(row[-1]) <= room:
            rows.append(_row([*cells, escape(row[-1])]))
        else:
            span = rf"\multicolumn{{{len(cells)}}}{{p{{0.85\linewidth}}@{{}}}}"
            under = _row(["", rf"{span}{{\raggedright\quad {escape(row[-1])}}}"])
            rows.append(f"{_row([*cells, ''])}\n{under}")
    return rows, height


def _fitted(wanted: Sequence[int], numeric: Sequence[bool]) -> list[int]:
    """Narrow the wide columns of text, so that they share what the others leave of a line."""
    spare = [0 if n else max(0, w - NARROWEST) for w, n in zip(wanted, numeric, strict=True)]
    cut = min(1, max(0, sum(wanted) - LINE_CHARACTERS) / max(1, sum(spare)))
    return [width - math.ceil(cut * own) for width, own in zip(wanted, spare, strict=True)]


def _cell(text: str, width: int) -> str:
    if _length(text) <= width:
        return escape(text)
    words = (
        r"\allowbreak{}".join(map(escape, word)) if _length(word) > width else escape(word)
        for word in unicodedata.normalize("NFC", text).split(" ")
    )
    box = rf"\parbox[t]{{{(width - 1) / LINE_CHARACTERS:.2f}\linewidth}}"
    return rf"{box}{{\raggedright {' '.join(words)}\strut}}"


def _length(text: str) -> int:
    """Estimate a text's width in characters. A spelled code point is wide, being in capitals."""
    return len(printable(text)) + len("(U+0000)") * escape(text).count("(U+")


def _row(cells: Iterable[str]) -> str:
    return " & ".join(cells) + r" \\"
