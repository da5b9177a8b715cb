"""Serves the state of the service itself: its catalog, workers, health and Prometheus metrics."""

import time
from collections import Counter
from typing import Literal, get_args

import sqlalchemy as sa
from fastapi import APIRouter
from fastapi.responses import PlainTextResponse
from prometheus_client import CollectorRegistry, Gauge, Histogram, generate_latest
from pydantic import BaseModel
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.catalog.reading import read_catalog
from app.database.engine import Now
from app.database.tables import jobs
from app.jobs.reading import list_workers
from app.service import CurrentService
from optbench.schema.catalog import Catalog, WorkerList
from optbench.schema.job_results import Status

REQUEST_SECONDS = Histogram(
    "optbench_request_seconds", "Time to the response's first byte.", ["route", "status"]
)

router = APIRouter(tags=["service"])


class Health(BaseModel):
    status: Literal["ok"] = "ok"
    service: Literal["optbench"] = "optbench"


@router.get("/catalog")
def catalog(service: CurrentService) -> Catalog:
    """What can be asked for, with defaults and limits."""
    return read_catalog(service.settings, service.plugins)


@router.get("/workers")
def workers(service: CurrentService) -> WorkerList:
    return list_workers(service)


@router.get("/health")
def health(service: CurrentService) -> Health:
    """200 while the database answers, else 503. It needs no token."""
    service.check_database()
    return Health()


class RequestTimer:
    """Measures the time to each response's first byte, for `/metrics`."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start = time.perf_counter()

        async def timed_send(message: Message) -> None:
            if message["type"] == "http.response.start":
                route = getattr(scope.get("route"), "name", "other")
                REQUEST_SECONDS.labels(route, message["status"]).observe(
                    time.perf_counter() - start
                )
            await send(message)

        await self._app(scope, receive, timed_send)


@router.get("/metrics", response_class=PlainTextResponse)
def metrics(service: CurrentService) -> bytes:
    with service.database.read() as connection:
        counts = connection.execute(sa.select(jobs.c.status, sa.func.count()).group_by("status"))
        by_status = {status: count for status, count in counts}  # noqa: C416
        oldest = sa.select(Now() - jobs.c.created_at).where(jobs.c.status == "queued")
        wait = connection.scalar(oldest.order_by(jobs.c.id).limit(1))
    state = CollectorRegistry()
    job_gauge = Gauge("optbench_jobs", "Jobs in the database.", ["status"], registry=state)
    for status in get_args(Status):
        job_gauge.labels(status).set(by_status.get(status, 0))
    worker_gauge = Gauge("optbench_workers", "Workers.", ["device", "state"], registry=state)
    for labels, count in Counter(
        (w.device, w.state) for w in list_workers(service).workers
    ).items():
        worker_gauge.labels(*labels).set(count)
    Gauge("optbench_queue_wait_seconds", "Age of the oldest queued job.", registry=state).set(
        wait or 0
    )
    return generate_latest(state) + generate_latest()
