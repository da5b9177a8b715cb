"""The list of studies, and one study."""

from typing import Annotated, get_args

from fastapi import APIRouter, Query, Request, Response
from pydantic import Field

from app.database import lookups
from app.errors import QueryError
from app.service import CurrentService, StudyId
from app.studies.results.reading import list_studies
from app.web.briefs import count_finished, read_briefs
from app.web.figures import to_plotly
from app.web.marks import Mark, marks_of
from app.web.pages.comparison import ComparisonView, compare
from app.web.remembered import read_whole
from app.web.rendering import PageRoute, render
from optbench.schema.fields import IgnoreCase, Paging, Text
from optbench.schema.measures import Metric, metric_of
from optbench.schema.study_results import StudyFilter, StudyStatus, Trial
from optbench.views.building import IN_THE_LOOP, lines_alone, lines_from_study
from optbench.views.charts import MAX_LINES
from optbench.views.charts.studies import RAN, budget_chart, drawn_trials, sensitivity_chart
from optbench.views.charts.sweeps import sweep_charts
from optbench.views.claims import speedup_table, sweep_table
from optbench.views.study import budget, jobs_done, overall_table, pairs_table, time_left
from optbench.views.wording import Json

MAX_ROWS = 200  # of pairs, and of trials
router = APIRouter(prefix="/ui/studies", route_class=PageRoute)


class StudiesView(Paging):
    status: Annotated[StudyStatus | None, IgnoreCase] = None
    label: Text | None = None


class StudyView(ComparisonView):
    searched: Text = "lr"  # the hyperparameter that trials are drawn against
    rates: Text | None = None  # the entry whose rates are overlaid, in a sweep
    problem: int = Field(0, ge=0)  # of a suite


@router.get("")
def studies_page(
    request: Request, view: Annotated[StudiesView, Query()], service: CurrentService
) -> Response:
    wanted = StudyFilter(**view.model_dump(exclude={"label"}), label_contains=view.label)
    page = list_studies(service, wanted)
    with service.database.read() as connection:
        suggested = lookups.latest(connection, lookups.OF_STUDIES)
    return render(
        request,
        "studies.html",
        view=view,
        page=page,
        briefs=read_briefs(service, [int(study.id) for study in page.studies]),
        finished=count_finished(service, [int(s.id) for s in page.studies if not s.finished_at]),
        statuses=get_args(StudyStatus),
        labels=suggested,
    )


@router.get("/{study_id}")
def study_page(
    request: Request,
    study_id: StudyId,
    view: Annotated[StudyView, Query()],
    service: CurrentService,
) -> Response:
    study, every_trial, seconds, has_rest = read_whole(service, study_id, view)
    if view.problem >= max(1, len(study.problems)):
        raise QueryError("this study does not have that many problems", "problem")
    shown = study.problems[view.problem] if study.problems else study
    trials = [t for t in every_trial if t.problem == view.problem]
    names = sorted({name for entry in shown.entries for name in entry.ranges})
    searched = view.searched if view.searched in names else next(iter(names), None)
    plain, tuned_for = study.model_dump(mode="json"), metric_of(shown.objective, shown.own_metrics)
    plain_shown = plain["problems"][view.problem] if study.problems else plain
    context = compare(service, shown, view, board=shown.board_key, study=study.id)
    if len({"val_accuracy" in each.metrics for each in study.problems}) > 1:
        # Each kind of problem has a field of its own, so that neither target replaces the other.
        context["target_field"] = "target" if "val_accuracy" in shown.metrics else "target_loss"
    marks, drawn = context["marks"], drawn_trials(list(map(vars, trials)))
    places = dict.fromkeys(marks, 0)
    tuning = searched and sensitivity_chart(plain_shown, places, searched, drawn)
    return render(
        request,
        "study.html",
        study=study,
        budget=budget(plain),
        jobs_done=jobs_done(plain),
        time_left=time_left(plain),
        seconds=seconds,
        has_rest=has_rest,
        max_rows=MAX_ROWS,
        pairs=pairs_table(plain_shown, MAX_ROWS),
        overall=overall_table(plain, context["defaults"]) if study.problems else None,
        overall_pairs=pairs_table(plain, MAX_ROWS) if study.problems else None,
        trials=_best_first(trials, tuned_for),
        tuned_for=tuned_for,
        searched=searched,
        searched_names=names,
        ran=sum(trial.status in RAN for trial in trials),
        drawn=drawn,
        tuning=to_plotly(tuning, marks) if tuning else None,
        by_budget=to_plotly(budget_chart(plain_shown, places), marks),
        speedups=speedup_table(plain if study.speedup_from else plain_shown),
        building=lines_from_study(plain, view.problem, str(request.base_url).rstrip("/")),
        building_alone=lines_alone(plain_shown),
        in_the_loop=IN_THE_LOOP,
        **_sweep(plain, marks, view.rates) if study.sweep else {},
        **context,
    )


def _sweep(study: Json, marks: dict[str, Mark], rated: str | None) -> Json:
    """Make the context of `sweep.html`, which overlays the rates of one entry at a time."""
    names = [entry["name"] for entry in study["entries"]]
    charts = sweep_charts(study, dict.fromkeys(names[: 2 * MAX_LINES], 0))
    choices = [name for name in names if f"rates-{name}" in charts]
    titles = {"sweep": "Results", "speedup": "Speed-up"}
    shown = [
        (n, t, charts[n], to_plotly(charts[n], marks)) for n, t in titles.items() if n in charts
    ]
    if choices:
        chart = charts[f"rates-{rated if rated in choices else choices[0]}"]
        own = marks_of({line.name: "adam" for line in chart.lines})
        shown.append(("rates", "Rates", chart, to_plotly(chart, own)))
    return {"sweep": sweep_table(study), "sweep_charts": shown, "rated": choices}


def _best_first(trials: list[Trial], metric: Metric) -> list[Trial]:
    def order(trial: Trial) -> tuple[int, bool, float]:
        score = getattr(trial, metric.name)
        return -trial.epochs, score is None, -metric.sign * (score or 0)

    return sorted(trials, key=order)
