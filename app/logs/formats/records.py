"""Reads JSON: a record on each line, a list of records or of each measure, or a trainer's state."""

import json
from collections.abc import Iterable, Iterator, Mapping
from itertools import zip_longest
from typing import Any

from app.logs.table import LogError, Table, TableBuilder, Wanted, check_size

MAX_DEPTH = 3


def read(text: str, wanted: Wanted) -> Table:
    try:
        document = json.loads(text)
    except json.JSONDecodeError as error:
        problem = f"{error.msg} at line {error.lineno:,}, column {error.colno}"
    except (RecursionError, ValueError):
        problem = "it is nested too deeply, or has a number of thousands of digits"
    else:
        return from_object(document, wanted)
    check_size(text.count("\n") - 1)
    lines: list[int] = []
    skipped: list[int] = []
    table = _tabulate(_each_line(text, lines, skipped), wanted, "JSON lines")
    if len(skipped) > len(lines) or not lines:
        raise LogError(f"it is not valid JSON: {problem}")
    if skipped:
        more = f", and {len(skipped) - 1:,} more" if skipped[1:] else ""
        table.notes.append(f"Left out, as not a JSON object: line {skipped[0]:,}{more}.")
    table.lines = lines
    return table


def _each_line(text: str, lines: list[int], skipped: list[int]) -> Iterator[Mapping[str, Any]]:
    """Yield each line's record, after any time or level that a logger put before it.

    The numbers of the lines are added to `lines` if they have a record, and else to `skipped`.
    """
    decode = json.JSONDecoder().raw_decode
    for number, line in enumerate(text.splitlines(), 1):
        try:
            record, _ = decode(line[line.index("{") :])
        except (RecursionError, ValueError):
            if line.strip():
                skipped.append(number)
        else:
            lines.append(number)
            yield record


def from_object(log: Any, wanted: Wanted) -> Table:
    """Make a table of parsed JSON or of Python's own: a list of records, or a mapping of lists."""
    if isinstance(log, Mapping):
        if isinstance(history := log.get("log_history"), list):
            return _tabulate(history, wanted, "Hugging Face trainer state")
        if isinstance(log.get("columns"), list) and isinstance(log.get("data"), list):
            rows = (row for row in log["data"] if isinstance(row, list))
            log = [dict(zip(map(str, log["columns"]), row, strict=False)) for row in rows]
        else:
            log = _rows_within(log)
    if not isinstance(log, list | tuple):
        raise LogError("it holds neither a list of records nor a list for each measure")
    return _tabulate(log, wanted, "JSON")


def _rows_within(log: Mapping[str, Any]) -> list[Any]:
    """Find the records in a mapping: a list of them, a list for each measure, or itself."""
    if isinstance(log.get("history"), Mapping):
        log = log["history"]
    lists = {name: values for name, value in log.items() if (values := _as_list(value))}
    if nested := [rows for rows in lists.values() if isinstance(rows[0], Mapping)]:
        return max(nested, key=len) if "epochs" not in lists else lists["epochs"]
    if not lists:
        return [log]
    # Lists of other lengths are of steps or of settings, and cannot be laid beside the rest.
    lengths = [len(values) for values in lists.values()]
    usual = max(lengths, key=lambda length: (length > 1, lengths.count(length), length))
    columns = {name: values for name, values in lists.items() if abs(len(values) - usual) <= 1}
    return [dict(zip(columns, row, strict=True)) for row in zip_longest(*columns.values())]


def _as_list(value: Any) -> list[Any] | None:
    """Convert a sequence, an array, a tensor or a numbered column of pandas to a list."""
    if isinstance(value, Mapping):
        return list(value.values()) if "0" in value or 0 in value else None
    value = value.tolist() if hasattr(value, "tolist") else value
    return list(value) if isinstance(value, list | tuple | range) else None


def _tabulate(records: Iterable[Any], wanted: Wanted, format: str) -> Table:
    builder = TableBuilder(wanted)
    for record in records:
        if not isinstance(record, dict):
            raise LogError(f"row {builder.rows + 1:,} is not an object with named values")
        _add(builder, record, "", MAX_DEPTH)
        builder.end_row()
    return builder.table(format)


def _add(builder: TableBuilder, record: dict[Any, Any], prefix: str, depth: int) -> None:
    for name, value in record.items():
        if not isinstance(value, dict):
            builder.add(f"{prefix}{name}", value)
        elif depth:
            _add(builder, value, f"{prefix}{name}/", depth - 1)
