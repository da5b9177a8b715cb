"""Reads JSON: a record on each line, a list of records or of each measure, or a trainer's state."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import zip_longest
from typing import Any

from app.logs.columns import listed
from app.logs.formats.printed import split_stamp
from app.logs.names import is_score, split_of, words_of
from app.logs.table import LogError, Table, TableBuilder, Wanted, lines_of

MAX_DEPTH = 3
OPENING = re.compile(r'\s*(?:\{\s*"|\[\s*[{\]])')
PRINTED_HISTORY = re.compile(r"\s*\{'[^'\n]{1,200}': \[")  # `str(history.history)`


def read_document(text: str, wanted: Wanted) -> Table | None:
    """Read the text if all of it is one JSON value."""
    if PRINTED_HISTORY.match(text) and text.count("{") == 1:
        text = re.sub(r"\b(nan|inf)\b", r'"\1"', text.replace("'", '"'))
    if not OPENING.match(text):
        return None
    try:
        document = json.loads(text)
    except json.JSONDecodeError as error:
        if error.msg == "Extra data":
            return None
        problem = f"{error.msg} at line {error.lineno:,}, column {error.colno}"
    except (RecursionError, ValueError):
        problem = "it is nested too deeply, or has a number of thousands of digits"
    else:
        return from_object(document, wanted)
    raise LogError(f"it is not valid JSON: {problem}")


def read_lines(text: str, wanted: Wanted) -> Table:
    return _tabulate(_each_line(text), wanted, "JSON lines", text)


def _each_line(text: str) -> Iterator[tuple[int, Any]]:
    """Yield each line's number and record, after any time or level that a logger put before it."""
    decode = json.JSONDecoder().raw_decode
    for number, line in enumerate(lines_of(text), 1):
        try:
            record = decode(line[(start := line.index("{")) :])[0]
        except (RecursionError, ValueError):
            continue
        stamp = split_stamp(line[:start])[0] if start else None
        yield number, {"timestamp": stamp} | record if stamp else record


def from_object(log: Any, wanted: Wanted) -> Table:
    """Make a table of parsed JSON or of Python's own: a list of records, or a mapping of lists."""
    if isinstance(log, Mapping):
        if isinstance(history := log.get("log_history"), list):
            return _tabulate(enumerate(history, 1), wanted, "JSON of Hugging Face's trainer")
        if isinstance(log.get("columns"), list) and isinstance(log.get("data"), list):
            rows = (row for row in log["data"] if isinstance(row, list))
            log = [dict(zip(map(str, log["columns"]), row, strict=False)) for row in rows]
        else:
            records, left = _rows_within(log)
            table = _tabulate(enumerate(records, 1), wanted, "JSON")
            if scores := list(filter(is_score, left)):
                table.notes.append(f"Lists of another length were not used: {listed(scores)}.")
            return table
    if not isinstance(log, list | tuple):
        raise LogError("it holds neither a list of records nor a list for each measure")
    return _tabulate(enumerate(log, 1), wanted, "JSON")


def _rows_within(log: Mapping[str, Any]) -> tuple[list[Any], list[str]]:
    """Find a mapping's records, and name the lists in it that have no place among them.

    It may have a list of records for each run or split, or a list for each measure, or be a record.
    """
    if isinstance(log.get("history"), Mapping):
        log = log["history"]
    lists = dict(_lists(log, "", MAX_DEPTH))
    nested = {name: rows for name, rows in lists.items() if isinstance(rows[0], Mapping)}
    scored = {name: rows for name, rows in nested.items() if _has_score(rows)}
    if len(scored) > 1 and "epochs" not in scored:
        label = "split" if all(split_of(words_of(name)) for name in scored) else "run"
        parts = ((name, row) for name, rows in scored.items() for row in rows)
        return [
            {label: name, **row} if isinstance(row, Mapping) else row for name, row in parts
        ], []
    if nested and not any(is_score(name) for name in lists.keys() - nested.keys()):
        return nested.get("epochs") or max((scored or nested).values(), key=len), []
    if not lists:
        return [log], []
    # Lists of other lengths are of steps or of settings, and cannot be laid beside the rest.
    lengths = [len(values) for values in lists.values()]
    usual = max(lengths, key=lambda length: (length > 1, lengths.count(length), length))
    columns = {name: values for name, values in lists.items() if abs(len(values) - usual) <= 1}
    rows = [dict(zip(columns, row, strict=True)) for row in zip_longest(*columns.values())]
    return rows, [name for name in lists if name not in columns]


def _lists(log: Mapping[str, Any], prefix: str, depth: int) -> Iterator[tuple[str, list[Any]]]:
    for name, value in log.items():
        if values := _as_list(value):
            yield f"{prefix}{name}", values
        elif isinstance(value, Mapping) and depth:
            yield from _lists(value, f"{prefix}{name}/", depth - 1)


def _has_score(rows: list[Any]) -> bool:
    return len(rows) > 1 and any(is_score(name) for name, _ in _flattened(rows[0], "", MAX_DEPTH))


def _as_list(value: Any) -> list[Any] | None:
    """Convert a sequence, an array, a tensor or a numbered column of pandas to a list."""
    if isinstance(value, Mapping):
        return list(value.values()) if "0" in value or 0 in value else None
    value = value.tolist() if hasattr(value, "tolist") else value
    return list(value) if isinstance(value, list | tuple | range) else None


def _tabulate(
    records: Iterable[tuple[int, Any]], wanted: Wanted, format: str, text: str = ""
) -> Table:
    builder = TableBuilder(wanted)
    for number, record in records:
        if not isinstance(record, dict):
            raise LogError(f"row {number:,} is not an object with named values")
        if dict in map(type, record.values()):
            record = dict(_flattened(record, "", MAX_DEPTH))
        if None in record.values():  # a name such as `reward` means nothing without a number
            record = {k: v for k, v in record.items() if v is not None or wanted(str(k))}
        builder.add(builder.shape(tuple(map(str, record))), list(record.values()), number)
    return builder.table(format, text)


def _flattened(record: dict[Any, Any], prefix: str, depth: int) -> Iterator[tuple[str, Any]]:
    for name, value in record.items():
        if not isinstance(value, dict):
            yield f"{prefix}{name}", value
        elif depth:
            yield from _flattened(value, f"{prefix}{name}/", depth - 1)
