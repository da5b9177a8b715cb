"""One job, alone or beside another."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel

from app.errors import QueryError, RequestError
from app.jobs.queue_order import Place, queue_order
from app.jobs.reading import list_jobs, read_job, read_results
from app.service import CurrentService, JobId, Service
from app.web import messages
from app.web.figures.job import compared_figures, job_figures
from app.web.marks import marks_of
from app.web.pages.comparison import optimizer_defaults
from app.web.rendering import PageRoute, render
from optbench.schema.job_results import ACTIVE, Job, JobFilter, Results
from optbench.schema.typed import assignments
from optbench.views import names, two_jobs
from optbench.views.names import Defaults
from optbench.views.numbers import epoch_metrics

router = APIRouter(prefix="/ui/jobs", route_class=PageRoute)


class JobView(BaseModel):
    baseline: messages.Identifier = None
    scale: Literal["linear", "log"] = "linear"


@router.get("/{job_id}")
def job_page(
    request: Request, job_id: JobId, view: Annotated[JobView, Query()], service: CurrentService
) -> Response:
    job, defaults = read_job(service, job_id), optimizer_defaults(service)
    log_loss = view.scale == "log"
    if view.baseline:
        shown = _compared(service, job, view.baseline, defaults, log_loss)
    else:
        results = read_results(service, job_id)
        figures = job_figures(job.spec, results, log_loss)
        shown = {"results": results, "figures": figures, "other": None}
    return render(
        request,
        "job.html",
        view=view,
        job=job,
        active=job.status in ACTIVE,
        place=_place(service, job_id) if job.status == "queued" else None,
        metrics=epoch_metrics(job.objective),
        candidates=_candidates(service, job, defaults),
        defaults=defaults,
        **shown,
    )


def _compared(
    service: Service, job: Job, other_id: str, defaults: Defaults, log_loss: bool
) -> dict[str, Any]:
    if other_id == job.id:
        raise QueryError("that is this job; choose another", "baseline")
    try:
        other = read_job(service, int(other_id))
        runs: list[Results] = [
            read_results(service, int(job.id), int(other_id)),
            read_results(service, int(other_id)),
        ]
    except RequestError as error:
        raise QueryError(str(error), "baseline") from None
    jobs = [each.model_dump(mode="json") for each in (job, other)]
    told = two_jobs.job_names(jobs, defaults)
    optimizers = dict(zip(told, (job.spec.optimizer, other.spec.optimizer), strict=True))
    return {
        "results": runs[0],
        "figures": compared_figures(dict(zip(told, runs, strict=True)), optimizers, log_loss),
        "other": other,
        "optimizers": optimizers,
        "marks": marks_of(optimizers),
        "side_by_side": two_jobs.figures_table(jobs, [list(map(dict, r.epochs)) for r in runs]),
        "differences": two_jobs.differences_table(jobs),
    }


def _place(service: Service, job_id: int) -> Place | None:
    with service.database.read() as connection:
        return queue_order(service, connection).get(job_id)


def _candidates(service: Service, job: Job, defaults: Defaults) -> dict[str, str]:
    """The latest finished jobs of the same model on the same data, as the picker lists them."""
    alike = JobFilter(status=["succeeded"], dataset=job.spec.dataset, model=job.spec.model)
    found = {}
    for other in list_jobs(service, alike).jobs:
        spec = dict(other.spec)
        parts = [names.short_name(spec), assignments(names.settings(spec, defaults))]
        parts += [f"seed {spec['seed']}", (spec["label"] or "")[:60]]
        found[f"#{other.id}"] = " · ".join(filter(None, parts))
    found.pop(f"#{job.id}", None)
    return found
