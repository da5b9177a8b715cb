"""Works out how long each epoch or window took, from times of any kind."""

from dataclasses import dataclass, field
from typing import Literal

import numpy as np

from app.findings.series import Floats, median
from app.findings.wording import against, written
from app.logs.names import MAYBE_TOTAL, PER_STEP, TOTAL

# Whether a time is that of each row, a running total, or that of one step.
Times = Literal["auto", "each", "total", "step"]
UNIX_SECONDS = 1e9  # timestamps are above this, and a run's durations never are
ROUNDINGS = (1, 0.1, 0.01)  # to which logs commonly round their times
LONG_PAUSE = 3600  # seconds
UNCLEAR = (
    "The times always rise, as running totals with a slow start would, and as a steady slowdown "
    "would too. Set --times to each or total."
)


@dataclass
class Timed:
    """Holds the seconds and the steps of each group of rows, which are NaN where unknown."""

    seconds: Floats
    steps: Floats
    resolution: float = 0.0  # the seconds to which they are rounded
    notes: list[str] = field(default_factory=list)
    doubt: str | None = None  # why they cannot be judged


def kind_of(times: Floats, positions: Floats, words: frozenset[str]) -> Times | None:
    """Tell what kind the times are, or return None if totals and a slowdown fit them equally.

    `positions` are the rows' steps or epochs, and `words` those of the column's name.
    """
    gains = np.diff(times)
    falls, is_hinted = np.flatnonzero(gains < 0), bool(words & MAYBE_TOTAL)
    if words & (PER_STEP | {"dt"}) and not is_hinted:
        return "step"
    if len(gains) and (times[0] > UNIX_SECONDS or words & TOTAL) and len(falls) <= len(gains) / 4:
        return "total"
    has_restarts = (times[falls + 1] < 0.6 * times[falls]).all() and len(falls) <= len(gains) / 4
    if "epoch" in words or len(gains) < 2 or not has_restarts:
        return "each"
    rows = max(np.split(np.arange(len(times)), falls + 1), key=len)
    times, work, gains = times[rows], np.diff(positions[rows]).clip(1e-9), np.diff(times[rows])
    distinct, spans_far = len(np.unique(times)), times[0] < 0.07 * times[-1]
    if times[0] == 0 and distinct > 2:
        return "total"
    if (gains == 0).mean() > 1 / 8 or distinct < 3:  # a total has ties only if it is rounded
        if distinct < 5 or not (is_hinted or (spans_far and distinct >= 10)):
            return "each"
        return "total" if is_hinted else None
    # A total begins at about one row's time, or at that of all the work before its first row.
    rate = median((gains / work)[gains > 0][: 5 if len(gains) >= 5 else 1])
    first, so_far = times[0] / (rate * work[0]), times[0] / (rate * max(1, positions[rows[0]]))
    if 0.6 < so_far < 1.9 or (first < 1.9 and (len(gains) >= 5 or first > 0.6)):
        return "total"
    if len(gains) < 5:
        return "each"
    if spans_far and (first >= 8 or is_hinted):
        return "total"
    return None if spans_far or first < (8 if is_hinted else 4) else "each"


