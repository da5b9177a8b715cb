"""Describes a table as a job sees it, once `predict` has chosen the column to learn."""

import difflib
import re
import unicodedata
from contextlib import suppress

from app.catalog.info import ProblemError
from optbench.schema.catalog import ColumnInfo, TableInfo

FEWEST_TARGETS = 20
MAX_CLASSES = 1000
MAX_ENCODED = 500_000_000  # rows times inputs, which take 2 GB
HELD_OUT = 10  # one row in this many is for testing
LISTED_COLUMNS = 30
UNUSABLE = {"identifier": "identifiers", "text": "free text", "constant": "only one value, or none"}


def table_info(name: str, rows: int, columns: tuple[ColumnInfo, ...]) -> TableInfo:
    """Describe a table for its last column, or with no target if that cannot be predicted."""
    table = TableInfo(
        name=name,
        rows=rows,
        columns=columns,
        classes=0,
        train_size=rows - rows // HELD_OUT,
        test_size=rows // HELD_OUT,
        default_model="mlp",
    )
    with suppress(ProblemError):
        return predicting(table, None)
    return table


def predicting(table: TableInfo, predict: str | None) -> TableInfo:
    """Describe the table for this target: a column's name, perhaps followed by ` as numbers`."""
    column, has_classes = _target(table, predict)
    if column.read_as in UNUSABLE:
        which = "the column" if predict else "the last column,"
        raise ProblemError(
            f"{which} {column.name!r}{'' if predict else ','} cannot be predicted, as it holds "
            f"{UNUSABLE[column.read_as]}. {_choices(table)}"
        )
    if column.read_as == "category" and not has_classes:
        raise ProblemError(f"the column {column.name!r} holds categories, which are not numbers")
    if has_classes and not 2 <= column.distinct <= MAX_CLASSES:
        raise ProblemError(
            f"there must be from 2 to {MAX_CLASSES:,} classes, and {column.name!r} has "
            f"{column.distinct:,} different values"
        )
    if (rows := table.rows - column.missing) < FEWEST_TARGETS:
        raise ProblemError(
            f"only {rows} rows have a value of {column.name!r}, and {FEWEST_TARGETS} are needed"
        )
    if not (inputs := sum(each.inputs for each in table.columns if each is not column)):
        raise ProblemError(
            f"{table.name} has no column of numbers or categories to predict {column.name!r} from"
        )
    if rows * inputs > MAX_ENCODED:
        raise ProblemError(
            f"{table.name} has {rows:,} rows of {inputs:,} inputs, and the limit is "
            f"{MAX_ENCODED:,} numbers in all"
        )
    return table.model_copy(
        update={
            "target": column.name,
            "task": "classification" if has_classes else "regression",
            "classes": column.distinct if has_classes else 1,
            "train_size": rows - rows // HELD_OUT,
            "test_size": rows // HELD_OUT,
            **{"channels": 1, "height": 1, "width": inputs},
        }
    )


def spelling(table: TableInfo) -> str | None:
    """Write the `predict` that gives this description. Equal meanings are written alike."""
    column = next(each for each in table.columns if each.name == table.target)
    if column.has_classes != (table.task == "classification"):
        return f"{column.name} as {'numbers' if column.has_classes else 'classes'}"
    return None if column is table.columns[-1] else column.name


def _target(table: TableInfo, predict: str | None) -> tuple[ColumnInfo, bool]:
    """Find the column that `predict` names, and tell whether its values are to be classes."""
    if predict is None:
        return table.columns[-1], table.columns[-1].has_classes
    name = " ".join(unicodedata.normalize("NFC", predict).split())
    if column := _named(table, name):
        return column, column.has_classes
    found = re.fullmatch(r"(.+) as (?:(class(?:es)?)|numbers?)", name, re.IGNORECASE)
    if found and (column := _named(table, name := found[1])):
        return column, bool(found[2])
    close = difflib.get_close_matches(name[:100], [each.name for each in table.columns], n=1)
    hint = f" (did you mean {close[0]!r}?)" if close else ""
    raise ProblemError(f"{table.name} has no column {name[:100]!r}{hint}. {_choices(table)}")


def _named(table: TableInfo, name: str) -> ColumnInfo | None:
    exact = [each for each in table.columns if each.name == name]
    alike = exact or [each for each in table.columns if each.name.casefold() == name.casefold()]
    return alike[0] if len(alike) == 1 else None


def _choices(table: TableInfo) -> str:
    names = [each.name[:100] for each in table.columns if each.read_as not in UNUSABLE]
    more = len(names) - LISTED_COLUMNS
    listed = ", ".join(names[:LISTED_COLUMNS]) + (f" and {more:,} more" if more > 0 else "")
    return f"Set predict to one of {listed}" if names else "No column holds numbers or categories"
