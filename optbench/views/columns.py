"""How the columns of the catalog's tables were read."""

from itertools import groupby

from optbench.views.table import Column, Table, figures, texts
from optbench.views.wording import Json, count

LONGEST_RUN = 40  # of columns that were read alike; more share one row


def columns_tables(catalog: Json) -> list[Table]:
    """Say how the columns of each table were read."""
    return [_columns_table(each) for each in catalog["datasets"] if each["kind"] == "table"]


def _columns_table(table: Json) -> Table:
    rows = []
    for _, alike in groupby(table["columns"], lambda column: _reading(column, table)):
        first, *others = run = list(alike)
        if len(others) < LONGEST_RUN:
            rows += [
                [each["name"], *_reading(each, table), f"{each['distinct']:,}"] for each in run
            ]
        else:
            span = f"{first['name']} to {others[-1]['name']} ({len(run):,} columns)"
            rows.append([span, *_reading(first, table), ""])
    columns = [
        Column(f"Column of {table['name']}", "name"),
        *texts("Read as", "Used as"),
        *figures("Missing", "Values"),
    ]
    notes = [] if table["target"] else ["The last column cannot be predicted: set predict."]
    return Table(f"Columns of {table['name']}", columns, rows, notes)


def _reading(column: Json, table: Json) -> list[str]:
    use = count(column["inputs"], "input") if column["inputs"] else "left out"
    use = f"target of {table['task']}" if column["name"] == table["target"] else use
    return [column["read_as"], use, f"{column['missing']:,}"]
