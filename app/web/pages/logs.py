"""Findings for a log file that is dropped on the page. Nothing of it is stored."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from starlette.concurrency import run_in_threadpool

from app.logs.columns import NO_COLUMN, ROLES
from app.logs.files import MAX_UPLOAD_BYTES, LogOptions, diagnose_log
from app.logs.table import LogError
from app.web.figures import to_plotly
from app.web.marks import run_marks
from app.web.rendering import PageRoute, render
from optbench.views.charts import Chart
from optbench.views.charts.runs import log_charts
from optbench.views.wording import Json

router = APIRouter(prefix="/ui", route_class=PageRoute)
MAX_CHOICES = 200  # of columns, in a list to choose from
WIDE_LOSSES = 100  # losses that span this ratio are drawn on a logarithmic axis


@router.get("/diagnose")
def diagnose_page(request: Request) -> Response:
    return render(request, "diagnose.html", options=None, limit=MAX_UPLOAD_BYTES)


@router.post("/diagnose")
async def diagnosed_page(request: Request, options: Annotated[LogOptions, Query()]) -> Response:
    return await run_in_threadpool(_diagnosed, request, await request.body(), options)


def _diagnosed(request: Request, content: bytes, options: LogOptions) -> Response:
    found: dict[str, object]
    try:
        log = diagnose_log(content, **dict(options))
    except LogError as error:
        status, names, found = 422, error.columns, {"log": None, "refusal": str(error)}
    else:
        charts = log_charts(log.model_dump())
        figures = {name: _figure(chart) for name, chart in charts.items()}
        status, names = 200, log.available
        found = {"log": log, "charts": charts, "figures": figures}
    choices = [*filter(None, names[:MAX_CHOICES]), NO_COLUMN] if names else []
    form = {"options": options, "roles": ROLES, "choices": choices, "limit": MAX_UPLOAD_BYTES}
    return render(request, "diagnose.html", status, **form, **found)


def _figure(chart: Chart) -> Json | None:
    values = [point.mean for line in chart.lines for point in line.points]
    is_wide = chart.metric.unit == "loss" and 0 < WIDE_LOSSES * min(values) < max(values)
    return to_plotly(chart, run_marks(chart, "adam"), is_log=is_wide)
