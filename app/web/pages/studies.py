"""The list of studies, and one study."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response

from app.api.service import CurrentService, StudyId
from app.queries.studies import StudyFilter, list_studies, read_study, read_trials
from app.spec.fields import Text
from app.web.figures.tuning import tuning_figure
from app.web.pages.comparison import ComparisonView, compare
from app.web.rendering import PageRoute, render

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
    source = {"board": study.board_key, "hardware": study.hardware, "study": study.id}
    return render(
        request,
        "study.html",
        study=study,
        trials=sorted(trials, key=lambda trial: (-trial.epochs, -(trial.val_accuracy or 0))),
        searched=searched,
        searched_names=names,
        tuning=tuning_figure(study, trials, searched) if searched else None,
        **compare(service, study.entries, view, **source),
    )
