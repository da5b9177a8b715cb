"""The list of jobs, one job, and the queue."""

from typing import Annotated, Literal, get_args

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel, ConfigDict

from app.errors import RequestError
from app.presentation.numbers import epoch_metrics
from app.queries.common import MAX_PAGE_SIZE, Paging, parse_id
from app.queries.jobs import JobFilter, list_jobs, read_job, read_results
from app.queries.workers import list_workers
from app.service import CurrentService, JobId
from app.spec.fields import Text
from app.store.jobs import ACTIVE, Status
from app.web.figures.job import job_figures
from app.web.pages.comparison import optimizer_defaults
from app.web.rendering import PageRoute, render

router = APIRouter(prefix="/ui", route_class=PageRoute)


class JobView(BaseModel):
    model_config = ConfigDict(extra="forbid")

    baseline: Text | None = None
    scale: Literal["linear", "log"] = "linear"


@router.get("/jobs")
def jobs_page(
    request: Request, view: Annotated[JobFilter, Query()], service: CurrentService
) -> Response:
    return render(
        request,
        "jobs.html",
        view=view,
        page=list_jobs(service, view),
        statuses=get_args(Status),
        defaults=optimizer_defaults(service),
    )


@router.get("/jobs/{job_id}")
def job_page(
    request: Request, job_id: JobId, view: Annotated[JobView, Query()], service: CurrentService
) -> Response:
    job, baseline_error = read_job(service, job_id), None
    try:
        baseline = parse_id("job", view.baseline) if view.baseline else None
        results = read_results(service, job_id, baseline)
    except RequestError as error:
        results, baseline_error = read_results(service, job_id), str(error)
    return render(
        request,
        "job.html",
        view=view,
        job=job,
        active=job.status in ACTIVE,
        results=results,
        metrics=epoch_metrics(results.objective),
        baseline_error=baseline_error,
        figures=job_figures(job.spec, results, log_loss=view.scale == "log"),
        defaults=optimizer_defaults(service),
    )


@router.get("/queue")
def queue_page(
    request: Request, view: Annotated[Paging, Query()], service: CurrentService
) -> Response:
    return render(
        request,
        "queue.html",
        view=view,
        pool=list_workers(service),
        running=list_jobs(service, JobFilter(status=["running"], limit=MAX_PAGE_SIZE)).jobs,
        queued=list_jobs(service, JobFilter(status=["queued"], **dict(view))),
        defaults=optimizer_defaults(service),
    )
