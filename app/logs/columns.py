"""Chooses the column for each role, such as the training loss, and notes any close rivals."""

import math
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import get_args

import numpy as np

from app.findings.series import ENOUGH_EPOCHS, Floats
from app.logs.names import OTHER_SCORE, Meaning, Role, meaning_of, unsupervised_kind, words_of
from app.logs.table import LogError, Table
from app.logs.writers import writer_of

ROLES: tuple[Role, ...] = get_args(Role)
MEASURES: tuple[Role, ...] = (
    *("train_loss", "val_loss", "test_loss", "val_accuracy", "test_accuracy", "seconds"),
)
NO_COLUMN = "none"
ALWAYS_PERCENT = ("eval_top1", "test_acc1", "bbox/AP", "segm/AP")  # timm, DeiT and detectron2
LISTED = 6  # the most names in a message
RIVAL_DOUBT = 0.3  # a column whose doubt is within this of the best one's would do as well


def option_of(role: Role) -> str:
    return f"--{role.replace('_', '-')}"


def listed(names: list[str], most: int = LISTED) -> str:
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(repr(name[:60]) for name in names[:most]) + more


def parts_of(choice: str) -> list[str]:
    """Split a choice such as "a + b" into the columns that are to be added."""
    return [part.strip() for part in choice.split("+")]


def _rivalled(role: Role, doubt: float) -> float:
    """Return the doubt below which another column would do as well as one with this doubt.

    A name with an unfamiliar word may be of just a part of the loss, so it gets more rivals.
    """
    return doubt + RIVAL_DOUBT + (1 if doubt >= 1 and role.endswith("loss") else 0)


