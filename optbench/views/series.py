"""Which curves a figure of a ranking draws, under what names, and what its reader must know."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from optbench.schema.leaderboard import Curve
from optbench.views import names
from optbench.views.names import Defaults
from optbench.views.wording import count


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
) -> list[str]:
    """An entry that is on another page of the table has no name there."""
    return names.entry_names(
        [dict(c.spec, name=entry_names.get(c.entry)) for c in curves], defaults
    )
