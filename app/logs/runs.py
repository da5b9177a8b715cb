"""Puts a log's rows in order, and divides them among the runs that it holds."""

from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from app.findings.series import Floats, last_stretch, median
from app.logs.columns import MEASURES
from app.logs.epochs import LARGEST_COUNT
from app.logs.names import RUN, Role
from app.logs.table import LogError, Table, filled

Rows = NDArray[np.intp]
MAX_RUNS = 200


class Run(NamedTuple):
    name: str  # such as "seed 2" or "from line 301"
    rows: Rows  # of the table
    columns: dict[Role, Floats]
    is_fresh: bool = True  # false if it goes on from the loss at which the run before it ended


def runs_in(table: Table, columns: dict[Role, Floats]) -> list[Run]:
    """Divide the rows by columns such as `seed`, and wherever the count goes back to its start."""
    if (main := main_rows(columns)) is None:
        raise LogError("none of its losses, accuracies or times is a possible value")
    parts = {"": np.arange(len(table))}
    for name, labels in table.labels.items():
        codes = table.values.get(name) if name.lower() in RUN else None
        if codes is None or not 1 < len(labels) <= len(main) // 2 or np.isnan(codes[main]).any():
            continue
        _check_count(len(labels))
        parts = {
            f"{before}, {name} {label[:60]}".removeprefix(", "): own
            for before, rows in parts.items()
            for label, code in labels.items()
            if len(own := rows[codes[rows] == code])
        }
        _check_count(len(parts))
    runs = []
    for name, rows in parts.items():
        runs += _by_restarts(_part(Run(name, np.arange(len(table)), columns), rows), table)
        _check_count(len(runs))
    return runs


def main_rows(columns: dict[Role, Floats]) -> Rows | None:
    """Find the rows with the training loss, or else with the first measure that any has."""
    found = (np.flatnonzero(~np.isnan(columns[role])) for role in MEASURES if role in columns)
    return next(filter(len, found), None)


def starts_of(counts: Floats) -> list[int]:
    """Find the first row, and those at which the count goes back to its start, or nearly."""
    starts = [0]
    for index in (np.flatnonzero(np.diff(counts) < 0) + 1).tolist():
        first = counts[starts[-1]]
        if counts[index] - first <= 0.01 * (counts[index - 1] - first):
            starts.append(index)
    return starts


def _check_count(runs: int) -> None:
    if runs > MAX_RUNS:
        raise LogError(
            f"it has over {MAX_RUNS} runs, which is the limit; if it is one run, name its count "
            "with --epoch or --step"
        )


def _part(run: Run, rows: Rows | slice) -> Run:
    parts = {role: values[rows] for role, values in run.columns.items()}
    columns = {role: values for role, values in parts.items() if not np.isnan(values).all()}
    return run._replace(rows=run.rows[rows], columns=columns)


def _by_restarts(run: Run, table: Table) -> list[Run]:
    run = _counted(run)
    main, position = main_rows(run.columns), run.columns.get("step", run.columns.get("epoch"))
    if main is None or position is None:
        return [] if main is None else [run]
    at, losses = position[main], run.columns.get("train_loss", np.zeros(len(position)))[main]
    firsts = starts_of(at)
    cuts = main[firsts]
    for number in range(1, len(cuts)):  # an evaluation before training belongs to the next run
        begin = main[firsts[number] - 1]
        is_early = position[begin : cuts[number]] <= position[cuts[number]]
        cuts[number] = begin + last_stretch(is_early)
    cuts[0] = 0
    ends = np.array([median(losses[max(a, b - 5) : b]) for a, b in pairwise(firsts)])
    goes_on = np.append(False, abs(losses[firsts[1:]] - ends) < abs(losses[firsts[1:]] - losses[0]))
    if "epoch" not in run.columns and len(firsts) > 2 and goes_on[1:].mean() > 0.6:
        run.columns["epoch"] = np.searchsorted(cuts, np.arange(len(position)), "right").astype(
            float
        )
        table.notes.append(
            f"The steps start again {len(cuts) - 1:,} times, and each stretch was read as an epoch."
        )
        return [_counted(run)]
    _check_count(len(cuts))
    runs = []
    for (start, end), is_old in zip(pairwise([*cuts, None]), goes_on, strict=True):
        place = f"from {'line' if table.text else 'row'} {table.lines[run.rows[start]]:,}"
        name = f"{run.name} {place}".strip() if len(cuts) > 1 else run.name
        runs.append(_part(run._replace(name=name, is_fresh=not is_old), slice(start, end)))
    return runs


def _counted(run: Run) -> Run:
    """Fill gaps in the epochs and steps, put the oldest row first, and count steps from the start.

    A row without a count gets the next, as some tools log the rate before its epoch.
    """
    columns, main = run.columns, main_rows(run.columns)
    for role in columns.keys() & {"epoch", "step"}:
        counts = np.where(columns[role] <= LARGEST_COUNT, columns[role], np.nan).clip(0)
        columns[role] = filled(counts, forward=False)
    run = _part(run, slice(None))
    columns = run.columns
    if main is None or (position := columns.get("epoch", columns.get("step"))) is None:
        return run
    gains = np.diff(position[main])
    if (gains <= 0).all() and (gains < 0).sum() > 1:
        return _counted(_part(run, slice(None, None, -1)))
    if "step" in columns:
        steps = columns["step"][main]
        strides = np.diff(steps)
        if "epoch" in columns and 2 * (strides[gains > 0] <= 0).sum() > (gains > 0).sum():
            stride = median(strides[strides > 0][:1000]) if (strides > 0).any() else steps.max()
            each = np.ptp(steps) + max(1, stride)
            finished = np.floor(position) - (position.min() >= 1)
            columns["step"] = columns["step"] + finished * each
        elif len(main) > 1 and not strides.any():
            del columns["step"]
    return run