class Columns:
    """Holds the columns for each role: those that the user named, or else the likeliest by name."""

    def __init__(self, table: Table, named: Mapping[Role, str]) -> None:
        self.table, self.writer = table, writer_of("\n".join(table.names), has_lines=False)
        self.names: dict[Role, list[str]] = {}
        self.notes: list[str] = []
        self.blank: dict[Role, str] = {}  # measures whose only columns are empty
        for role, choice in named.items():
            if choice in table.names or choice.lower() != NO_COLUMN:
                self.names[role] = self._named(role, choice)
        taken = {name for names in self.names.values() for name in names}
        meanings = {name: meaning_of(name) for name in table.values if name not in taken}
        for role in sorted(ROLES, key=lambda role: role == "seconds"):  # times need the loss
            fitting = {
                name: m for name, m in meanings.items() if m and m.role == role and m.has_split
            }
            if role in self.writer.columns:
                listed_names = enumerate(self.writer.columns[role])
                fitting = {name: Meaning(role, n) for n, name in listed_names if name in meanings}
            elif role == "seconds" and "timestamp" in fitting and table.is_printed:
                fitting = {name: m for name, m in fitting.items() if self._may_time_training(name)}
            if role not in named and (names := self._choose(role, fitting)):
                self.names[role] = names
        self.has_loss = any(role.endswith("loss") for role in (*self.names, *self.blank))
        is_counted = self.names.keys() & {"epoch", "step"} or named or self.has_loss
        has_times = not self.notes and self._has_a_duration()  # with notes, cells were misread
        if not self.names.keys() & set(MEASURES) or not (is_counted or has_times):
            raise LogError(self._why_nothing())
        self.unsupervised = None if "train_loss" in named else unsupervised_kind(table.names)
        unsure = [name for name, meaning in meanings.items() if meaning and not meaning.has_split]
        self._note_unused(unsure, "val_accuracy", "test_accuracy")
        bare = [name for name in table.names if name.lower() in ("val", "valid", "test")]
        self._note_unused([name for name in bare if name not in taken], "val_loss", "test_loss")

    def _may_time_training(self, name: str) -> bool:
        """Tell whether a printed time is to be trusted beside the loss's own timestamps.

        One on other lines may be of an evaluation, unless it names the epoch.
        """
        if "train_loss" not in self.names or "epoch" in words_of(name):
            return True
        values = self.table.values
        own = ~np.isnan(values[self.names["train_loss"][0]])
        return bool(np.isnan(values["timestamp"][own]).all() or (values[name][own] >= 0).any())

    def _note_unused(self, names: list[str], role: Role, other: Role) -> None:
        if names and not self.names.keys() & {role, other}:
            what, option = role.replace("val_", "validation "), option_of(role)
            self.notes.append(
                f"{names[0]!r} was not used. If it is a {what}, name it with {option}."
            )

    def _has_a_duration(self) -> bool:
        """Tell whether more than a date was found, which any spreadsheet may have."""
        return any(not words_of(names[0]) & {"date", "timestamp"} for names in self.names.values())

    def why_no_loss(self) -> str:
        return f"No column is a loss by its name: it has {self._all()}. Name one with --train-loss."

    def used(self) -> dict[str, str]:
        return {role: " + ".join(self.names[role]) for role in ROLES if role in self.names}

    def values(self, role: Role) -> Floats | None:
        if role not in self.names:
            return None
        values: Floats = np.sum([self.table.numbers(name) for name in self.names[role]], axis=0)
        if role.endswith("loss"):
            return self._without_fillers(role, values)
        return self._as_share(role, values) if role.endswith("accuracy") else values

    def _without_fillers(self, role: Role, losses: Floats) -> Floats:
        """Clear a repeated negative integer, as the stages of a pipeline with no loss print."""
        negative = losses[losses < 0]
        if len(negative) < 2 or np.ptp(negative) or negative[0] % 1:
            return losses
        self.notes.append(f"A {role} of {negative[0]:g} was read as not measured.")
        return np.where(losses < 0, np.nan, losses)

    def own(self, names: Iterable[str]) -> dict[str, Floats]:
        """Read those of these columns that the table has, by their exact names."""
        return {name: self.table.numbers(name) for name in names if name in self.table.values}

    def _named(self, role: Role, choice: str) -> list[str]:
        names = [choice] if choice in self.table.names else parts_of(choice)
        for name in names:
            if name not in self.table.values:
                close = get_close_matches(name, self.table.names, 1)
                hint = f"did you mean {close[0]!r}?" if close else f"it has {self._all()}"
                raise LogError(f"there is no column {name!r} for {option_of(role)}; {hint}")
            if np.isnan(self.table.numbers(name)).all():
                raise LogError(f"the column {name!r} has no numbers")
        return names

    def _choose(self, role: Role, fitting: dict[str, Meaning]) -> list[str]:
        """Pick the likeliest of the `fitting` columns for `role`, and note an uncertain choice."""
        counts: dict[str, int] = {}
        limit = math.inf  # a column with more doubt is not read, so its bad cells raise no error
        for name in sorted(fitting, key=lambda name: fitting[name].doubt):
            if fitting[name].doubt < limit:
                counts[name] = self._count(name, role)
                if counts[name] >= ENOUGH_EPOCHS:
                    limit = min(limit, _rivalled(role, fitting[name].doubt))
        # A trainer's closing summary adds columns with just one value.
        enough = 2 if role == "seconds" and len(self.table) > 1 else 1
        most = max(counts.values(), default=0)
        enough = max(enough, ENOUGH_EPOCHS if most > 20 and role == "train_loss" else min(2, most))
        doubts = {name: fitting[name].doubt for name, count in counts.items() if count >= enough}
        if not doubts:
            empty = [name for name in counts if np.isnan(self.table.values[name]).all()]
            if role in MEASURES and empty and not (self.table.is_printed or self.table.texts):
                self.blank[role] = empty[0]
            return []
        least = min(doubts.values())
        best = [name for name, doubt in doubts.items() if doubt == least]
        if role in MEASURES:  # an epoch's summary is better than its batches
            best.sort(key=lambda name: not ENOUGH_EPOCHS <= counts[name] <= most / 2)
        else:  # the rarer of two counts is a setting, such as "epochs: 400"
            best.sort(key=lambda name: -counts[name])
        if role.endswith("loss") and any("box" in words_of(name) for name in best):
            return list(doubts)  # an object detector logs only the parts of its loss
        later = self._follow_renaming(best[0], role, fitting)
        rivals = [
            n for n in doubts if n not in (best[0], *later) and doubts[n] < _rivalled(role, least)
        ]
        if rivals and role in MEASURES and not words_of(best[0]) & OTHER_SCORE:
            self.notes.append(
                f"The column for {role} is ambiguous: {best[0]!r} was used, and not "
                f"{listed(rivals)}. Name another with {option_of(role)}."
            )
        return best[:1]

    def _follow_renaming(self, name: str, role: Role, fitting: dict[str, Meaning]) -> list[str]:
        """Add to a column those of its role that have rows only before its own, or only after."""
        values, joined = self.table.values[name], []
        for other in fitting if role in MEASURES and role != "seconds" else ():
            if abs(fitting[other].doubt - fitting[name].doubt) > 1 or self.table.texts.get(other):
                continue
            own, theirs = (np.flatnonzero(v > -np.inf) for v in (values, self.table.values[other]))
            if len(theirs) > 1 and (theirs[-1] < own[0] or own[-1] < theirs[0]):
                values[theirs] = self.table.values[other][theirs]
                joined.append(other)
                self.notes.append(f"{other!r} was read as another name of {name!r}.")
        return joined

    def _count(self, name: str, role: Role) -> int:
        """Count a column's numbers. One of text, such as the loss function's name, has none."""
        try:
            values = self.table.numbers(name)
        except LogError as error:
            if len(self.table.texts[name]) <= (self.table.values[name] > -np.inf).sum():
                raise
            if role in MEASURES:
                self.notes.append(f"{name!r} was left out: {error}.")
            return 0
        values = values[values > -np.inf]
        if role == "seconds":
            return len(values) if values.any() else 0
        if "cost" in words_of(name) and len(values):  # a large, level one is seconds or money
            early, late = (np.median(values[part]) for part in (slice(5), slice(-5, None)))
            return 0 if early > 50 and 0.8 * early < late < 5 * early else len(values)
        return len(values)

    def _as_share(self, role: Role, values: Floats) -> Floats:
        """Convert accuracies to fractions, if they are percentages."""
        name = self.names[role][0]
        values = np.where(np.isfinite(values) & (values >= 0), values, np.nan)
        highest = np.nanmax(values, initial=0)
        if highest > 100:
            raise LogError(
                f"{name!r} reaches {highest:.4g}, so it is no accuracy; "
                f"name another column with {option_of(role)}, or {NO_COLUMN}"
            )
        says_so = name in ALWAYS_PERCENT or words_of(name) & {"%", "percent", "pct"}
        is_percent = highest > 1 or (says_so and name not in self.table.units)
        return values / 100 if is_percent else values

    def _why_nothing(self) -> str:
        if not len(self.table) and self.table.values and not self.table.is_printed:
            return "it has a header, but no rows"
        if self.notes:  # a column was left out, as text
            return self.notes[0].rstrip(".")
        if self.blank:
            return f"it has no numbers in {listed(list(self.blank.values()))}"
        return (
            f"no column holds a loss, an accuracy or a time by its name; it has {self._all()}. "
            "Name one with --train-loss, --val-loss, --val-accuracy or --seconds"
        )

    def _all(self) -> str:
        return listed(self.table.names, 12) or "no columns"
