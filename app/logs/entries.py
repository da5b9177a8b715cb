"""Turns a log's groups of rows into the epochs that `POST /diagnose` takes."""

import math
from typing import Any

import numpy as np

from app.findings import LogFacts
from app.findings.series import Floats
from app.logs.cells import SECONDS_IN
from app.logs.columns import Columns
from app.logs.gathering import Gathering
from app.logs.names import time_unit, words_of
from app.logs.times import UNIX_SECONDS, Timed, Times, time_groups
from optbench.schema.findings import Aspect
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
DAY = SECONDS_IN["day"]
# Seconds between groups, below which timestamps show only how fast the rows were written.
SHORTEST_CLOCKED = 0.1
FEWEST_SUMMED = 10  # rises in a row, from which a loss may be a running sum


def entries_of(
    gathering: Gathering, columns: Columns, times: Times, unit_name: str | None
) -> tuple[list[Any], LogFacts]:
    """Return the epochs, and what else the log says about its run."""
    readings = gathering.readings(is_averaged=columns.used().get("train_loss", "").endswith("far"))
    doubts: dict[Aspect, str] = {}
    if (steps := gathering.columns.get("step")) is not None:
        readings["step"] = gathering.last(steps).round()
    for role, (last, share) in gathering.stops().items():
        stop = f"{columns.used()[role]!r} stops at {gathering.unit} {last}, but the log goes on."
        if role == gathering.leading or (role == "seconds" and share > 0.1):
            doubts["speed" if role == "seconds" else "learning"] = stop
        else:
            gathering.notes.append(stop)
    if unlike := _unlike_a_loss(gathering, columns):
        doubts["learning"] = unlike
    resolution = 0.0
    if "seconds" in gathering.columns and (timed := _timed(gathering, columns, times, unit_name)):
        timed.seconds[gathering.last_main_group + 1 :] = np.nan  # a closing test is no epoch
        readings["seconds"] = np.where(np.isinf(timed.seconds), np.nan, timed.seconds)
        readings["steps"], resolution = timed.steps.round(), timed.resolution
        gathering.notes += timed.notes
        doubts |= {"speed": timed.doubt} if timed.doubt else {}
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
    if not columns.table.is_printed:
        _mark_blanks(entries, columns)
    if (first := gathering.first_loss()) is not None:
        shift = entries[0]["epoch"] == 0 and "train_loss" in entries[0]
        if shift:
            entries = [entry | {"epoch": entry["epoch"] + 1} for entry in entries]
        if "train_loss" in entries[0]:
            entries.insert(0, {"epoch": entries[0]["epoch"] - 1})
        entries[0]["train_loss"] = first
    facts = LogFacts(
        time_resolution=resolution,
        is_supervised=not (columns.unsupervised or unlike),
        doubts=doubts,
    )
    return entries, facts


def _unlike_a_loss(gathering: Gathering, columns: Columns) -> str | None:
    """Say so if the training loss looks like a running sum, or like two losses under one name."""
    if gathering.leading != "train_loss":
        return None
    name, losses = columns.used()["train_loss"], gathering.columns["train_loss"]
    epochs = gathering.columns.get("epoch", np.zeros(len(losses)))[np.isfinite(losses)]
    losses, is_within = losses[np.isfinite(losses)], np.diff(epochs) == 0
    gains = np.diff(losses)[is_within]
    is_sum = len(gains) >= FEWEST_SUMMED and gains.min() > 0 and gains.max() < 2 * losses[0]
    if is_sum and gains[0] > losses[0] / 3 and gathering.unit == "window":
        return f"{name!r} grows like a sum over the batches so far. Log their mean in its place."
    sizes = np.unique(epochs, return_counts=True)[1]
    are_pairs = len(sizes) > 1 and 1 < np.median(sizes) <= 3 and np.mean(gains != 0) > 0.8
    has_batches = "step" in gathering.columns or name.endswith("so far")
    if are_pairs and columns.table.is_printed and not has_batches:
        return (
            f"Most epochs have two or three lines with {name!r}, of which one may be a validation "
            "loss. Tell them apart with --pattern."
        )
    return None


def _unit_of(name: str, times: Floats) -> float:
    """Guess a time column's unit in seconds, from its name or else from the size of its values."""
    if (named := time_unit(name)) != 1:
        return named
    first = np.nanmin(times, initial=np.inf)
    for unit in ("ms", "us", "ns"):
        if UNIX_SECONDS < first * SECONDS_IN[unit] < 4 * UNIX_SECONDS:
            return SECONDS_IN[unit]
    return 1.0


def _time_of_day(name: str, seconds: Floats) -> Floats | None:
    """Read cells such as 14:07:11 as a clock, if they always advance, allowing for midnight."""
    rows = ~np.isnan(seconds)
    if rows.sum() < 4 or words_of(name) & {"epoch", "duration"} or seconds[rows].max() > DAY:
        return None
    clock = seconds.copy()
    clock[rows] = np.unwrap(seconds[rows], period=DAY)
    return clock if clock[rows][0] > SECONDS_IN["h"] and (np.diff(clock[rows]) > 0).all() else None


def _timed(
    gathering: Gathering, columns: Columns, kind: Times, unit_name: str | None
) -> Timed | None:
    name, seconds = columns.names["seconds"][0], gathering.columns["seconds"]
    seconds = np.where(np.isfinite(seconds) & (seconds >= 0), seconds, np.nan)
    is_main = ~np.isnan(gathering.columns[gathering.leading])
    if (is_main & ~np.isnan(seconds)).sum() > 1:  # the other rows may time an evaluation
        seconds[~is_main] = np.nan
    if kind == "auto":
        is_usual = name == "time" or "seconds" in columns.writer.columns
        kind = columns.writer.times if is_usual else "auto"
        kind = "each" if columns.own(["phases/data", "data_seconds"]) else kind
    if (unit := columns.table.units.get(name)) is None:
        unit = SECONDS_IN[unit_name] if unit_name else _unit_of(name, seconds)
        seconds = seconds * unit
    elif kind == "auto" and (clock := _time_of_day(name, seconds)) is not None:
        seconds, kind = clock, "total"
    first, last = np.nanmin(seconds, initial=np.inf), np.nanmax(seconds, initial=0)
    if first > UNIX_SECONDS and last - first < SHORTEST_CLOCKED * len(gathering.numbers):
        gathering.notes.append("The rows were written too close together for their times to count.")
        return None
    steps, numbers = gathering.columns.get("step"), gathering.numbers
    is_windows = gathering.unit == "window"
    return time_groups(
        seconds, steps, numbers, gathering.group, kind, words_of(name), unit, in_windows=is_windows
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
