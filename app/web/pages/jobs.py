"""The list of jobs, and the queue."""

from collections.abc import Sequence
from itertools import islice
from typing import Annotated, get_args

import sqlalchemy as sa
from fastapi import APIRouter, Query, Request, Response

from app.database import lookups, tables
from app.jobs.job_rows import WAITING
from app.jobs.queue_order import queue_order
from app.jobs.reading import describe, list_jobs, list_workers
from app.ranking.summary import SUMMARY, Summary
from app.service import CurrentService
from app.web import messages
from app.web.pages.comparison import optimizer_defaults
from app.web.rendering import PageRoute, render
from optbench.schema.fields import MAX_PAGE_SIZE, Paging
from optbench.schema.findings import Kind
from optbench.schema.job_results import Job, JobFilter, Status

router = APIRouter(prefix="/ui", route_class=PageRoute)
table = tables.jobs


class JobsView(JobFilter):
    dataset: messages.Name = None
    model: messages.Name = None
    optimizer: messages.Name = None
    study: messages.Identifier = None


@router.get("/jobs")
def jobs_page(
    request: Request, view: Annotated[JobsView, Query()], service: CurrentService
) -> Response:
    part = (view.label or view.label_contains or "").strip()
    page = list_jobs(service, view.model_copy(update={"label": None, "label_contains": part}))
    with service.database.read() as connection:
        summaries = _summaries(connection, page.jobs)
        suggested = {"label": lookups.latest(connection, lookups.OF_JOBS)}
    catalog = service.plugins.catalog()
    suggested |= {"dataset": catalog.dataset_names(), "model": list(catalog.models)}
    defaults = optimizer_defaults(service)
    return render(
        request,
        "jobs.html",
        view=view,
        page=page,
        summaries=summaries,
        suggested=suggested | {"optimizer": list(defaults)},
        statuses=get_args(Status),
        kinds=get_args(Kind),
        defaults=defaults,
    )


@router.get("/queue")
def queue_page(
    request: Request, view: Annotated[Paging, Query()], service: CurrentService
) -> Response:
    stop = view.offset + view.limit
    with service.database.read() as connection:
        order = queue_order(service, connection)
        places = {str(i): order[i] for i in islice(order, view.offset, stop)}
        rows = connection.execute(table.select().where(table.c.id.in_([*map(int, places)]))).all()
        described = {job.id: job for job in describe(service, connection, rows)}
    held = list_jobs(service, JobFilter(status=["running"], limit=MAX_PAGE_SIZE)).jobs
    running = [job for job in held if job.stage != WAITING]
    return render(
        request,
        "queue.html",
        view=view,
        pool=list_workers(service),
        running=running,
        held=len(held) - len(running),
        queued=[described[job_id] for job_id in places],
        places=places,
        next_offset=stop if stop < len(order) else None,
        defaults=optimizer_defaults(service),
    )


def _summaries(connection: sa.Connection, jobs: Sequence[Job]) -> dict[str, Summary]:
    query = sa.select(table.c.summary).where(table.c.id.in_([int(job.id) for job in jobs]))
    found = map(SUMMARY.validate_json, filter(None, connection.scalars(query)))
    return {str(run.job_id): run for run in found}
