"""One job, alone or beside another."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Request, Response
from pydantic import BaseModel

from app.errors import QueryError, RequestError
from app.jobs.inside import read_log, read_trace
from app.jobs.queue_order import Place, queue_order
from app.jobs.reading import list_jobs, read_job, read_results
from app.service import CurrentService, JobId, Service
from app.web import messages
from app.web.figures import to_plotly
from app.web.marks import marks_of, run_marks
from app.web.pages.comparison import optimizer_defaults
from app.web.rendering import PageRoute, render
from optbench.schema.fields import Text
from optbench.schema.inside import NORMS
from optbench.schema.job import flat
from optbench.schema.job_results import ACTIVE, Job, JobFilter, Results
from optbench.schema.measures import METRICS, ON_TEST
from optbench.schema.typed import assignments
from optbench.views import names, two_jobs
from optbench.views.charts.runs import compared_charts, job_charts, trace_charts
from optbench.views.inside import extent, log_lines, tensors_table
from optbench.views.names import Defaults
from optbench.views.numbers import epoch_metrics, users_metrics

router = APIRouter(prefix="/ui/jobs", route_class=PageRoute)


class JobView(BaseModel):
    baseline: messages.Identifier = None
    scale: Literal["linear", "log"] = "linear"


class TraceView(BaseModel):
    tensor: Text | None = None
    scale: Literal["linear", "log"] = "linear"


@router.get("/{job_id}")
def job_page(
    request: Request, job_id: JobId, view: Annotated[JobView, Query()], service: CurrentService
) -> Response:
    job, defaults = read_job(service, job_id), optimizer_defaults(service)
    if view.baseline:
        shown = _compared(service, job, view.baseline, defaults)
    else:
        results = read_results(service, job_id)
        shown = {"results": results, "charts": job_charts(results.model_dump()), "other": None}
    figures = {
        name: to_plotly(
            chart,
            shown.get("marks") or run_marks(chart, job.spec.optimizer),
            is_log=(view.scale == "log" and chart.metric.unit == "loss")
            or (name in NORMS and chart.is_logarithmic),
        )
        for name, chart in shown["charts"].items()
    }
    scores = [job.objective, ON_TEST[job.objective]] if job.objective else ["val_loss"]
    return render(
        request,
        "job.html",
        view=view,
        job=job,
        active=job.status in ACTIVE,
        place=_place(service, job_id) if job.status == "queued" else None,
        logged=users_metrics([dict(epoch) for epoch in shown["results"].epochs]),
        metrics=epoch_metrics(job.objective),
        printed="\n".join(log_lines(read_log(service, job_id).text)),
        fields=flat(dict(job.spec)),
        headline=[METRICS[name] for name in (*scores, "train_loss")],
        figures=figures,
        candidates=_candidates(service, job, defaults),
        defaults=defaults,
        **shown,
    )


@router.get("/{job_id}/trace")
def trace_page(
    request: Request, job_id: JobId, view: Annotated[TraceView, Query()], service: CurrentService
) -> Response:
    job, trace = read_job(service, job_id), read_trace(service, job_id).model_dump()
    try:
        charts = trace_charts(trace, view.tensor)
    except ValueError:
        raise QueryError("this model has no such tensor", "tensor") from None
    figures = {
        name: to_plotly(chart, run_marks(chart, job.spec.optimizer), is_log=view.scale == "log")
        for name, chart in charts.items()
    }
    return render(
        request,
        "trace.html",
        view=view,
        job=job,
        trace=trace,
        extent=extent(trace),
        charts=charts,
        figures=figures,
        choices=[("", "the whole model"), *((name, name) for name in trace["tensors"])],
        tensors=tensors_table(trace) if trace["steps"] else None,
    )


def _compared(service: Service, job: Job, other_id: str, defaults: Defaults) -> dict[str, Any]:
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
    plain = [run.model_dump() for run in runs]
    told = two_jobs.job_names(jobs, defaults)
    optimizers = dict(zip(told, (job.spec.optimizer, other.spec.optimizer), strict=True))
    return {
        "results": runs[0],
        "charts": compared_charts(dict(zip(told, plain, strict=True))),
        "other": other,
        "optimizers": optimizers,
        "marks": marks_of(optimizers),
        "side_by_side": two_jobs.figures_table(jobs, [run["epochs"] for run in plain]),
        "differences": two_jobs.differences_table(jobs),
    }


def _place(service: Service, job_id: int) -> Place | None:
    with service.database.read() as connection:
        return queue_order(service, connection).get(job_id)


def _candidates(service: Service, job: Job, defaults: Defaults) -> dict[str, str]:
    """List the latest finished jobs of the same model on the same data, for the picker."""
    alike = JobFilter(status=["succeeded"], dataset=job.spec.dataset, model=job.spec.model)
    found = {}
    for other in list_jobs(service, alike).jobs:
        spec = dict(other.spec)
        parts = [names.short_name(spec), assignments(names.settings(spec, defaults))]
        parts += [f"seed {spec['seed']}", (spec["label"] or "")[:60]]
        found[f"#{other.id}"] = " · ".join(filter(None, parts))
    found.pop(f"#{job.id}", None)
    return found
