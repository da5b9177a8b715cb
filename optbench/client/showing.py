"""Results as tables in a terminal and a notebook, and as DataFrames."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, TypeVar, cast

from optbench.views.wording import Json

if TYPE_CHECKING:
    from pandas import DataFrame

    from optbench.views.sheets import Sheet
    from optbench.views.table import Table

Row = TypeVar("Row")


class Shown:
    """Displays as its tables."""

    def _tables(self) -> list["Table"]:
        raise NotImplementedError

    def __repr__(self) -> str:
        from optbench.views.render.text import to_text

        return to_text(self._tables())

    def _repr_html_(self) -> str:
        from optbench.views.render.markup import to_html

        return to_html(self._tables())


class Rows(Shown, list[Row]):
    """A list of records that displays as a table. `sheet` flattens them as their CSV does."""

    def __init__(
        self,
        rows: Iterable[Row],
        table: Callable[[list[Any]], "Table"],
        sheet: Callable[[list[Any]], "Sheet"] | None = None,
    ) -> None:
        super().__init__(rows)
        self._table, self._sheet = table, sheet

    def _tables(self) -> list["Table"]:
        table = self._table(self)
        return [table if table.columns[0].kind == "rank" else table.shortened()]

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)

    def to_pandas(self) -> "DataFrame":
        from optbench.views.sheets import records_sheet

        return to_frame((self._sheet or records_sheet)(cast(list[Json], self)))


def to_frame(sheet: "Sheet") -> "DataFrame":
    try:
        import pandas
    except ImportError as error:
        message = "to_pandas() needs pandas: install it with `pip install pandas`"
        raise ImportError(message, name="pandas") from error
    # A missing value is NaN, as when pandas reads the CSV.
    rows = [{name: cell for name, cell in row.items() if cell is not None} for row in sheet.rows]
    return pandas.DataFrame(rows, columns=sheet.columns)
