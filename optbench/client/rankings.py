"""The ranked tables of studies and of the leaderboard."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from optbench.client import records
from optbench.client.entry import Buildable
from optbench.client.records import Record, wrap
from optbench.client.showing import Rows, Shown, to_frame
from optbench.errors import UnsendableError
from optbench.views.wording import Json

if TYPE_CHECKING:
    from pandas import DataFrame

    from optbench.schema.study_results import Pair
    from optbench.views.names import Defaults
    from optbench.views.sheets import Sheet
    from optbench.views.table import Table


class Entry(Buildable, records.Entry):
    pass


class StudyEntry(Buildable, records.StudyEntry):
    pass


class Ranked(Shown, Record):
    """Ranked entries. `catalog` gives the optimizers' defaults, which a table leaves unsaid."""

    def __init__(self, found: Mapping[str, Any], catalog: Callable[[], Json]) -> None:
        super().__init__(found)
        self._catalog = catalog

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)

    def _defaults(self) -> "Defaults":
        from optbench.views.names import defaults_in

        return defaults_in(self._catalog())

    def _ranking(self, entries: list[Json]) -> "Table":
        from optbench.views.ranking import ranked_table
        from optbench.views.study import overall_table

        ranked, defaults = self | {"entries": entries}, self._defaults()
        if self.get("problems"):
            return overall_table(ranked, defaults)
        return ranked_table(ranked, defaults, narrow=True)

    def _tables(self) -> list["Table"]:
        return [self._ranking(self["entries"])]


class Board(Ranked, records.Board):
    @property
    def entries(self) -> "Rows[Entry]":
        entries = (Entry(each, self["epochs"]) for each in self["entries"])
        return Rows(entries, self._ranking, self._entries_sheet)

    def to_pandas(self) -> "DataFrame":
        return self.entries.to_pandas()

    def _entries_sheet(self, entries: list[Json]) -> "Sheet":
        from optbench.views.sheets import boards_sheet

        return boards_sheet([self | {"entries": entries}])


class StudyRanking(Ranked):
    @property
    def entries(self) -> "Rows[StudyEntry]":
        """List the entries, the best first."""
        epochs = None if self.get("problems") else self["epochs"]
        entries = (StudyEntry(each, epochs) for each in self["entries"])
        return Rows(entries, self._ranking, self._entries_sheet)

    def entry(self, name: str) -> StudyEntry:
        """Get the entry of this name."""
        from optbench.schema.fields import unknown

        by_name = {each["name"]: each for each in self.entries}
        if name not in by_name:
            raise UnsendableError(unknown("entry", name, by_name))
        return by_name[name]

    @property
    def pairs(self) -> "Rows[Pair]":
        return Rows(wrap("Pair", self["pairs"]), self._pairs, self._pairs_sheet)

    def to_pandas(self) -> "DataFrame":
        """Give a row for each entry. A suite has each `problem`'s rows, then the overall ones."""
        from optbench.views.sheets import ranking_sheet

        return to_frame(ranking_sheet(self))

    def _entries_sheet(self, entries: list[Json]) -> "Sheet":
        from optbench.views.sheets import ranking_sheet

        return ranking_sheet(self | {"entries": entries}, overall_only=True)

    def _pairs_sheet(self, pairs: list[Json]) -> "Sheet":
        from optbench.views.sheets import pairs_sheet

        return pairs_sheet(self | {"pairs": pairs}, overall_only=True)

    def _pairs(self, pairs: list[Json]) -> "Table":
        from optbench.views.study import pairs_table

        return pairs_table(self | {"pairs": pairs})


class SuiteProblem(StudyRanking, records.SuiteTable):
    pass


class Leaderboard(Shown, Record, records.Leaderboard):
    def __init__(self, found: Mapping[str, Any], catalog: Json) -> None:
        super().__init__(found)
        self._catalog = catalog

    @property
    def boards(self) -> list[Board]:
        return [Board(each, self._catalog.copy) for each in self["boards"]]

    def to_pandas(self) -> "DataFrame":
        """Give a row for each entry of each board."""
        from optbench.views.sheets import boards_sheet

        return to_frame(boards_sheet(self["boards"]))

    def _tables(self) -> list["Table"]:
        return [table for board in self.boards for table in board._tables()]
