"""The ranked table and its curves, which a board and a study both show."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal, NamedTuple

import sqlalchemy as sa
from pydantic import ConfigDict, Field

from app.boards.curves import read_curves
from app.database.tables import jobs
from app.ranking.summary import SUMMARY
from app.service import Service
from app.web import messages
from app.web.figures import to_plotly
from app.web.marks import Mark, marks_of
from app.web.rendering import url
from optbench.schema.fields import AllowPercentage, Text
from optbench.schema.leaderboard import (
    MAX_CURVES,
    Board,
    Curve,
    CurveFilter,
    Curves,
    Entry,
    Scoring,
    Target,
)
from optbench.schema.measures import METRICS, WantedCurve, can_rank
from optbench.schema.study_results import StudyTable
from optbench.views.charts.studies import Against, curves_chart
from optbench.views.names import Defaults, entry_names
from optbench.views.numbers import directed, epoch_metrics, own_objective
from optbench.views.ranking import ranked_table, shown_interval
from optbench.views.wording import Json

DEFAULT_CURVES = 6


class ComparisonView(Scoring):
    model_config = ConfigDict(extra="forbid")

    measure: WantedCurve = None  # the objective by default
    against: Against | None = None  # epochs by default, or steps where an epoch is no pass
    scale: Literal["linear", "log"] = "linear"
    target: Annotated[Target | None, AllowPercentage, messages.Number] = None
    target_loss: Annotated[Target | None, messages.Number] = None
    entry: list[Text] | None = Field(None, max_length=MAX_CURVES)  # the best few by default

    @property
    def scoring(self) -> Json:
        """Give the parameters that links to another ranking, and to exports, carry along."""
        return {name: getattr(self, name) for name in Scoring.model_fields}


class Plotted(NamedTuple):
    chosen: list[str]  # the entries' keys
    figure: Json | None
    notes: Sequence[str]
    data_url: str | None

    @property
    def is_full(self) -> bool:
        return len(self.chosen) >= MAX_CURVES


def optimizer_defaults(service: Service) -> Defaults:
    return {name: recipe.defaults for name, recipe in service.plugins.catalog().optimizers.items()}


def compare(
    service: Service,
    ranked: Board | StudyTable,
    view: ComparisonView,
    earlier: Mapping[str, Mark] | None = None,
    **source: Any,
) -> dict[str, Any]:
    """Make the context of `comparison.html`. `source` holds the board and the study to draw.

    `earlier` has, by key, the marks that a board's entries have on their studies' pages.
    """
    defaults, entries = optimizer_defaults(service), ranked.entries
    plain = ranked.model_dump(mode="json", exclude={"pairs", "problems"})
    own, metric = own_objective(plain), METRICS[view.measure or ranked.objective]
    intervals = [shown_interval(entry, METRICS[ranked.rank_by]) for entry in plain["entries"]]
    names = entry_names(plain["entries"], defaults)
    keys = {name: entry.key for name, entry in zip(names, entries, strict=True) if entry.key}
    chosen = list(keys.values())[:DEFAULT_CURVES] if view.entry is None else view.entry
    found, data_url = Curves(measure=metric.name, hardware=None, curves=[]), None
    if any(chosen) and source["board"]:
        chosen = list(filter(None, dict.fromkeys(chosen)))
        wanted = CurveFilter(entry=chosen, measure=metric.name, hardware=ranked.hardware, **source)
        found, data_url = read_curves(service, wanted), url("/curves", **wanted.model_dump())
    drawn = _named_curves(found, keys, defaults)
    optimizers = {name: entry.optimizer for name, entry in zip(names, entries, strict=True)}
    optimizers |= {name: curve.spec.optimizer for name, curve in drawn.items()}
    marks = marks_of(
        optimizers, {n: earlier[k] for n, k in keys.items() if earlier and k in earlier}
    )
    lines = {name: curve.entry for name, curve in drawn.items()}
    model = service.plugins.catalog().models.get(ranked.model)
    context = model.context if model else None
    amount: Against = "tokens" if context else "examples"
    against = amount if view.against in ("tokens", "examples") else view.against
    chart = curves_chart(plain, found, lines, dict.fromkeys(lines, 0), against, context)
    chart = chart._replace(target=ranked.target if metric.name == own else None)
    figure = to_plotly(chart, marks, is_log=view.scale == "log")
    scored = [directed(plain, name) for name in ranked.metrics]
    return {
        "view": view,
        "ranked": ranked,
        "entries": entries,
        "table": ranked_table(plain, defaults),
        "names": names,
        "marks": marks,
        "objective": METRICS[own],
        "target_field": "target",
        "rank_metrics": [
            each for each in scored if can_rank(each.name) and each.higher_is_better is not None
        ],
        "curve_metrics": [
            *(each for each in epoch_metrics(own) if can_rank(each.name) or each in scored),
            *(each for each in scored if each.unit == "score"),
        ],
        "curve_metric": metric,
        "axes": [
            (name, name.replace("epoch", "epochs").title())
            for name in ("epoch", "steps", amount, "seconds")
        ],
        "against": chart.x_name,
        "defaults": defaults,
        "plotted": Plotted([curve.entry for curve in found.curves], figure, chart.notes, data_url),
        "span": _span(intervals),
        "intervals": intervals,
        "flagged_jobs": _flagged_jobs(service, entries),
    }


def _named_curves(found: Curves, keys: Mapping[str, str], defaults: Defaults) -> dict[str, Curve]:
    """Give each curve under the name of every entry that has its key, or else one of its own."""
    named = [
        (name, curve)
        for curve in found.curves
        for name in [n for n, key in keys.items() if key == curve.entry] or [curve.name or ""]
    ]
    distinct = entry_names([dict(curve.spec, name=name) for name, curve in named], defaults)
    return {name: curve for name, (_, curve) in zip(distinct, named, strict=True)}


def _span(intervals: Sequence[Json]) -> tuple[float, float] | None:
    """Find the scale on which the ranking metric's intervals are drawn."""
    ends = [end for each in intervals for end in each.values() if end is not None]
    return (min(ends), max(ends)) if len(set(ends)) > 1 else None


def _flagged_jobs(service: Service, entries: Sequence[Entry]) -> dict[tuple[str, str], int]:
    """Find the latest job that shows each finding, by its entry's key and its kind."""
    ids = [int(job_id) for entry in entries if entry.findings for job_id in entry.jobs]
    query = sa.select(jobs.c.summary).where(jobs.c.id.in_(ids)).order_by(jobs.c.id)
    with service.database.read() as connection:
        runs = map(SUMMARY.validate_json, connection.scalars(query))
        return {(run.entry, kind): run.job_id for run in runs for kind in run.findings}
