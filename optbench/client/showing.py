"""Results as tables in a terminal and a notebook, and as DataFrames."""

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar, cast

from optbench.views.wording import Json

if TYPE_CHECKING:
    from pandas import DataFrame

    from optbench.views.table import Table

Row = TypeVar("Row")
INTERVAL = {"mean": "", "low": "_low", "high": "_high"}
# The columns that these spread into are named as in the CSV exports.
SPREAD = {
    "hyperparameters": "hp_{}",
    "phases": "{}_seconds",
    "spec": "{}",
    "values": "hp_{}",
}


class Shown:
    """Displays as its tables."""

    def _tables(self) -> list["Table"]:
        raise NotImplementedError

    def __repr__(self) -> str:
        from optbench.views.render.text import to_text

        return to_text(self._tables())

    def _repr_html_(self) -> str:
        from optbench.views.render.html import to_html

        return to_html(self._tables())


class Rows(Shown, list[Row]):
    """A list of records that displays as a table."""

    def __init__(self, rows: Iterable[Row], table: Callable[[list[Any]], "Table"]) -> None:
        super().__init__(rows)
        self._table = table

    def _tables(self) -> list["Table"]:
        return [self._table(self)]

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)

    def to_pandas(self) -> "DataFrame":
        return to_frame(cast(list[Json], self))


def to_frame(rows: Iterable[Json]) -> "DataFrame":
    """An interval becomes `NAME`, `NAME_low` and `NAME_high`, and a hyperparameter `hp_NAME`."""
    try:
        import pandas
    except ImportError as error:
        message = "to_pandas() needs pandas: install it with `pip install pandas`"
        raise ImportError(message, name="pandas") from error
    return pandas.DataFrame([dict(_columns(row)) for row in rows])


def _columns(row: Json) -> Iterator[tuple[str, Any]]:
    for name, value in row.items():
        if isinstance(value, dict) and value.keys() == INTERVAL.keys():
            for bound, suffix in INTERVAL.items():
                yield name + suffix, float("nan") if value[bound] is None else value[bound]
        elif name in SPREAD:
            yield from _columns({SPREAD[name].format(k): v for k, v in (value or {}).items()})
        elif name == "evidence" and "epoch" in row:
            yield from value.items()
        elif name.startswith("hp_") and isinstance(value, list):
            yield from ((f"{name}.{index}", item) for index, item in enumerate(value))
        else:
            yield name, value
