"""How an entry is drawn. An optimizer's own colour and shape hold on every page."""

import zlib
from collections import Counter
from collections.abc import Mapping
from typing import NamedTuple

from optbench.views.charts import Chart

COLOURS = 7  # Okabe and Ito's colour-blind-safe set without its yellow; see the style sheet
# Rows share a shape and columns a colour. Relatives, which are often compared, differ in colour.
ROWS = {
    "circle": ("adam", "sgd", "nadam", "lamb", "ftml", "signum", "muon"),
    "square": ("adagrad", "radam", "nesterov", "rmsprop", "adamw", "lion", "momentum"),
    "diamond": ("ftrl", "adadelta", "signsgd", "adamax", "soap", "ademamix", "adan"),
    "triangle-up": ("mars", "adopt", "prodigy", "normuon", "adafactor"),
}
OTHER_SHAPES = ("triangle-up", "triangle-down", "cross", "hourglass", "bowtie")
# Lengths of ink and gap, in pixels.
DASHES = ("", "7 4", "2 3", "9 3 2 3", "13 4", "6 2 2 2 2 2")
MUTED = "var(--muted)"


class Mark(NamedTuple):
    colour: str
    shape: str
    dash: str = ""


def series_colour(index: int) -> str:
    return f"var(--series-{index})"


def mark_of(optimizer: str) -> Mark:
    for shape, names in ROWS.items():
        if optimizer in names:
            return Mark(series_colour(names.index(optimizer)), shape)
    row, column = divmod(zlib.crc32(optimizer.encode()), COLOURS)
    return Mark(series_colour(column), OTHER_SHAPES[row % len(OTHER_SHAPES)])


def marks_of(
    optimizers: Mapping[str, str], earlier: Mapping[str, Mark] | None = None
) -> dict[str, Mark]:
    """Give each entry a line of its own, from its name and its optimizer and not from its rank.

    A variant keeps its optimizer's shape, and takes a dash and the colour that is least in use.
    An entry with an `earlier` mark keeps it, but for a dash that another has already.
    """
    dashes: dict[str, list[int]] = {series_colour(index): [] for index in range(COLOURS)}
    marks = {}
    for name, mark in sorted((earlier or {}).items()):
        dash, taken = DASHES.index(mark.dash), dashes[mark.colour]
        taken.append(max(taken) + 1 if dash in taken else dash)
        marks[name] = mark._replace(dash=DASHES[taken[-1] % len(DASHES)])
    seen, variants = Counter(optimizers[name] for name in marks), {}
    for name in sorted(
        optimizers.keys() - marks, key=lambda name: (name != optimizers[name], name)
    ):
        variants[name] = seen[optimizers[name]]
        seen[optimizers[name]] += 1
    for name, variant in sorted(variants.items(), key=lambda item: item[1]):
        colour, shape, _ = mark_of(optimizers[name])
        if variant:
            colour = min(dashes, key=lambda each: len(dashes[each]))
        dashes[colour].append(dash := max(variant, max(dashes[colour], default=-1) + 1))
        marks[name] = Mark(colour, shape, DASHES[dash % len(DASHES)])
    return marks


def run_marks(chart: Chart, optimizer: str) -> dict[str, Mark]:
    """Mark the lines of one run's chart: its first measure as its optimizer, the rest in grey."""
    names, own = [line.name for line in chart.lines], mark_of(optimizer)
    if chart.is_stacked:
        return {name: Mark(f"var(--phase-{name.lower()})", "") for name in names}
    if chart.starts_at_zero:
        return dict.fromkeys(names, Mark(MUTED, "circle"))
    styles = [own, Mark(MUTED, own.shape, DASHES[2]), Mark(MUTED, "x", DASHES[1])]
    return {line.name: styles[line.style % len(styles)] for line in chart.lines}
