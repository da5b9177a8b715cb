"""The forms for a job, a study and a study's extension."""

from functools import partial
from typing import Any

from fastapi import APIRouter, Request, Response

from app.catalog.reading import read_catalog
from app.database.lookups import parse_id
from app.errors import NotFoundError
from app.jobs.reading import read_job
from app.jobs.resolving import names_in
from app.service import CurrentService, StudyId
from app.studies import study_rows
from app.studies.repeating import request_to_repeat
from app.web.briefs import read_briefs
from app.web.forms import costs, draft, filling
from app.web.forms.draft import FIELDS, Kind
from app.web.forms.review import Check, review
from app.web.rendering import PageRoute, render
from optbench.schema.catalog import Catalog
from optbench.schema.study import OF_A_CONTENDER
from optbench.views.names import defaults_in

router = APIRouter(prefix="/ui", route_class=PageRoute)
BUNDLED = ("mnist-mini", "shakespeare")  # a new problem must not start a download unasked
MAX_TEXT = 2000  # past any field's own limit, which the checks then explain


@router.get("/new/job")
def new_job_page(request: Request, service: CurrentService, like: str | None = None) -> Response:
    catalog, texts = read_catalog(service.settings, service.plugins), _typed(request, "job")
    if like:
        spec = read_job(service, parse_id("job", like)).spec
        current = service.plugins.catalog(names_in(spec))
        texts = filling.like_job(spec, defaults_in(catalog.model_dump()), current)
    return _form(request, "job", texts, catalog, partial(costs.of_job, service), action="/jobs")


@router.get("/new/study")
def new_study_page(request: Request, service: CurrentService, like: str | None = None) -> Response:
    catalog, texts = read_catalog(service.settings, service.plugins), _typed(request, "study")
    if like:
        repeat = request_to_repeat(service, service.plugins, parse_id("study", like))
        texts = filling.like_study(repeat)
    check = partial(costs.of_study, service)
    return _form(request, "study", texts, catalog, check, action="/studies")


@router.get("/studies/{study_id}/extend")
def extend_page(request: Request, study_id: StudyId, service: CurrentService) -> Response:
    if not (brief := read_briefs(service, [study_id]).get(str(study_id))):
        raise NotFoundError(f"there is no study {study_id}")
    with service.database.read() as connection:
        stored = filling.like_study(study_rows.get(connection, study_id).request)
    return _form(
        request,
        "extension",
        _typed(request, "extension"),
        read_catalog(service.settings, service.plugins),
        partial(costs.of_extension, service, study_id),
        action=f"/studies/{study_id}/extend",
        study=brief,
        inherited=filling.inherited(stored),
        is_tuned=bool(brief.trials or "trials" in request.query_params),
    )


def _typed(request: Request, kind: Kind) -> dict[str, str]:
    """Read a form's texts from the address. One without a problem's row is a new form."""
    known = {*FIELDS[kind], "more", "optimizers", "problems"}
    given = {name: text.strip()[:MAX_TEXT] for name, text in request.query_params.items()}
    texts = {name: text for name, text in given.items() if text and name.split("/")[0] in known}
    return texts if draft.rows(texts, "problems") else filling.blank(kind) | texts


def _form(
    request: Request,
    kind: Kind,
    texts: dict[str, str],
    catalog: Catalog,
    check: Check,
    **context: Any,
) -> Response:
    datasets = {each.name: each for each in catalog.datasets}
    reads = {model.name: model.reads for model in catalog.models}
    for row in draft.rows(texts, "problems"):  # a model gives way when the data's kind changes
        dataset = datasets.get(texts[f"{row}/dataset"])
        kinds = reads.get(texts.get(f"{row}/model", ""))
        if dataset and kinds and dataset.kind not in kinds:
            del texts[f"{row}/model"]
    context.setdefault("inherited", filling.inherited(texts))
    context.setdefault("is_tuned", texts.get("trials") != "0")
    return render(
        request,
        "new.html",
        kind=kind,
        texts=texts,
        review=review(kind, texts, defaults_in(catalog.model_dump()), check),
        problem_rows=draft.rows(texts, "problems"),
        optimizer_rows=draft.rows(texts, "optimizers"),
        inside=draft.inside,
        catalog=catalog,
        datasets=datasets,
        recipes={each.name: each for each in catalog.optimizers},
        known=FIELDS[kind],
        job_fields=FIELDS["job"],
        own_fields=OF_A_CONTENDER,
        row_fields=filling.ROW_FIELDS,
        next_dataset=next((name for name in BUNDLED if name not in texts.values()), BUNDLED[0]),
        **context,
    )
