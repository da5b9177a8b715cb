"""Reshapes a table so that it has one column for each measure, and no footer."""

import numpy as np

from app.logs.names import KEY, SPLIT, role_of, split_of, words_of
from app.logs.table import Table, check_size

FOOTER_ROWS = 10


def straighten(table: Table) -> None:
    """Drop a footer, and give each measure and split its own column."""
    _drop_footer(table)
    by_name = {name.lower(): name for name in table.values}
    key = next(filter(None, map(by_name.get, KEY)), None)
    if key and "value" in by_name:
        _spread(table, key, by_name["value"], "{label}")
    for name in filter(None, map(by_name.get, SPLIT)):
        if any(split_of(words_of(label)) for label in table.labels.get(name, ())):
            for measure in list(table.values):
                is_measure = role_of(measure) in ("train_loss", "val_accuracy", "seconds")
                if is_measure and not split_of(words_of(measure)):
                    _spread(table, name, measure, "{label}/{name}")
            break


def _drop_footer(table: Table) -> None:
    """Drop totals and remarks under a table, which have words where the epoch or step should be."""
    name = next((name for name in table.values if role_of(name) in ("epoch", "step")), None)
    if name not in table.texts or not table.text:
        return
    first = min(table.texts[name])
    is_below = table.lines >= first
    if is_below.sum() <= FOOTER_ROWS and np.isnan(table.values[name][is_below]).all():
        table.notes.append(f"The rows from line {first:,} on were left out, as a footer.")
        table.keep(~is_below)
        for column, texts in table.texts.items():
            table.texts[column] = {line: text for line, text in texts.items() if line < first}


def _spread(table: Table, by: str, name: str, pattern: str) -> None:
    """Replace a column with one for each label that its rows have in the column `by`."""
    labels, values, texts = table.labels.get(by, {}), table.values.pop(name), table.texts.get(name)
    check_size(columns=len(table.names) + len(labels), cells=len(table) * len(labels))
    table.names.remove(name)
    for label, code in labels.items():
        own, rows = pattern.format(label=label, name=name), table.values[by] == code
        table.values[own] = np.where(rows, values, np.nan)
        table.names.append(own)
        table.units |= {own: table.units[name]} if name in table.units else {}
        if texts:
            table.texts[own] = {n: texts[n] for n in np.intersect1d(list(texts), table.lines[rows])}
