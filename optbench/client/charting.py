"""Gathers what a study's figures show."""

from collections.abc import Sequence
from functools import cached_property

from optbench.client.connection import Connection
from optbench.errors import UnsendableError
from optbench.schema.fields import unknown
from optbench.schema.leaderboard import Curves
from optbench.views.charts import MAX_LINES, Chart, studies
from optbench.views.wording import Json

KINDS = ("curves", "time", "budget", "sensitivity")


class Charts:
    """Makes the charts of a study, or of one of a suite's problems."""

    def __init__(
        self,
        connection: Connection,
        study: Json,
        problem: str | int,
        entries: Sequence[str],
        measure: str | None = None,
    ) -> None:
        self._connection, self._study_id = connection, study["id"]
        self._table, self._places = _problem(study, problem), _places(study, entries)
        self._measure = measure or self._table["objective"]

    def every(self) -> dict[str, Chart]:
        """Make every chart, by name. Some may have no lines."""
        found = {kind: self.one(kind) for kind in ("curves", "time", "budget")}
        for path in studies.searched_names(self._table, self._places):
            found[f"sensitivity-{path}"] = self.one("sensitivity", path)
        return found

    def one(self, kind: str, searched: str | None = None) -> Chart:
        if kind not in KINDS:
            raise UnsendableError(unknown("figure", kind, KINDS))
        if kind == "budget":
            return studies.budget_chart(self._table, self._places)
        if kind != "sensitivity":
            shown = self._table, self._curves, self._keys, self._places
            return studies.curves_chart(*shown, timed=kind == "time")
        paths = studies.searched_names(self._table, self._places) or [searched or "lr"]
        if searched and searched not in paths:
            raise UnsendableError(unknown("searched value", searched, paths))
        return studies.sensitivity_chart(self._table, self._places, searched or paths[0])

    @property
    def _keys(self) -> dict[str, str]:
        entries = self._table["entries"]
        return {e["name"]: e["key"] for e in entries if e["name"] in self._places and e["key"]}

    @cached_property
    def _curves(self) -> Curves:
        table = self._table
        if not self._keys:
            return Curves(measure=table["objective"], hardware=None, curves=[])
        found = self._connection.get(
            "/curves",
            board=table["board_key"],
            entry=list(self._keys.values()),
            measure=self._measure,
            hardware=table["hardware"],
            study=self._study_id,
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
