"""A comparison of optimizers."""

from collections.abc import Mapping, Sequence
from functools import cache, partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self, Unpack

from optbench.connection import Connection
from optbench.fields import Contender, Extension, Scoring, request_of
from optbench.rankings import StudyRanking, SuiteProblem
from optbench.records import Json, StudyHeader, StudyProgress, Trial
from optbench.session import Session
from optbench.showing import Rows
from optbench.work import Work

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from app.presentation.table import Table


class Study(Work, StudyRanking, StudyHeader):
    """A suite's `entries` and `pairs` are overall, and each of its `problems` has its own."""

    request: Json
    device: str
    progress: StudyProgress
    waiting: str | None
    spread: int
    looks: int
    error_rate: float
    verdict: str
    winner: str | None
    warnings: list[str]

    def __init__(self, session: Session, found: Mapping[str, Any], scoring: Scoring) -> None:
        super().__init__(found, cache(partial(session.get, "/catalog")))
        self._session, self._path, self._scoring = session, f"/studies/{found['id']}", scoring

    @property
    def problems(self) -> list[SuiteProblem]:
        return [SuiteProblem(each, self._catalog) for each in self["problems"]]

    def ranked(self, **scoring: Unpack[Scoring]) -> "Study":
        """The same study by another `rank_by`, `target` or `hardware`."""
        return Study(self._session, self._session.get(self._path, **scoring), scoring)

    def extend(
        self,
        optimizers: Sequence[Contender] = (),
        *,
        wait: bool = True,
        **fields: Unpack[Extension],
    ) -> Self:
        """Add optimizers, seeds or trials, or retune entries, and take up what was cancelled."""
        connection = self._session.connection
        extension = request_of({"optimizers": optimizers, **fields})
        self._session.check_new(extension["optimizers"])
        self.update(connection.submit(f"{self._path}/extend", extension, None))
        if any(self._scoring.values()):
            self._read(connection)
        self._session.run(self._path, self)
        return self.wait() if wait else self

    def list_trials(self) -> Rows[Trial]:
        """The tuning runs."""
        from app.presentation.listings import trials_table

        return Rows(map(Trial, self._session.get(f"{self._path}/trials")["trials"]), trials_table)

    def plot(
        self,
        kind: Literal["curves", "time", "budget", "sensitivity"] = "curves",
        *,
        measure: str | None = None,
        searched: str | None = None,
        problem: str | int = 0,
        entries: Sequence[str] = (),
        ax: "Axes | None" = None,
    ) -> "Figure":
        """One of the report's figures, on `ax` if it is given.

        `measure` is what "curves" and "time" show, and `searched` what "sensitivity" varies.
        `problem` is a name or a place among a suite's. `entries` are names; the best by default.
        """
        from app.exports.figures import draw
        from optbench.charting import Charts

        with self._session.connected() as connection:
            charts = Charts(connection, self, problem, entries, measure)
            return draw(charts.one(kind, searched), ax)

    def export(
        self,
        format: Literal["csv", "markdown", "latex"] = "csv",
        table: Literal["ranking", "pairs"] = "ranking",
    ) -> str:
        """`table` is which one a CSV holds. The other formats hold both."""
        with self._session.connected() as connection:
            query = {**self._scoring, "format": format, "table": table}
            return connection.export(self._path, **query).decode()

    def report(self, folder: str | PathLike[str], *, entries: Sequence[str] = ()) -> list[Path]:
        """Write its tables, figures, data, method and `study.yaml`. Returns the files."""
        from app.presentation.names import defaults_in
        from optbench.report import write_report

        with self._session.connected() as connection:
            defaults = defaults_in(connection.get("/catalog"))
            study = self._read(connection)
            return write_report(connection, study, defaults, Path(folder).expanduser(), entries)

    def _read(self, connection: Connection) -> Json:
        self.update(connection.get(self._path, **self._scoring))
        return self

    def _tables(self) -> list["Table"]:
        from app.presentation.conclusions import concluded_tables
        from app.presentation.pairs import MAX_PRINTED_PAIRS

        return concluded_tables(self, self._defaults(), MAX_PRINTED_PAIRS)
