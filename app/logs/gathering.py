"""Gathers a log's rows into epochs or, where it has too few of those, into windows of steps."""

import math
from typing import Any, Literal

import numpy as np

from app.findings.series import ENOUGH_EPOCHS, Floats, jitter
from app.logs.cleaning import lost_from, repeats_note, surviving
from app.logs.columns import MEASURES
from app.logs.epochs import MAX_EPOCHS
from app.logs.names import Role
from app.logs.runs import Rows, Run

Unit = Literal["epoch", "window"]

WINDOWS, FEWEST_WINDOWS = 100, 8
STEADY = 0.07  # the noise that a window's mean should have, as a share of it
NOISE_ROWS = 10_000
MOST_UNCOUNTED_EPOCHS = 1000  # more rows than this, with no epoch named, are taken for steps
SCORES: tuple[Role, ...] = ("val_loss", "val_accuracy", "test_loss", "test_accuracy")


class Gathering:
    """Assigns each row of a log to a group, which is an epoch or a window.

    The "main" rows define the groups. They are those with the training loss, or else with the first
    measure that the log has. Any other row joins its own epoch, or else the main row before it,
    since its step may be counted in another way, as in an event file.
    """

    def __init__(self, run: Run) -> None:
        self.columns, self.rows = run.columns, run.rows  # those of the table's rows that are kept
        self.notes: list[str] = []
        self.leading = next(role for role in MEASURES if role in self.columns)
        self._interleave()
        self.resumed = self._drop_repeats()
        self._align_steps()
        self.unit: Unit = "epoch"
        self.numbers, self.group = np.unique(self._number_rows(), return_inverse=True)

    @property
    def _main(self) -> Rows:
        return np.flatnonzero(~np.isnan(self.columns[self.leading]))

    def _select(self, rows: Any) -> None:
        self.columns = {role: values[rows] for role, values in self.columns.items()}
        self.rows = self.rows[rows]

    def _interleave(self) -> None:
        """Sort the rows by epoch or step, if the log lists all of one measure and then the next."""
        main, position = self._main, self.columns.get("epoch", self.columns.get("step"))
        if position is None or main[-1] - main[0] >= len(main):
            return
        at, others = position[main], np.delete(position, main)
        if (np.diff(at) >= 0).all() and ((at[0] < others) & (others < at[-1])).any():
            if "seconds" in self.columns and not np.isnan(self.columns["seconds"][main]).all():
                self.columns["seconds"][np.isnan(self.columns[self.leading])] = np.nan
            self._select(np.argsort(position, kind="stable"))

    def _drop_repeats(self) -> Rows:
        """Drop the rows that were trained again, and return those at which the run resumed."""
        main, position = self._main, self.columns.get("step", self.columns.get("epoch"))
        if position is None or len(main) < 2:
            return main[:0]
        at = position[main]
        if "epoch" in self.columns and (np.diff(self.columns["epoch"][main]) >= 0).all():
            at = self.columns["epoch"][main] if (np.diff(at) < 0).any() else at
        is_new = np.diff(at, prepend=np.nan) != 0
        is_shared = is_new.mean() < 0.7  # rows share positions, so only a fall shows a resume
        kept = surviving(at[is_new])[is_new.cumsum() - 1] if is_shared else surviving(at)
        if kept.all():
            return main[:0]
        self.notes.append(repeats_note(kept))
        if np.isinf(self.columns[self.leading][main[~kept]]).any():
            self.notes.append("Before a resume, the loss had stopped being finite.")
        owner = (np.searchsorted(main, np.arange(len(position)), "right") - 1).clip(0)
        rows = kept[owner]
        self._select(rows)
        return np.flatnonzero((rows & ~np.append(True, rows[:-1]))[rows])

    def _align_steps(self) -> None:
        """Give a row the step of the main row before it, if its own is counted in another way.

        That shows in a step that does not lie between those of the main rows around it.
        """
        if (steps := self.columns.get("step")) is not None:
            before = np.searchsorted(self._main, np.arange(len(steps)), "right")
            bounds = np.concatenate([[0], steps[self._main], [np.inf]])
            fits = (bounds[before] <= steps) & (steps <= bounds[before + 1])
            self.columns["step"] = np.where(fits, steps, bounds[before])

    def _number_rows(self) -> Floats:
        """Return each row's epoch or, if the log has no usable epochs, its window."""
        main, epochs, steps = self._main, self.columns.get("epoch"), self.columns.get("step")
        if epochs is not None:
            # A fraction of an epoch belongs to the epoch that it leads up to.
            numbers = np.maximum.accumulate(np.ceil(epochs.round(6)))
            count = len(np.unique(numbers))
            has_steps = len(main) >= 2 * max(count, ENOUGH_EPOCHS)
            if count <= MAX_EPOCHS and (
                len(np.unique(numbers[main])) >= ENOUGH_EPOCHS or not has_steps
            ):
                return numbers
        owner = np.searchsorted(main, np.arange(len(self.rows)), "right") - 1
        if steps is not None:
            following = (owner + 1).clip(max=len(main) - 1)
            is_early = (steps == steps[main[following]]) & np.isnan(self.columns[self.leading])
            owner = np.where(is_early & (steps != steps[main[owner.clip(0)]]), following, owner)
        is_scored = [
            ~np.isnan(self.columns[role][owner < 0]) for role in SCORES if role in self.columns
        ]
        if not np.any(is_scored):  # only an evaluation before training stands by itself
            owner = owner.clip(0)
        is_counted = steps is not None and (np.diff(steps[main]) != 1).any()
        if epochs is None and not is_counted and len(main) <= MOST_UNCOUNTED_EPOCHS:
            if steps is None:
                return (owner + 1).astype(float)
            if len(main) <= 2 * WINDOWS:
                return (owner + float(steps[main[0]])).clip(0).astype(float)
        self.unit = "window"
        size = self._window_size()
        rows_in_one = "one logged row" if size == 1 else f"{size:,} logged rows"
        self.notes.append(f"The log was judged in windows of {rows_in_one}, in place of epochs.")
        # A few rows left over join the last window.
        return np.minimum(owner // size, max(0, round(len(main) / size) - 1)) + 1.0

    def _window_size(self) -> int:
        """Choose how many main rows make a window: enough to steady the noise of single batches."""
        count = len(self._main)
        steadying = min(math.ceil((self._noise() / STEADY) ** 2), count // FEWEST_WINDOWS)
        return max(1, steadying, math.ceil(count / WINDOWS) if count > 2 * WINDOWS else 1)

    def _noise(self) -> float:
        """Estimate the training loss's noise from row to row, as a share of the loss."""
        losses = self.columns.get("train_loss", np.empty(0))
        losses = losses[np.isfinite(losses) & (losses != 0)][:NOISE_ROWS]
        if (losses < 0).any():
            return jitter(losses) / float(np.abs(losses).mean())
        return jitter(np.log(losses))

    @property
    def last_main_group(self) -> int:
        return int(self.group[self._main[-1]])

    def last(self, values: Floats) -> Floats:
        """Return each group's last reading, or NaN."""
        rows = np.flatnonzero(~np.isnan(values))
        lasts = np.full(len(self.numbers), np.nan)
        lasts[self.group[rows]] = values[rows]
        return lasts

    def mean(self, values: Floats) -> Floats:
        """Return the mean of each group's finite readings, or NaN."""
        rows, size = np.isfinite(values), len(self.numbers)
        groups = self.group[rows]
        return np.bincount(groups, values[rows], size) / np.bincount(groups, minlength=size)

    def stops(self) -> dict[Role, tuple[int, float]]:
        """Find the measures that stop midway, each with its last group and the share left after."""
        counts = [self.columns[role] for role in self.columns.keys() & {"epoch", "step"}]
        is_new = np.any([np.diff(c, prepend=c[0]) > 0 for c in counts], axis=0) if counts else True
        ticks, found = np.broadcast_to(is_new, len(self.rows)).cumsum(), {}
        for role in (role for role in MEASURES if role in self.columns):
            rows = np.flatnonzero(~np.isnan(self.columns[role]))
            left, longest = ticks[-1] - ticks[rows[-1:]].sum(), np.diff(ticks[rows]).max(initial=1)
            if len(rows) > 1 and left > 2 * longest:
                found[role] = int(self.numbers[self.group[rows[-1]]]), left / ticks[-1]
        return found

    def readings(self, *, is_averaged: bool) -> dict[str, Floats]:
        """Return each group's measures, except its time. Infinity is a loss that was not finite.

        If the training loss `is_averaged` over the epoch so far, its last reading is the epoch's.
        """
        found: dict[str, Floats] = {}
        for role in (*SCORES, "train_loss", "lr"):
            if (values := self.columns.get(role)) is None:
                continue
            logged = np.flatnonzero(~np.isnan(values))
            lost = logged[lost_from(np.zeros(len(logged), bool), np.isinf(values[logged])) :]
            finite = np.where(np.isinf(values), np.nan, values)
            if role in SCORES:  # a placeholder must not hide a measurement
                measured = self.last(np.where(finite == 0, np.nan, finite))
                found[role] = np.where(np.isnan(measured), self.last(finite), measured)
            else:
                found[role] = (self.last if is_averaged and self.unit == "epoch" else self.mean)(
                    finite
                )
            if role.endswith("loss"):
                found[role][self.group[lost]] = np.inf
        return found

    def first_loss(self) -> float | None:
        """Return the first logged loss, if the run exploded so soon that a mean would hide it."""
        if self.leading != "train_loss":
            return None
        losses, main = self.columns["train_loss"], self._main
        first = losses[main[self.group[main] == self.group[main[0]]]]
        factor = max(3.0, math.exp(min(4 * self._noise(), 3)))
        has_exploded = len(first) > 2 and 0 < factor * first[0] < np.median(first)
        if (scores := self.columns.get("val_loss")) is not None:  # which tell a lucky first batch
            has_exploded &= not self.last(scores)[self.group[main[0]]] < 1.5 * scores[main[0]]
        return float(first[0]) if has_exploded else None
