"""Any text, spelled so that pdfLaTeX sets it with no package."""

import re
import unicodedata

from optbench.views.wording import printable

GREEK = (
    "alpha beta gamma delta varepsilon zeta eta theta iota kappa lambda mu nu xi mathit{o} pi rho "
    "varsigma sigma tau upsilon varphi chi psi omega"
)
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
PUNCTUATION = "\u2013\u2014\u2018\u2019\u201c\u201d\u2026"  # dashes, quotes and the ellipsis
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
