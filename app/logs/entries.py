"""Turns a log's groups of rows into the epochs that `POST /diagnose` takes."""

import math
from typing import Any

import numpy as np

from app.findings.series import Floats, median
from app.logs.columns import Columns
from app.logs.epochs import Times, are_totals
from app.logs.gathering import Gathering
from app.logs.names import PER_STEP, TOTAL, time_unit, words_of
from app.logs.table import SECONDS_IN
from optbench.schema.measures import Evidence, Phases

# The columns of a job's own results, as CSV and as JSON, and where each goes in an epoch.
OWN_READINGS = {
    **{f"{name}_seconds": ("phases", name) for name in Phases.model_fields},
    **{f"phases/{name}": ("phases", name) for name in Phases.model_fields},
    **{
        f"{prefix}{name}": ("evidence", name)
        for name in Evidence.model_fields
        for prefix in ("", "evidence/")
        if name != "gpu_throttle_reasons"
    },
}
UNIX_SECONDS = 1e9  # timestamps are above this, and a run's durations never are
DAY = SECONDS_IN["day"]
SPREADSHEET_DAYS = (40_000, 60_000)  # the years 2009 to 2064
# Seconds between groups, below which timestamps show only how fast the rows were written.
SHORTEST_CLOCKED = 0.1


def entries_of(
    gathering: Gathering, columns: Columns, times: Times, unit_name: str | None
) -> tuple[list[Any], Times, float]:
    """Return the epochs, whether their times are totals, and the log's unit of time in seconds."""
    readings, unit = gathering.readings(), 1.0
    steps = gathering.columns.get("step")
    if steps is not None:
        readings["step"] = gathering.last(steps).round()
    if (seconds := gathering.columns.get("seconds")) is not None:
        name = columns.names["seconds"][0]
        seconds = np.where(np.isfinite(seconds) & (seconds >= 0), seconds, np.nan)
        if name not in columns.cells.with_unit:
            unit = SECONDS_IN[unit_name] if unit_name else _unit_of(name, seconds)
        elif times != "each" and (clock := _time_of_day(name, seconds)) is not None:
            seconds, times = clock, "total"
        timed, times = _times(gathering, seconds * unit, name, times, columns)
        readings |= timed
        if "seconds" in readings:  # a closing test is no epoch
            readings["seconds"][gathering.last_main_group + 1 :] = np.nan
    if "lr" in readings:
        readings["lr"] = np.where(readings["lr"] >= 0, readings["lr"], np.nan)

    entries: list[dict[str, Any]] = [{"epoch": int(number)} for number in gathering.numbers]
    for field, values in readings.items():
        for entry, value in zip(entries, values.tolist(), strict=True):
            if not math.isnan(value):
                entry[field] = value
    _add_own_readings(entries, gathering, columns)
    marks = columns.own(["evidence/resumed"]).values()  # set where one event file follows another
    marked = [np.flatnonzero(mark[gathering.rows] == 1) for mark in marks]
    for group in gathering.group[np.concatenate([gathering.resumed, *marked])]:
        entries[group].setdefault("evidence", {})["resumed"] = True
    _mark_blanks(entries, columns)
    if (first := gathering.first_loss()) is not None:
        shift = entries[0]["epoch"] == 0 and "train_loss" in entries[0]
        if shift:
            entries = [entry | {"epoch": entry["epoch"] + 1} for entry in entries]
        if "train_loss" in entries[0]:
            entries.insert(0, {"epoch": entries[0]["epoch"] - 1})
        entries[0]["train_loss"] = first
    return entries, times, unit


def _unit_of(name: str, times: Floats) -> float:
    """Guess a time column's unit in seconds, from its name or else from the size of its values."""
    if (named := time_unit(name)) != 1:
        return named
    first = np.nanmin(times, initial=np.inf)
    for unit in ("ms", "us", "ns"):
        if UNIX_SECONDS < first * SECONDS_IN[unit] < 4 * UNIX_SECONDS:
            return SECONDS_IN[unit]
    is_date = words_of(name) & {"timestamp", "date", "datetime"}
    if is_date and SPREADSHEET_DAYS[0] < first <= np.nanmax(times) < SPREADSHEET_DAYS[1]:
        return DAY
    return 1.0


