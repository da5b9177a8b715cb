"""Defines an epoch of another tool's log, and works out how long each one took."""

from collections.abc import Sequence
from typing import Annotated, Literal

import numpy as np
from pydantic import AliasChoices, BaseModel, ConfigDict, Field, field_validator

from app.findings.series import Floats, column, median
from app.findings.wording import against, written
from optbench.schema.measures import Epoch, Evidence, Phases, Reading

MAX_EPOCHS = 10_000
LARGEST_COUNT = 2**53  # JSON readers round larger integers
ROUNDINGS = (1, 0.1, 0.01)  # to which logs commonly round their times

Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Count = Annotated[int, Field(ge=0, le=LARGEST_COUNT)]
# Whether a time is that of each row, or a running total.
Times = Literal["auto", "each", "total"]


class LoggedEpoch(BaseModel):
    """One epoch of a log. Every field is optional, and unknown ones are named in the notes."""

    model_config = ConfigDict(extra="allow")

    epoch: Count | None = None
    seconds: Amount | None = None
    train_loss: float | None = None
    val_loss: float | None = None
    val_accuracy: float | None = None
    test_accuracy: float | None = None
    test_loss: float | None = None
    lr: Amount | None = Field(None, validation_alias=AliasChoices("lr", "learning_rate"))
    step: Count | None = Field(None, description="The steps so far.")
    steps: Count | None = Field(None, description="The steps of this epoch.")
    phases: Phases | None = None
    evidence: Evidence | None = None

    @field_validator("val_accuracy", "test_accuracy")
    @classmethod
    def _fraction(cls, accuracy: float | None) -> float | None:
        if accuracy is not None and (accuracy < 0 or accuracy > 1):
            raise ValueError("an accuracy is a fraction from 0 to 1; divide percentages by 100")
        return accuracy

    @field_validator("phases", "evidence")
    @classmethod
    def _in_range(cls, readings: Phases | Evidence | None) -> Phases | Evidence | None:
        for name, value in vars(readings).items() if readings else ():
            if isinstance(value, int | float) and not 0 <= value <= LARGEST_COUNT:
                raise ValueError(f"{name} must be from 0 to {LARGEST_COUNT}")
        return readings


class ReadEpoch(Epoch):
    """An epoch as it was judged: with its own time, and without placeholders."""

    lr: Reading = None
    step: int | None = None


def time_resolution(epochs: Sequence[ReadEpoch], unit: float) -> float:
    """Return the number of seconds that the times are rounded to, or 0 if they are not."""
    times = column(epoch.seconds for epoch in epochs if epoch.seconds)
    for rounding in ROUNDINGS:
        counts = times / (rounding * unit)
        if len(times) and np.abs(counts - counts.round()).max() < 1e-6:
            return rounding * unit
    return 0.0


def are_totals(times: Floats, positions: Floats) -> bool:
    """Tell whether times are running totals: they climb, and begin at about one row's time.

    `positions` are the rows' epochs or steps. A total may start again at a resume.
    """
    gains = np.diff(times)
    falls = np.flatnonzero(gains <= 0)
    if len(gains) < 2 or len(falls) > len(gains) // 8:
        return False
    rates = (gains / np.diff(positions).clip(1e-9))[gains > 0]
    if len(falls) and not _restarts(times, gains, falls):
        return False
    first = times[0] / max(1.0, positions[0])
    if len(gains) < 5:
        return bool(0.6 * rates[0] < first < 1.9 * rates[0])
    stretch = times[: falls[0] + 1] if len(falls) else times
    return bool(first < 1.9 * median(rates[:5]) or times[0] < 0.07 * stretch[-1])


def _restarts(times: Floats, gains: Floats, falls: np.ndarray) -> bool:
    """Tell whether each fall in the times is a clock that started again or stood still."""
    return bool(((gains[falls] == 0) | (times[falls + 1] < 0.6 * times[falls])).all())


def separate_totals(epochs: Sequence[ReadEpoch], kind: Times, notes: list[str]) -> None:
    """Replace running totals of time and of steps with each epoch's own, in place."""
    timed = [epoch for epoch in epochs if epoch.seconds is not None]
    times, numbers = column(e.seconds for e in timed), column(e.epoch for e in timed)
    is_measured = any(epoch.phases or epoch.evidence.cpu_seconds for epoch in timed)
    is_guess = kind == "auto" and not is_measured and are_totals(times, numbers)
    is_total = len(timed) > 1 and (is_guess or kind == "total")
    # A total covers all the epochs since the row before.
    spans = np.diff(numbers, prepend=np.nan) if is_total else np.ones_like(numbers)
    if is_total or (np.diff(numbers) == 1).all():
        for epoch, steps in zip(timed, _gains(column(e.step for e in timed), spans), strict=True):
            if steps >= 1 and not epoch.evidence.steps:
                epoch.evidence = epoch.evidence.model_copy(update={"steps": round(steps)})
    if not is_total:
        return
    each = _gains(times, spans)
    for epoch, seconds in zip(timed, each.tolist(), strict=True):
        epoch.seconds = round(seconds, 9) if seconds >= 0 else None
    notes.append(_totals_note(each[each > 0], is_guess))


def _gains(totals: Floats, spans: Floats) -> Floats:
    """Turn totals into amounts per epoch. The first is NaN unless the total plainly began there."""
    gains = np.diff(totals, prepend=0.0) / np.nan_to_num(spans, nan=1.0)
    if len(gains) > 1 and not gains[0] <= 3 * gains[1]:
        gains[0] = np.nan
    return gains


def _totals_note(each: Floats, is_guess: bool) -> str:
    note = "The times are running totals, so their differences were judged."
    if 1 < len(each) <= 4:
        listed = ", ".join(written(seconds) for seconds in each)
        note += f" They are {listed} s, and the last takes {against(each[-1], each[0])}."
    if is_guess:
        note += " If they are each epoch's own, set `times` to `each`."
    return note
