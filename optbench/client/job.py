"""One training run."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from optbench.client import records
from optbench.client.connection import Connection
from optbench.client.records import Record, is_active, wrap
from optbench.client.session import Session
from optbench.client.showing import Rows, Shown, to_frame
from optbench.client.work import Work
from optbench.views.wording import Json

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from pandas import DataFrame

    from optbench.schema.findings import Finding
    from optbench.schema.measures import Epoch
    from optbench.views.sheets import Sheet
    from optbench.views.table import Table


class Results(Shown, Record, records.Results):
    """A job's epochs so far, and what got worse."""

    _spec: Json

    @property
    def epochs(self) -> "Rows[Epoch]":
        return Rows(wrap("Epoch", self["epochs"]), self._epochs_table, self._epochs_sheet)

    @property
    def findings(self) -> "Rows[Finding]":
        return Rows(wrap("Finding", self["findings"]), self._findings_table)

    def _epochs_table(self, epochs: list[Json]) -> "Table":
        from optbench.views.listings import epochs_table

        return epochs_table(epochs, self["objective"])

    def _epochs_sheet(self, epochs: list[Json]) -> "Sheet":
        from optbench.views.sheets import epochs_sheet

        return epochs_sheet(self | {"epochs": epochs}, self._spec)

    def _findings_table(self, findings: list[Json]) -> "Table":
        from optbench.views.listings import findings_table

        return findings_table(findings, self)

    def _tables(self) -> list["Table"]:
        return [*self.epochs._tables(), *self.findings._tables()]


class Trace(Shown, Record, records.Trace):
    """The loss and each tensor's norms at a job's traced steps."""

    def to_pandas(self) -> "DataFrame":
        """A row for each step."""
        from optbench.views.inside import trace_sheet

        return to_frame(trace_sheet(self))

    def plot(
        self, measure: str = "loss", tensor: str | None = None, *, ax: "Axes | None" = None
    ) -> "Figure":
        """One `measure` by step, such as "gradient_norm", for one `tensor` or the whole model."""
        from optbench.views.charts.runs import NO_STEPS, trace_charts
        from optbench.views.render.figures import draw

        if measure not in (charts := trace_charts(self, tensor)):
            raise ValueError(f"a trace has no {measure!r}; choose from {', '.join(charts)}")
        chart = charts[measure]
        return draw(chart if chart.lines else chart._replace(caption=NO_STEPS), ax)

    def _tables(self) -> list["Table"]:
        from optbench.views.inside import trace_tables

        return trace_tables(self)


class Job(Work, records.Job):
    def __init__(self, session: Session, found: Mapping[str, Any]) -> None:
        super().__init__(found)
        self._session, self._path = session, f"/jobs/{found['id']}"
        self._final: Results | None = None

    @property
    def epochs(self) -> "Rows[Epoch]":
        return self.results().epochs

    @property
    def findings(self) -> "Rows[Finding]":
        return self.results().findings

    def wait(self, timeout: float | None = None) -> Self:
        super().wait(timeout).results()  # so that they are at hand once the client is closed
        return self

    def results(self, baseline: "Job | str | int | None" = None) -> Results:
        """Read its epochs and findings so far. `baseline` is a job to compare with."""
        if baseline is None and self._final:
            return self._final
        other = baseline.id if isinstance(baseline, Job) else baseline
        found = Results(self._session.get(f"{self._path}/results", baseline=other))
        found._spec = self["spec"]
        if baseline is None and not is_active(found):
            self._final = found
        return found

    def to_pandas(self) -> "DataFrame":
        """A row for each epoch."""
        return self.epochs.to_pandas()

    def plot(self, measure: str | None = None, *, ax: "Axes | None" = None) -> "Figure":
        """Its losses by epoch, or one `measure`, such as "gradient_norm" or a logged name."""
        from optbench.views.charts.runs import job_chart
        from optbench.views.render.figures import draw

        return draw(job_chart(self.results(), measure), ax)

    def export(self) -> str:
        """Give its epochs as CSV."""
        with self._session.connected() as connection:
            return connection.export(f"{self._path}/results", format="csv").decode()

    def trace(self) -> Trace:
        """Read the steps so far of a job that set `trace_every`."""
        return Trace(self._session.get(f"{self._path}/trace"))

    def log(self) -> str:
        """Read what it has printed so far, with the traceback of any error."""
        return str(self._session.get(f"{self._path}/log")["text"])

    def weights(self) -> bytes:
        """Download the final weights of a job that set `keep_weights`, as safetensors bytes."""
        with self._session.connected() as connection:
            return connection.export(f"{self._path}/weights")

    def save_weights(self, path: str | PathLike[str]) -> Path:
        """Download those weights into a file, without holding them in memory."""
        from optbench.client.transfer import save_download

        with self._session.connected() as connection:
            save_download(connection, f"{self._path}/weights", file := Path(path).expanduser())
        return file

    def _read(self, connection: Connection) -> Json:
        self.update(connection.get(self._path))
        return self

    def _tables(self) -> list["Table"]:
        from optbench.views.listings import jobs_table

        return [jobs_table([self]), *(self.results()._tables() if self.epochs_done else [])]
