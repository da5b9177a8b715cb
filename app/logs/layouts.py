"""Reshapes a table so that it holds one run, with one column for each measure."""

from collections.abc import Sequence
from typing import Any

from app.logs.names import meaning_of, split_of, words_of
from app.logs.table import Cells, Table, check_size

RUN = ("run", "run_id", "run_name", "job_id", "trial", "seed", "fold", "optimizer")
SPLIT = ("split", "phase", "mode", "stage", "set", "subset", "dataset")
KEY = ("metric", "key", "tag", "name", "variable", "metric_name")
VALUE = "value"
FOOTER_ROWS = 10


def shapes_the_table(name: str) -> bool:
    """Tell whether a column says which run, split or measure a row is of, or holds its value."""
    return name.lower() in (*RUN, *SPLIT, *KEY, VALUE)


def straighten(table: Table) -> None:
    """Drop a footer, keep only the last run, and give each measure and split its own column."""
    _drop_footer(table)
    by_name = {name.lower(): name for name in table.cells}
    for name in filter(None, map(by_name.get, RUN)):
        _keep_last_run(table, name)
    key = next(filter(None, map(by_name.get, KEY)), None)
    if key and VALUE in by_name:
        _spread(table, table.cells[key], by_name[VALUE], "{label}")
    for name in filter(None, map(by_name.get, SPLIT)):
        labels = table.cells[name]
        if any(split_of(words_of(label)) for label in set(map(str, labels))):
            for measure in [n for n in table.cells if _lacks_split(n)]:
                _spread(table, labels, measure, "{label}/{name}")
            break


def _drop_footer(table: Table) -> None:
    """Drop totals and remarks under a table, which have words where the epoch or step should be."""
    counts = [n for n in table.cells if (m := meaning_of(n)) and m.role in ("epoch", "step")]
    if table.lines is None or not counts:
        return
    cells, last = Cells(table), range(max(1, len(table) - FOOTER_ROWS), len(table))
    worded = [row for row in last if cells.is_text(counts[0], row)]
    is_numbered = [row for row in last if row not in worded and table.cells[counts[0]][row]]
    if worded and worded[0] > max(is_numbered, default=0):
        table.notes.append(f"The rows from {table.place(worded[0])} on were left out, as a footer.")
        table.keep(range(worded[0]))


def _keep_last_run(table: Table, name: str) -> None:
    labels = [str(label) for label in table.cells[name]]
    runs = [label for label in dict.fromkeys(labels) if label.strip() not in ("", "None")]
    if 1 < len(runs) <= len(labels) // 2:
        table.keep([row for row, label in enumerate(labels) if label == runs[-1]])
        table.notes.append(
            f"The log has {len(runs):,} runs, by its column {name!r}. "
            f"Only the last, {runs[-1][:60]!r}, was judged."
        )


def _lacks_split(name: str) -> bool:
    meaning = meaning_of(name)
    is_measure = meaning and meaning.role in ("train_loss", "val_accuracy", "seconds")
    return bool(is_measure and not split_of(words_of(name)))


def _spread(table: Table, labels: Sequence[Any], name: str, pattern: str) -> None:
    """Replace a column with one for each label that its rows have."""
    columns: dict[str, list[Any]] = {}
    values = table.cells.pop(name)
    for row, (label, value) in enumerate(zip(map(str, labels), values, strict=True)):
        if label not in columns:
            check_size(len(values), len(columns))
            columns[label] = [None] * len(values)
        columns[label][row] = value
    spread = {pattern.format(label=label.strip(), name=name): c for label, c in columns.items()}
    table.cells.update(spread)
    table.names = [other for other in table.names if other != name] + list(spread)