def time_groups(
    times: Floats,
    steps: Floats | None,
    numbers: Floats,
    groups: np.ndarray,
    kind: Times = "auto",
    words: frozenset[str] = frozenset(),
    unit: float = 1.0,
    *,
    in_windows: bool = False,
) -> Timed:
    """Time each of the groups that have these `numbers`. The other arrays are of rows.

    `unit` is the length of the log's own unit of time, in seconds.
    """
    timed = Timed(*np.full((2, len(numbers)), np.nan))
    rows = ~np.isnan(times) if steps is None else ~np.isnan(times + steps)
    if steps is None or rows.sum() < 2 or not np.ptp(steps[rows]):
        steps, rows = None, ~np.isnan(times)
    order = np.flatnonzero(rows)[np.argsort(groups[rows], kind="stable")]
    if not len(order):
        return timed
    # Of rows at one step, as several processes print them, the last is kept.
    places = groups[order] if "epoch" in words else order if steps is None else steps[order]
    order = order[np.append(np.diff(places) != 0, True)]
    times, groups = times[order], groups[order]
    has_one_each = bool((np.diff(groups) > 0).all())
    counted = numbers[groups] if has_one_each else np.arange(1.0, len(times) + 1)
    positions = counted if steps is None else steps[order]
    if (found := kind_of(times, positions, words) if kind == "auto" else kind) is None:
        timed.doubt = UNCLEAR
        return timed
    timed.resolution = _resolution(times[len(times) // 2 :], unit)
    work = np.diff(positions, prepend=np.nan)
    work[~(work > 0)] = np.nan

    def add_up(values: Floats) -> Floats:
        sums = np.bincount(groups, np.nan_to_num(values), len(numbers))
        return np.where(np.bincount(groups, ~np.isnan(values), len(numbers)), sums, np.nan)

    if found == "total":
        gains = np.diff(times, prepend=0.0)
        if len(gains) > 1 and gains[0] <= 3 * gains[1] / work[1] * (
            1 if steps is None else positions[0]
        ):
            work[0] = 1 if steps is None else positions[0] or np.nan
        gains[(gains < 0) | np.isnan(work)] = np.nan
        if (is_pause := _pauses(gains, work)).any():
            timed.notes.append(
                f"Long pauses were not counted: {is_pause.sum():,}, the longest of "
                f"{gains[is_pause].max() / 3600:,.1f} h. Each may be the start of another run."
            )
            gains[is_pause] = np.nan
        spans = np.diff(counted, prepend=counted[0] - 1) if has_one_each else 1
        timed.seconds, timed.steps = (add_up(v / spans + 0 * gains) for v in (gains, work))
        if not (has_one_each or in_windows):  # it lacks the work between epochs
            timed.steps[groups[0]] = np.nan
        _even_out(timed, in_windows)
        timed.notes.append(_totals_note(timed.seconds, kind == "auto" and not words & TOTAL))
    elif found == "step" or in_windows:
        # A row's time may be that of one step or of all since the row before. The steadier fits.
        spreads = [np.log(v[v > 0]).std() if (v > 0).any() else 0 for v in (times, times / work)]
        covered = np.ones_like(work) if found == "step" else work
        if found == "each" and spreads[0] <= spreads[1] + 0.05:
            covered = np.full_like(work, np.nan_to_num(median(work), nan=1.0))
        usual = np.nan_to_num(median(add_up(work)), nan=1.0)
        if found == "step" and steps is None:
            usual = 1.0
            timed.notes.append("The log does not count its steps, so times are those of one step.")
        paces = times / covered
        starts = np.flatnonzero(np.diff(groups, prepend=-1))
        # A median leaves out the steps that hold an evaluation or a checkpoint.
        timed.seconds[groups[starts]] = [usual * median(p) for p in np.split(paces, starts[1:])]
        timed.resolution *= usual / np.nan_to_num(median(covered), nan=1.0)
    else:
        timed.seconds = add_up(times)
        if not has_one_each or (np.diff(counted) == 1).all():
            timed.steps = add_up(work if has_one_each else np.nan_to_num(work, nan=median(work)))
    if steps is None and has_one_each:
        timed.steps[:] = np.nan
    return timed


def _pauses(gains: Floats, work: Floats) -> np.ndarray:
    """Mark the gaps in a clock that are too long to be training, as between two sittings."""
    paces = gains / work
    return (gains > LONG_PAUSE) & (paces > 30 * median(paces[paces > 0][:10_000]))


def _resolution(times: Floats, unit: float) -> float:
    for rounding in ROUNDINGS:
        counts = times / (rounding * unit)
        if np.abs(counts - counts.round()).max() < 1e-6:
            return rounding * unit
    return 0.0


def _even_out(timed: Timed, in_windows: bool) -> None:
    """Join groups that are too brief to time to the next, and give windows the same steps."""
    rows = np.flatnonzero(timed.steps > 0)
    seconds, steps = timed.seconds[rows], timed.steps[rows]
    timed.seconds[:], timed.steps[:] = np.nan, np.nan
    if not len(rows):
        return
    usual = np.sort(steps)[np.searchsorted(np.sort(steps).cumsum(), steps.sum() / 2)]
    shortest, brief = min(10 * timed.resolution, seconds.sum() / 8), seconds.sum() / len(rows) / 10
    took, done, joined, timed_steps = 0.0, 0.0, 0, []
    for row, own_seconds, own_steps in zip(rows, seconds, steps, strict=True):
        took, done, joined = took + own_seconds, done + own_steps, joined + 1
        if (took >= shortest or len(rows) < 16) and (done >= usual / 10 or took >= brief):
            timed.steps[row] = usual if in_windows or joined > 1 else done
            timed.seconds[row] = round(took / done * timed.steps[row], 9)
            timed_steps.append(done)
            took, done, joined = 0.0, 0.0, 0
    timed.resolution *= usual / median(np.array(timed_steps or [usual]))


def _totals_note(seconds: Floats, is_guess: bool) -> str:
    note, each = (
        "The times are running totals, so their differences were judged.",
        seconds[seconds > 0],
    )
    if 1 < len(each) <= 4:
        listed = ", ".join(written(seconds) for seconds in each)
        note += f" They are {listed} s, and the last takes {against(each[-1], each[0])}."
    return note + (" If they are each row's own, set --times to each." if is_guess else "")
