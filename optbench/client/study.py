"""A comparison of optimizers."""

from collections.abc import Mapping, Sequence
from functools import cache, partial
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

from optbench.client import records
from optbench.client.connection import Connection
from optbench.client.rankings import StudyRanking, SuiteProblem
from optbench.client.records import Contender, request_of, with_fields_of, wrap
from optbench.client.session import Session
from optbench.client.showing import Rows
from optbench.client.work import Work
from optbench.views.wording import Json

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from optbench.schema.study_results import Trial
    from optbench.views.charts.studies import Against
    from optbench.views.table import Table


class Study(Work, StudyRanking, records.Study):
    """A suite's `entries` and `pairs` are overall, and each of its `problems` has its own."""

    def __init__(self, session: Session, found: Mapping[str, Any], scoring: Json) -> None:
        super().__init__(found, cache(partial(session.get, "/catalog")))
        self._session, self._path, self._scoring = session, f"/studies/{found['id']}", scoring

    @property
    def problems(self) -> list[SuiteProblem]:
        return [SuiteProblem(each, self._catalog) for each in self["problems"]]

    @with_fields_of("Scoring")
    def ranked(self, **scoring: Any) -> "Study":
        """Read the same study, ranked by another measure, target or hardware."""
        return Study(self._session, self._session.get(self._path, **scoring), scoring)

    @with_fields_of("Extension")
    def extend(
        self,
        optimizers: Sequence[Contender] = (),
        *,
        wait: bool = True,
        **fields: Any,
    ) -> Self:
        """Add optimizers, seeds or trials, or retune entries, and take up what was cancelled."""
        connection = self._session.connection
        taken = [entry["name"] for entry in self["entries"]]
        extension = self._session.sendable(request_of({"optimizers": optimizers, **fields}), taken)
        self.update(connection.submit(f"{self._path}/extend", extension, None))
        if any(self._scoring.values()):
            self._read(connection)
        self._session.run(self._path, self)
        return self.wait() if wait else self

    def list_trials(self) -> "Rows[Trial]":
        """The tuning runs."""
        from optbench.views.listings import trials_table

        return Rows(
            wrap("Trial", self._session.get(f"{self._path}/trials")["trials"]), trials_table
        )

    def plot(
        self,
        kind: Literal[
            "curves", "time", "budget", "sensitivity", "sweep", "speedup", "rates"
        ] = "curves",
        *,
        against: "Against | None" = None,
        measure: str | None = None,
        searched: str | None = None,
        problem: str | int = 0,
        entries: Sequence[str] = (),
        ax: "Axes | None" = None,
    ) -> "Figure":
        """One of the report's figures, on `ax` if it is given.

        `measure` is what "curves" and "time" show, and `searched` what "sensitivity" varies.
        `against` is the axis of "curves". "rates" overlays a sweep's values for the first entry.
        `problem` is a name or a place among a suite's. `entries` are names; the best by default.
        """
        from optbench.client.charting import Charts
        from optbench.views.render.figures import draw

        with self._session.connected() as connection:
            charts = Charts(connection, self, problem, entries, against)
            return draw(charts.one(kind, searched, measure), ax)

    def export(
        self,
        format: Literal["csv", "markdown", "latex"] = "csv",
        table: Literal["ranking", "pairs"] = "ranking",
    ) -> str:
        """Give its tables as text. A CSV holds one `table`, and the other formats hold both."""
        with self._session.connected() as connection:
            query = {**self._scoring, "format": format, "table": table}
            return connection.export(self._path, **query).decode()

    def report(
        self,
        folder: str | PathLike[str],
        *,
        entries: Sequence[str] = (),
        measure: str | Sequence[str] = (),
        against: "Against | None" = None,
    ) -> list[Path]:
        """Write its tables, figures, data, method and `study.yaml`. Returns the files.

        Each `measure` gets curves beside the objective's, and `against` is their axis.
        """
        from optbench.client.report import write_report
        from optbench.views.names import defaults_in

        with self._session.connected() as connection:
            defaults = defaults_in(connection.get("/catalog"))
            study = self._read(connection)
            drawn = entries, [measure] if isinstance(measure, str) else measure, against
            return write_report(connection, study, defaults, Path(folder).expanduser(), *drawn)

    def _read(self, connection: Connection) -> Json:
        self.update(connection.get(self._path, **self._scoring))
        return self

    def _tables(self) -> list["Table"]:
        from optbench.views.study import concluded_tables

        return concluded_tables(self, self._defaults(), narrow=True)
