"""The ranked table and its curves, which a board and a study both show."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import sqlalchemy as sa
from pydantic import ConfigDict, Field

from app.analysis.summary import SUMMARY
from app.api.service import Service
from app.exports.wording import count
from app.queries.curves import MAX_CURVES, Curve, CurveFilter, read_curves
from app.queries.entries import Entry
from app.queries.leaderboard import Scoring
from app.spec.fields import Text
from app.store.tables import jobs
from app.web.figures.curves import CurveView, curves_figure
from app.web.figures.parts import Json
from app.web.formats import Defaults, settings
from app.web.rendering import url
from optim import registry

DEFAULT_CURVES = 6


class ComparisonView(Scoring, CurveView):
    model_config = ConfigDict(extra="forbid")

    entry: list[Text] | None = Field(None, max_length=MAX_CURVES)  # the best few by default


@dataclass
class Chart:
    chosen: list[str]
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
    service: Service, entries: Sequence[Entry], view: ComparisonView, **source: Any
) -> dict[str, Any]:
    """The context of `comparison.html`. `source` holds the board, hardware and study to draw."""
    defaults = optimizer_defaults(service)
    best = [entry.key for entry in entries if entry.key][:DEFAULT_CURVES]
    chosen = best if view.entry is None else [key for key in view.entry if key]
    chart = Chart([])
    if chosen and source["board"]:
        wanted = CurveFilter(entry=chosen, measure=view.measure, **source)
        chart = _chart(service, wanted, view, defaults)
    ranks = Counter(entry.rank for entry in entries if entry.rank)
    return {
        "view": view,
        "entries": entries,
        "defaults": defaults,
        "chart": chart,
        "tied_ranks": {rank for rank, count in ranks.items() if count > 1},
        "span": _span(entries, view),
        "flagged_jobs": _flagged_jobs(service, entries),
    }


def _chart(service: Service, wanted: CurveFilter, view: CurveView, defaults: Defaults) -> Chart:
    found = read_curves(service, wanted)
    names = _names(found.curves, defaults)
    notes = []
    for curve, name in zip(found.curves, names, strict=True):
        if view.against == "seconds" and not curve.timed_seeds:
            notes.append(f"{name} is left out: it has no whole, undisturbed run on this hardware.")
        if curve.diverged_seeds:
            seeds = count(curve.diverged_seeds, "seed")
            notes.append(f"{name}: {seeds} diverged, which counts as chance from then on.")
        if curve.omitted_seeds:
            notes.append(f"{name}: only the latest {curve.seeds} seeds are drawn.")
    return Chart(
        chosen=[curve.entry for curve in found.curves],
        figure=curves_figure(found, names, view),
        notes=notes,
        data_url=url("/curves", **wanted.model_dump()),
    )


def _names(curves: Sequence[Curve], defaults: Defaults) -> list[str]:
    """Each optimizer's name, with the settings that tell its entries apart."""
    described = [(curve.spec.optimizer, settings(curve.spec, defaults)) for curve in curves]
    names = []
    for optimizer, own in described:
        siblings = [theirs for other, theirs in described if other == optimizer]
        telling = [each for each in own if not all(each in theirs for theirs in siblings)]
        names.append(" · ".join([optimizer, *telling]))
    return names


def _span(entries: Sequence[Entry], view: Scoring) -> tuple[float, float] | None:
    """The scale on which the ranking measure's intervals are drawn."""
    intervals = [getattr(entry, view.rank_by) for entry in entries]
    ends = [
        end for each in intervals for end in (each.low, each.mean, each.high) if end is not None
    ]
    return (min(ends), max(ends)) if len(set(ends)) > 1 else None


def _flagged_jobs(service: Service, entries: Sequence[Entry]) -> dict[tuple[str, str], int]:
    """For an entry's key and a kind of finding, the latest job that shows it."""
    ids = [int(job_id) for entry in entries if entry.findings for job_id in entry.jobs]
    query = sa.select(jobs.c.summary).where(jobs.c.id.in_(ids)).order_by(jobs.c.id)
    with service.database.read() as connection:
        runs = map(SUMMARY.validate_json, connection.scalars(query))
        return {(run.entry, kind): run.job_id for run in runs for kind in run.findings}
