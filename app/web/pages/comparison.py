"""The ranked table and its curves, which a board and a study both show."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Annotated, Any, get_args

import sqlalchemy as sa
from pydantic import ConfigDict, Field

from app.boards.curves import read_curves
from app.database.tables import jobs
from app.ranking.summary import SUMMARY
from app.service import Service
from app.web import messages
from app.web.figures.curves import CurveView, curves_figure
from app.web.marks import Mark, marks_of
from app.web.rendering import url
from optbench.schema.fields import AllowPercentage, Text
from optbench.schema.leaderboard import MAX_CURVES, Board, CurveFilter, Entry, Scoring, Target
from optbench.schema.measures import METRICS, RankBy
from optbench.schema.study_results import StudyTable
from optbench.views.names import Defaults, entry_names
from optbench.views.numbers import epoch_metrics, own_objective
from optbench.views.ranking import ranked_table, shown_interval
from optbench.views.series import describe_series
from optbench.views.wording import Json
from optim import registry

DEFAULT_CURVES = 6


class ComparisonView(Scoring, CurveView):
    model_config = ConfigDict(extra="forbid")

    target: Annotated[Target | None, AllowPercentage, messages.Number] = None
    target_loss: Annotated[Target | None, messages.Number] = None
    entry: list[Text] | None = Field(None, max_length=MAX_CURVES)  # the best few by default

    @property
    def scoring(self) -> Json:
        """What links to another ranking, and to exports, carry along."""
        return {name: getattr(self, name) for name in Scoring.model_fields}


@dataclass
class Chart:
    chosen: list[str]
    marks: dict[str, Mark]  # by name, for the table too
    figure: Json | None = None
    notes: Sequence[str] = ()
    data_url: str | None = None

    @property
    def is_full(self) -> bool:
        return len(self.chosen) >= MAX_CURVES


def optimizer_defaults(service: Service) -> Defaults:
    with service.plugins.current():
        return {name: recipe.defaults for name, recipe in registry.recipes().items()}


def compare(
    service: Service, ranked: Board | StudyTable, view: ComparisonView, **source: Any
) -> dict[str, Any]:
    """The context of `comparison.html`. `source` holds the board and the study to draw."""
    defaults, entries = optimizer_defaults(service), ranked.entries
    plain = ranked.model_dump(mode="json", exclude={"pairs", "problems"})
    table, own = ranked_table(plain, defaults), own_objective(plain)
    intervals = [shown_interval(entry, METRICS[ranked.rank_by]) for entry in plain["entries"]]
    told = entry_names(plain["entries"], defaults)
    names = {e.key: name for e, name in zip(entries, told, strict=True) if e.key}
    chosen = list(names)[:DEFAULT_CURVES] if view.entry is None else [k for k in view.entry if k]
    measure = view.measure or ranked.objective
    optimizers = {name: e.optimizer for e, name in zip(entries, told, strict=True)}
    chart, metric = Chart([], marks_of(optimizers)), METRICS[measure]
    if chosen and source["board"]:
        wanted = CurveFilter(entry=chosen, measure=measure, hardware=ranked.hardware, **source)
        target = ranked.target if measure == own else None
        chart = _chart(service, wanted, view, names, optimizers, defaults, target)
    return {
        "view": view,
        "ranked": ranked,
        "entries": entries,
        "table": table,
        "names": told,
        "objective": METRICS[own],
        "target_field": "target",
        "rank_metrics": [METRICS[name] for name in ranked.metrics if name in get_args(RankBy)],
        "curve_metrics": epoch_metrics(own),
        "curve_metric": metric,
        "defaults": defaults,
        "chart": chart,
        "span": _span(intervals),
        "intervals": intervals,
        "flagged_jobs": _flagged_jobs(service, entries),
    }


def _chart(
    service: Service,
    wanted: CurveFilter,
    view: CurveView,
    names: dict[str, str],
    optimizers: dict[str, str],
    defaults: Defaults,
    target: float | None,
) -> Chart:
    found = read_curves(service, wanted)
    series, notes = describe_series(found.curves, names, defaults, timed=view.against == "seconds")
    marks = marks_of(optimizers | {name: curve.spec.optimizer for name, curve in series})
    return Chart(
        chosen=[curve.entry for curve in found.curves],
        marks=marks,
        figure=curves_figure(series, marks, METRICS[found.measure], view, target),
        notes=notes,
        data_url=url("/curves", **wanted.model_dump()),
    )


def _span(intervals: Sequence[Json]) -> tuple[float, float] | None:
    """The scale on which the ranking metric's intervals are drawn."""
    ends = [end for each in intervals for end in each.values() if end is not None]
    return (min(ends), max(ends)) if len(set(ends)) > 1 else None


def _flagged_jobs(service: Service, entries: Sequence[Entry]) -> dict[tuple[str, str], int]:
    """For an entry's key and a kind of finding, the latest job that shows it."""
    ids = [int(job_id) for entry in entries if entry.findings for job_id in entry.jobs]
    query = sa.select(jobs.c.summary).where(jobs.c.id.in_(ids)).order_by(jobs.c.id)
    with service.database.read() as connection:
        runs = map(SUMMARY.validate_json, connection.scalars(query))
        return {(run.entry, kind): run.job_id for run in runs for kind in run.findings}
