"""Which curves a figure of a ranking draws, under what names, and what its reader must know."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from app.presentation import names
from app.presentation.names import Defaults
from app.presentation.wording import assignments, count
from app.queries.curves import Curve


class Series(NamedTuple):
    name: str
    curve: Curve


def describe_series(
    curves: Sequence[Curve], entry_names: Mapping[str, str], defaults: Defaults, *, timed: bool
) -> tuple[list[Series], list[str]]:
    """The series and the notes. `entry_names` are the table's, by key; `timed` is the x-axis."""
    drawn, notes = [], []
    for name, curve in zip(_names(curves, entry_names, defaults), curves, strict=True):
        if timed and not curve.timed_seeds:
            notes.append(f"{name} is left out: it has no whole, undisturbed run on this hardware.")
        elif curve.points:
            drawn.append(Series(name, curve))
        if curve.diverged_seeds:
            seeds = count(curve.diverged_seeds, "seed")
            notes.append(f"{name}: {seeds} diverged, which counts as untrained from then on.")
        if curve.omitted_seeds:
            notes.append(f"{name}: only the latest {curve.seeds} seeds are drawn.")
    return drawn, notes


def _names(
    curves: Sequence[Curve], entry_names: Mapping[str, str], defaults: Defaults
) -> Iterator[str]:
    """Where several entries have one name, the settings that tell them apart follow it."""
    described = []
    for curve in curves:
        spec = dict(curve.spec)
        name = entry_names.get(curve.entry) or names.short_name(spec)
        described.append((name, names.settings(spec, defaults)))
    for name, own in described:
        siblings = [theirs.items() for other, theirs in described if other == name]
        telling = {k: v for k, v in own.items() if not all((k, v) in each for each in siblings)}
        yield f"{name} {assignments(telling)}".rstrip()
