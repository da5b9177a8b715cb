"""Results with one value in each cell, as both CSV and pandas hold them.

The columns follow from the schema, so a new field or measure appears here by itself.
"""

import csv
import io
import json
import re
from collections.abc import Collection, Container, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from pydantic import BaseModel

from optbench.schema.fields import described
from optbench.schema.job import MAPPINGS, PROBLEM, RECIPE, fields_for
from optbench.schema.leaderboard import Entry
from optbench.schema.measures import LOGGED, METRICS, OWN_SCORE, Epoch, Objective, why_unavailable
from optbench.schema.study_results import Pair, StudyEntry
from optbench.schema.typed import assignments, span, written_mapping
from optbench.views.numbers import own_objective, users_metrics
from optbench.views.ranking import WHEN_REACHED
from optbench.views.wording import Json, printable

# Where a spreadsheet would begin a formula. In much of Europe it splits cells at semicolons.
FORMULA_START = re.compile(r'(^|;)(?=[\s"]*[-+=@\uff0b\uff0d\uff1d\uff20])')
BOUNDS = {"mean": "", "low": "_low", "high": "_high"}
# The fields whose items each get a column, and the names of those columns.
SPREAD = {"hyperparameters": "hp_{}", "values": "hp_{}", "phases": "{}_seconds", "spec": "{}"}
OF_EPOCHS = SPREAD | {"evidence": "{}", "logged": LOGGED + "{}"}
OF_A_JOB = (*PROBLEM, *RECIPE, *fields_for("seed"), "label")
OF_A_RANKING = (*PROBLEM, "objective", "rank_by", "target", "hardware")
# What an entry has that does not fit in a cell, or means nothing to a reader.
NOT_COLUMNS = ("hyperparameters", "key", "chosen", "winners", "progress", "tuning_curves")
PENALISED = {name: f"{name}_penalised" for name in WHEN_REACHED}
OVERALL = "overall"


class Sheet(NamedTuple):
    columns: list[str]
    rows: list[Json]


def records_sheet(records: Iterable[Json]) -> Sheet:
    """Flatten any records, such as trials or jobs, into the columns that they have."""
    rows = [dict(_cells(record)) for record in records]
    return Sheet(list(dict.fromkeys(column for row in rows for column in row)), rows)


def epochs_sheet(results: Json, spec: Json) -> Sheet:
    """Give a row for each epoch, which ends with the job's own fields."""
    job = dict(_cells({"job_id": results["id"]} | {n: spec[n] for n in OF_A_JOB if n in spec}))
    lacked = _lacked([results["objective"] or "val_accuracy"])
    rows = (dict(_cells(epoch, OF_EPOCHS)) | job for epoch in results["epochs"])
    logged = (metric.name for metric in users_metrics(results["epochs"]))
    return _sheet([*_columns(Epoch, {*lacked, "breakdown"}), *logged, *job], rows)


def boards_sheet(boards: Sequence[Json]) -> Sheet:
    shared = (*OF_A_RANKING, "task")
    rows = [
        dict(_cells({"board": board["key"]} | {n: board[n] for n in shared})) | _entry_row(entry)
        for board in boards
        for entry in board["entries"]
    ]
    lacked = _lacked([board["objective"] for board in boards] or ["val_accuracy"])
    return _sheet(["board", *shared, *_entry_columns(Entry, lacked, rows)], rows)


def ranking_sheet(study: Json, *, overall_only: bool = False) -> Sheet:
    """Give a row for each entry. A suite has each problem's rows, then the overall ones."""
    rankings = _rankings(study, overall_only)
    rows = [
        {"problem": OVERALL if problem is None else problem}
        | dict(_cells({name: ranking[name] for name in OF_A_RANKING if problem is not None}))
        | _entry_row(entry)
        for problem, ranking in rankings
        for entry in ranking["entries"]
    ]
    lacked = _lacked([own_objective(each) for each in study.get("problems") or [study]])
    suite = ["problem", *_bounds("score")] if study.get("problems") else []
    own = _entry_columns(StudyEntry, {*lacked, "score"}, rows)
    return _sheet(["name", *suite, *OF_A_RANKING, *own], rows)


def pairs_sheet(study: Json, *, overall_only: bool = False) -> Sheet:
    rows = [
        {"problem": OVERALL if problem is None else problem}
        | {"rank_by": "score" if problem is None else ranking["rank_by"]}
        | dict(_cells(pair))
        for problem, ranking in _rankings(study, overall_only)
        for pair in ranking["pairs"]
    ]
    suite = ["problem"] if study.get("problems") else []
    own = _own_columns(rows)
    return _sheet(
        ["first", "second", *suite, "rank_by", "distinguishable", *_columns(Pair), *own], rows
    )


