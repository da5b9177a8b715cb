"""The list of studies, and one study."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from app.presentation.pairs import pair_row, pairs_note
from app.queries.studies import StudyFilter, Trial, list_studies, read_study, read_trials
from app.service import CurrentService, StudyId
from app.spec.fields import Text
from app.spec.metrics import METRICS, Objective
from app.web.figures.tuning import tuning_figure
from app.web.pages.comparison import ComparisonView, compare
from app.web.rendering import PageRoute, render

MAX_ROWS = 200  # of pairs, and of trials
router = APIRouter(prefix="/ui/studies", route_class=PageRoute)


class StudyView(ComparisonView):
    searched: Text = "lr"  # the hyperparameter that trials are drawn against


@router.get("")
def studies_page(
    request: Request, view: Annotated[StudyFilter, Query()], service: CurrentService
) -> Response:
    return render(request, "studies.html", view=view, page=list_studies(service, view))


@router.get("/{study_id}")
def study_page(
    request: Request,
    study_id: StudyId,
    view: Annotated[StudyView, Query()],
    service: CurrentService,
) -> Response:
    study = read_study(service, study_id, view)
    trials = read_trials(service, study_id).trials
    names = sorted({name for entry in study.entries for name in entry.ranges})
    searched = view.searched if view.searched in names else next(iter(names), None)
    return render(
        request,
        "study.html",
        study=study,
        max_rows=MAX_ROWS,
        pairs=[pair_row(pair.model_dump(), study.objective) for pair in study.pairs[:MAX_ROWS]],
        pairs_note=pairs_note(study.objective),
        trials=_best_first(trials, study.objective),
        searched=searched,
        searched_names=names,
        tuning=tuning_figure(study, trials, searched) if searched else None,
        **compare(service, study, view, board=study.board_key, study=study.id),
    )


def _best_first(trials: list[Trial], objective: Objective) -> list[Trial]:
    def order(trial: Trial) -> tuple[int, bool, float]:
        score = getattr(trial, objective)
        return -trial.epochs, score is None, -METRICS[objective].sign * (score or 0)

    return sorted(trials, key=order)