def _time_of_day(name: str, seconds: Floats) -> Floats | None:
    """Read cells such as 14:07:11 as a clock, if they always advance, allowing for midnight."""
    rows = ~np.isnan(seconds)
    if rows.sum() < 4 or words_of(name) & {"epoch", "duration"} or seconds[rows].max() > DAY:
        return None
    clock = seconds.copy()
    clock[rows] = np.unwrap(seconds[rows], period=DAY)
    return clock if clock[rows][0] > SECONDS_IN["h"] and (np.diff(clock[rows]) > 0).all() else None


def _times(
    gathering: Gathering, seconds: Floats, name: str, kind: Times, columns: Columns
) -> tuple[dict[str, Floats], Times]:
    """Give each group its time and its steps, and say whether the times are totals."""
    rows = np.flatnonzero(~np.isnan(seconds))
    steps, words = gathering.columns.get("step"), words_of(name)
    has_one_each = len(rows) == len(np.unique(gathering.group[rows]))
    if kind == "auto" and len(rows) > 1:
        is_clock = words & TOTAL or "box" in words_of(columns.used().get("train_loss", ""))
        climbs = (np.diff(seconds[rows]) >= 0).mean() > 0.85 and np.ptp(seconds[rows]) > 0
        if climbs and (seconds[rows[0]] > UNIX_SECONDS or (is_clock and _is_steady(seconds[rows]))):
            kind = "total"
        elif words & ({"epoch"} | PER_STEP):
            kind = "each"
        elif not has_one_each:
            kind = "total" if are_totals(seconds[rows], np.arange(1.0, len(rows) + 1)) else "each"

    found = {}
    if steps is not None:
        found["step"] = gathering.last(np.where(np.isnan(seconds), np.nan, steps)).round()
    if kind == "total" or has_one_each:
        found["seconds"] = gathering.last(seconds)
    else:
        found["seconds"] = gathering.total(seconds)
        if steps is None:  # the last group may be unfinished
            found["steps"] = gathering.total(np.where(np.isnan(seconds), np.nan, 1.0))
    if kind == "each" and words & PER_STEP and steps is not None:
        taken = np.diff(found["step"], prepend=np.nan)
        found["seconds"] = gathering.mean(seconds) * np.where(taken > 0, taken, median(taken))
    is_logging = len(rows) and median(np.diff(found["seconds"])) < SHORTEST_CLOCKED
    if kind == "total" and is_logging and seconds[rows[0]] > UNIX_SECONDS:
        gathering.notes.append("The rows were written too close together for their times to count.")
        return {}, "each"
    return found, kind


def _is_steady(times: Floats) -> bool:
    """Tell whether times climb as a total does. An "elapsed" time may be each row's own instead."""
    return bool((np.diff(times) > 0).mean() > 0.5 and times.max() > 1.5 * times[0]) or (
        len(times) >= 8 and bool((np.diff(times) > 0).all())
    )


def _add_own_readings(
    entries: list[dict[str, Any]], gathering: Gathering, columns: Columns
) -> None:
    """Add the phases and evidence to the entries, if the log is an export of one of our jobs."""
    if not columns.own(name for name, (part, _) in OWN_READINGS.items() if part == "phases"):
        return
    for name, values in columns.own(OWN_READINGS).items():
        part, field = OWN_READINGS[name]
        for entry, value in zip(entries, gathering.last(values[gathering.rows]), strict=True):
            if math.isfinite(value):
                entry.setdefault(part, {})[field] = float(value)


def _mark_blanks(entries: list[dict[str, Any]], columns: Columns) -> None:
    """Set empty losses to null where they may stand for NaN, which pandas writes as empty.

    A single empty row at the end is left alone, as its epoch may have only just begun.
    """
    trained = ["train_loss" in entry for entry in entries]
    nulls: list[str] = []
    if any(trained) and not any(trained[-2:]):
        nulls = ["train_loss"]
    elif not any(role.endswith("loss") for role in columns.names):
        nulls = list(columns.blank)
    for entry in entries:
        for field in nulls:
            entry.setdefault(field, None)
