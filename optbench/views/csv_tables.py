"""CSV with one row per epoch or entry, and one value per cell."""

import csv
import io
import json
import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from optbench.schema.job_results import Job, Results
from optbench.schema.leaderboard import Entry, Leaderboard
from optbench.schema.measures import (
    SCORED,
    Epoch,
    Evidence,
    Interval,
    MetricName,
    Objective,
    Phases,
    metrics_of,
)
from optbench.schema.study_results import SCORES, Study, StudyTable
from optbench.schema.typed import assignments, span
from optbench.views.wording import printable

# Where a spreadsheet would begin a formula. In much of Europe it splits cells at semicolons.
FORMULA_START = re.compile(r'(^|;)(?=[\s"]*[-+=@\uff0b\uff0d\uff1d\uff20])')
EPOCH_FIELDS = [name for name in Epoch.model_fields if name not in ("phases", "evidence")]
SPEC_FIELDS = ("dataset", "model", "optimizer", "precision", "implementation", "seed", "label")
BOARD_FIELDS = (
    *("dataset", "model", "epochs", "batch_size", "l2", "validation_size", "train_size"),
    *("target", "hardware"),
)
MORE_BOARD_FIELDS = ("task", "objective", "augment", "label_smoothing", "steps_per_epoch")
WHEN_REACHED = ("steps_when_reached", "seconds_when_reached")
NOT_COLUMNS = (*SCORED, *WHEN_REACHED, "hyperparameters", "key", "chosen")
ENTRY_FIELDS = [name for name in Entry.model_fields if name not in NOT_COLUMNS]
# These end a row, so that a sheet which finds the other columns by position still does.
LAST_COLUMNS = (
    *(*MORE_BOARD_FIELDS, "decay_biases", "notes", "tuning", "ranges"),
    *("gradient_evaluations", "optimizer_state_bytes", "failed_seeds"),
    *(name + end for name in ("test_loss", *WHEN_REACHED) for end in ("", "_low", "_high")),
)
OVERALL = "overall"
BOUNDS = {"mean": "", "low": "_low", "high": "_high"}


def epochs_csv(job: Job, results: Results) -> str:
    identity = {"job_id": job.id} | {name: getattr(job.spec, name) for name in SPEC_FIELDS}
    phases = {f"{name}_seconds": name for name in Phases.model_fields}
    rows = [
        {name: getattr(epoch, name) for name in EPOCH_FIELDS}
        | {column: getattr(epoch.phases, name, None) for column, name in phases.items()}
        | dict(epoch.evidence)
        | identity
        for epoch in results.epochs
    ]
    lacked = _lacked([results.objective] if results.objective else [])
    fields = [name for name in EPOCH_FIELDS if name not in lacked]
    return _write([*fields, *phases, *Evidence.model_fields, *identity], rows)


def leaderboard_csv(leaderboard: Leaderboard) -> str:
    shared = (*BOARD_FIELDS, "rank_by", *MORE_BOARD_FIELDS)
    rows = [
        {"board": board.key} | {name: getattr(board, name) for name in shared} | _entry_row(entry)
        for board in leaderboard.boards
        for entry in board.entries
    ]
    lacked = _lacked({board.objective for board in leaderboard.boards})
    return _write(["board", *shared, *_entry_columns(rows, lacked)], rows)


def study_csv(study: Study) -> str:
    """A suite has each problem's rows, then the overall ones."""
    shared = [name for name in (*BOARD_FIELDS, "rank_by", *MORE_BOARD_FIELDS) if name != "task"]
    rows = [
        {"problem": problem or OVERALL, "name": entry.name}
        | {name: getattr(table, name) for name in shared if problem}
        | _entry_row(entry)
        | _bounds("score", entry.score)
        for problem, table in _tables(study)
        for entry in table.entries
    ]
    lacked = set(SCORED).difference(*(table.metrics for _, table in _tables(study)))
    suite = ["problem", *_bounds("score", Interval())] if study.problems else []
    return _write(["name", *suite, *shared, *_entry_columns(rows, lacked)], rows)


def pairs_csv(study: Study) -> str:
    scores = ["gap", *SCORES]
    rows = [
        {"problem": problem or OVERALL, "rank_by": table.rank_by if problem else "score"}
        | dict(pair)
        | {c: x for name in scores for c, x in _bounds(name, getattr(pair, name)).items()}
        for problem, table in _tables(study)
        for pair in table.pairs
    ]
    fields = ["first", "second", *["problem"] * bool(study.problems), "rank_by", "distinguishable"]
    return _write([*fields, *(c for name in scores for c in _bounds(name, Interval()))], rows)


def rows_csv(rows: Sequence[Mapping[str, Any]]) -> str:
    """Any rows of plain values. `values` are hyperparameters."""
    flat = [
        {name: value for name, value in row.items() if name != "values"}
        | {c: x for name, v in row.get("values", {}).items() for c, x in _scalars(f"hp_{name}", v)}
        for row in rows
    ]
    return _write(list(dict.fromkeys(column for row in flat for column in row)), flat)


def _tables(study: Study) -> list[tuple[str | None, StudyTable]]:
    """Each with the name of its problem. A suite's overall one has none."""
    if not study.problems:
        return [(study.dataset, study)]
    return [*((each.name, each) for each in study.problems), (None, study)]


def _entry_columns(rows: Iterable[Mapping[str, Any]], lacked: Collection[str]) -> list[str]:
    scores = [
        n + end for n in (*SCORED, *WHEN_REACHED) if n not in lacked for end in BOUNDS.values()
    ]
    hyperparameters = sorted({name for row in rows for name in row if name.startswith("hp_")})
    return [*ENTRY_FIELDS, *scores, *hyperparameters]


def _lacked(objectives: Collection[Objective]) -> set[MetricName]:
    """The metrics that none of these problems has. An empty table has a classifier's columns."""
    usual: list[Objective] = ["val_accuracy"]
    return set(SCORED).difference(*map(metrics_of, objectives or usual))


def _bounds(name: str, found: Interval) -> dict[str, float | None]:
    return {name + suffix: getattr(found, bound) for bound, suffix in BOUNDS.items()}


def _entry_row(entry: Entry) -> dict[str, Any]:
    row = {name: getattr(entry, name) for name in ENTRY_FIELDS}
    row["findings"] = [f"{kind}:{seeds}" for kind, seeds in entry.findings.items()]
    row["ranges"] = assignments({path: span(dict(each)) for path, each in entry.ranges.items()})
    for metric in (*SCORED, *WHEN_REACHED):
        row |= _bounds(metric, getattr(entry, metric))
    for name, value in entry.hyperparameters.items():
        row.update(_scalars(f"hp_{name}", value))
    return row


def _scalars(column: str, value: Any) -> Iterator[tuple[str, Any]]:
    """A list gets a column for each item, named as in a study's ranges."""
    if isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from _scalars(f"{column}.{index}", item)
    else:
        yield column, json.dumps(value) if isinstance(value, dict) else value


def _write(columns: list[str], rows: Iterable[Mapping[str, Any]]) -> str:
    columns = sorted(columns, key=lambda column: column in LAST_COLUMNS)
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n")
    writer.writerow(map(_cell, columns))
    writer.writerows([_cell(row.get(column)) for column in columns] for row in rows)
    return output.getvalue()


def _cell(value: Any) -> Any:
    if isinstance(value, list):
        value = " ".join(value)
    return FORMULA_START.sub(r"\1'", printable(value)) if isinstance(value, str) else value