def to_csv(sheet: Sheet) -> str:
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n")
    writer.writerow(map(_harmless, sheet.columns))
    writer.writerows([_harmless(row.get(name)) for name in sheet.columns] for row in sheet.rows)
    return output.getvalue()


def _harmless(value: Any) -> Any:
    """Keep text from running as a formula in a spreadsheet."""
    if isinstance(value, list | dict):
        value = _one_value(value)
    return FORMULA_START.sub(r"\1'", printable(value)) if isinstance(value, str) else value


def _sheet(columns: Iterable[str], rows: Iterable[Json]) -> Sheet:
    kept = list(dict.fromkeys(columns))
    return Sheet(kept, [{name: _one_value(row.get(name)) for name in kept} for row in rows])


def _one_value(value: Any) -> Any:
    if isinstance(value, list):
        return " ".join(map(str, value)) or None
    return json.dumps(value) if isinstance(value, dict) else value


def _rankings(study: Json, overall_only: bool) -> list[tuple[str | None, Json]]:
    """List a study's rankings, each with its problem's name. A suite's overall one has none."""
    if not study.get("problems"):
        return [(study["dataset"], study)]
    problems = [] if overall_only else study["problems"]
    return [*((each["name"], each) for each in problems), (None, study)]


def _lacked(objectives: Collection[Objective]) -> set[str]:
    """Name the metrics that none of these problems has."""
    return {name for name in METRICS if all(why_unavailable(name, each) for each in objectives)}


def _bounds(name: str) -> list[str]:
    return [name + suffix for suffix in BOUNDS.values()]


def _columns(model: type[BaseModel], without: Container[str] = ()) -> Iterator[str]:
    for name, field in described(model).items():
        parts = getattr(field.kind, "model_fields", {})
        if name in without:
            continue
        if parts.keys() == BOUNDS.keys():
            yield from _bounds(name)
        else:
            yield from map(OF_EPOCHS[name].format, parts) if name in OF_EPOCHS else [name]


def _cells(record: Json, spread: dict[str, str] = SPREAD) -> Iterator[tuple[str, Any]]:
    for name, value in record.items():
        if isinstance(value, dict) and value.keys() == BOUNDS.keys():
            yield from ((name + suffix, value[bound]) for bound, suffix in BOUNDS.items())
        elif name in MAPPINGS:
            yield name, written_mapping(value or {}) or None
        elif name in spread:
            yield from _cells({spread[name].format(k): v for k, v in (value or {}).items()})
        elif name.startswith("hp_") and isinstance(value, list | tuple):
            # The items are named as in a study's ranges.
            yield from _cells({f"{name}.{index}": item for index, item in enumerate(value)})
        else:
            yield name, value


def _entry_columns(model: type[Entry], without: set[str], rows: Sequence[Json]) -> list[str]:
    penalised = [column for name in PENALISED.values() for column in _bounds(name)]
    keywords = sorted({name for row in rows for name in row if name.startswith("hp_")})
    usual = _columns(model, {*without, *NOT_COLUMNS})
    return ["rank", "optimizer", *usual, *_own_columns(rows), *penalised, *keywords]


def _own_columns(rows: Sequence[Json]) -> list[str]:
    """Name the columns of a `Problem`'s own scores, each of which has its two bounds."""
    names = dict.fromkeys(name for row in rows for name in row if OWN_SCORE.fullmatch(name))
    return [c for n in names if n not in METRICS and f"{n}_low" in names for c in _bounds(n)]


def _entry_row(entry: Json) -> Json:
    """Flatten an entry. Its costs to the target are those that the pages show."""
    fields = entry | {
        "findings": [f"{kind}:{seeds}" for kind, seeds in entry["findings"].items()],
        "ranges": assignments({path: span(each) for path, each in entry["ranges"].items()}) or None,
    }
    for name, reached in WHEN_REACHED.items():
        fields |= {name: entry[reached], PENALISED[name]: entry[name]}
    row = dict(_cells(fields))
    # Until a search has a winner, the values that it varies hold defaults that never ran.
    for path in entry["ranges"].keys() - entry["chosen"].keys():
        keywords = [name for name in row if f"{name}.".startswith(f"hp_{path}.")]
        row |= dict.fromkeys(keywords or row.keys() & {path})
    return row
