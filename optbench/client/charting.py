"""Gathers what a study's figures show."""

from collections.abc import Sequence
from functools import cache, cached_property

from optbench.client.connection import Connection
from optbench.errors import UnsendableError
from optbench.schema.fields import unknown
from optbench.schema.leaderboard import Curves
from optbench.views.charts import MAX_LINES, Chart, studies, sweeps
from optbench.views.charts.studies import AXES, Against
from optbench.views.wording import Json

KINDS = ("curves", "time", "budget", "sensitivity", "sweep", "speedup", "rates")


class Charts:
    """Makes the charts of a study, or of one of a suite's problems."""

    def __init__(
        self,
        connection: Connection,
        study: Json,
        problem: str | int,
        entries: Sequence[str],
        against: Against | None = None,
    ) -> None:
        if against and against not in AXES:
            raise UnsendableError(unknown("axis", against, AXES))
        self._connection, self._study, self._against = connection, study, against
        self._table, self._places = _problem(study, problem), _places(study, entries)
        self._curves = cache(self._read_curves)

    def of_sweep(self) -> dict[str, Chart]:
        return sweeps.sweep_charts(self._study, self._places) if self._study["sweep"] else {}

    def every(self, measures: Sequence[str] = ()) -> dict[str, Chart]:
        """Make the problem's charts, by name, with curves of `measures`. Some may have no lines."""
        found = {"curves": self.one("curves")}
        found |= {f"curves-{name}": self.one("curves", measure=name) for name in measures}
        found |= {kind: self.one(kind) for kind in ("time", "budget")}
        if self._study["sweep"] and self._table["epochs"] == 1:  # they would have one point
            del found["curves"], found["time"]
        paths = studies.searched_names(self._table, self._places)
        for path in paths[:1] if self._study["sweep"] else paths:
            found[f"sensitivity-{path}"] = self.one("sensitivity", path)
        return found

    def one(self, kind: str, searched: str | None = None, measure: str | None = None) -> Chart:
        if kind not in KINDS:
            raise UnsendableError(unknown("figure", kind, KINDS))
        if kind == "budget":
            return studies.budget_chart(self._table, self._places)
        if kind in ("sweep", "speedup", "rates"):
            if found := [c for name, c in self.of_sweep().items() if name.startswith(kind)]:
                return found[0]
            needs = {"speedup": " of horizons and a baseline", "rates": " and searched rates"}
            raise UnsendableError(f"that figure needs a study with a sweep{needs.get(kind, '')}")
        if kind != "sensitivity":
            curves = self._curves(measure or self._table["objective"])
            against = "seconds" if kind == "time" else self._against
            shown = self._table, curves, self._keys, self._places
            return studies.curves_chart(*shown, against, self._context(against))
        paths = studies.searched_names(self._table, self._places) or [searched or "lr"]
        if searched and searched not in paths:
            raise UnsendableError(unknown("searched value", searched, paths))
        return studies.sensitivity_chart(
            self._table, self._places, searched or paths[0], self._trials
        )

    def _context(self, against: Against | None) -> int | None:
        if against != "tokens":
            return None
        for model in self._connection.get("/catalog")["models"]:
            if model["name"] == self._table["model"] and model["context"]:
                return int(model["context"])
        raise UnsendableError("only a model of text has tokens; choose examples")

    @cached_property
    def _trials(self) -> list[Json]:
        place = (self._study["problems"] or [self._table]).index(self._table)
        found = self._connection.get(f"/studies/{self._study['id']}/trials")["trials"]
        return studies.drawn_trials([trial for trial in found if trial["problem"] == place])

    @property
    def _keys(self) -> dict[str, str]:
        entries = self._table["entries"]
        return {e["name"]: e["key"] for e in entries if e["name"] in self._places and e["key"]}

    def _read_curves(self, measure: str) -> Curves:
        table = self._table
        if not self._keys:
            return Curves(measure=table["objective"], hardware=None, curves=[])
        found = self._connection.get(
            "/curves",
            board=table["board_key"],
            entry=list(self._keys.values()),
            measure=measure,
            hardware=table["hardware"],
            study=self._study["id"],
        )
        return Curves(**found)


def _problem(study: Json, wanted: str | int) -> Json:
    tables: list[Json] = study["problems"] or [study]
    for place, table in enumerate(tables):
        if wanted in (place, table.get("name")):
            return table
    choices = [table.get("name", "0") for table in tables]
    raise UnsendableError(unknown("problem", str(wanted), choices))


def _places(study: Json, wanted: Sequence[str]) -> dict[str, int]:
    """Give each entry to draw the line style that it has in all of a study's figures."""
    known = [entry["name"] for entry in study["entries"]]
    drawn = list(dict.fromkeys([wanted] if isinstance(wanted, str) else wanted))
    if len(drawn) > MAX_LINES:
        raise UnsendableError(f"a figure holds at most {MAX_LINES} entries")
    for name in drawn:
        if name not in known:
            raise UnsendableError(unknown("entry", name, known))
    return {name: place for place, name in enumerate(drawn or known[:MAX_LINES])}
