"""Findings for a log file that is dropped on the page. Nothing of it is stored."""

import re
from typing import Annotated

import anyio
from fastapi import APIRouter, Query, Request, Response

from app.logs.columns import NO_COLUMN, ROLES
from app.logs.files import MAX_UPLOAD_BYTES, LogDiagnosis, LogOptions
from app.logs.table import LogError
from app.web.figures import to_plotly
from app.web.log_reader import Reader
from app.web.marks import run_marks
from app.web.rendering import PageRoute, render
from optbench.views.charts import Chart
from optbench.views.charts.runs import log_charts
from optbench.views.wording import Json

router = APIRouter(prefix="/ui", route_class=PageRoute)
WIDE_LOSSES = 100  # losses that span this ratio are drawn on a logarithmic axis
# The label of the page's control for each option, and for each value of one.
CONTROLS = {
    "pattern": "Pattern",
    "epoch": "Epoch",
    "step": "Step",
    "seconds": "Time",
    "train_loss": "Training loss",
    "val_loss": "Validation loss",
    "val_accuracy": "Validation accuracy",
    "test_loss": "Test loss",
    "test_accuracy": "Test accuracy",
    "lr": "Learning rate",
    "times": "Kind of time",
    "time_unit": "Unit of time",
}
VALUES = {
    "times": {"each": "Each row's own", "total": "Running totals", "step": "One step's"},
    "time_unit": {"ms": "Milliseconds", "s": "Seconds", "min": "Minutes", "h": "Hours"},
}
reader = Reader()
readers = anyio.CapacityLimiter(2)  # further uploads wait, and take none of the API's threads


@router.get("/diagnose")
def diagnose_page(request: Request) -> Response:
    return render(request, "diagnose.html", options=None, limit=MAX_UPLOAD_BYTES)


@router.post("/diagnose")
async def diagnosed_page(request: Request, options: Annotated[LogOptions, Query()]) -> Response:
    content = await request.body()
    return await anyio.to_thread.run_sync(_diagnosed, request, content, options, limiter=readers)


def _diagnosed(request: Request, content: bytes, options: LogOptions) -> Response:
    found: dict[str, object]
    try:
        log = reader.diagnose(content, options)
    except LogError as error:
        status, names = 422, error.columns
        found = {"log": None, "refusal": _naming_controls(str(error))}
    else:
        status, names = 200, log.available
        found = {"log": log, **_charts(log)}
        log.notes = [_naming_controls(note) for note in log.notes]
        log.unchecked = {aspect: _naming_controls(why) for aspect, why in log.unchecked.items()}
    choices = [*filter(None, names), NO_COLUMN] if names else []
    form = {"options": options, "roles": ROLES, "choices": choices, "limit": MAX_UPLOAD_BYTES}
    return render(request, "diagnose.html", status, labels=CONTROLS, values=VALUES, **form, **found)


def _naming_controls(message: str) -> str:
    """Name the page's controls, where a message has the command line's options."""
    each, total = VALUES["times"]["each"], VALUES["times"]["total"]
    message = message.replace("--times to each or total", f"--times to each or “{total}”")
    message = message.replace("--times to each", f"--times to “{each}”")
    for name, label in CONTROLS.items():
        message = re.sub(rf"(?<= )--{name.replace('_', '-')}(?![\w-])", f"“{label}”", message)
    return message


def _charts(log: LogDiagnosis) -> dict[str, object]:
    shown = log.model_dump()
    shown["findings"] = [f for f in shown["findings"] if f["evidence"].get("shown", True)]
    charts = log_charts(shown)
    return {"charts": charts, "figures": {name: _figure(chart) for name, chart in charts.items()}}


def _figure(chart: Chart) -> Json | None:
    values = [point.mean for line in chart.lines for point in line.points]
    is_wide = chart.metric.unit == "loss" and 0 < WIDE_LOSSES * min(values) < max(values)
    return to_plotly(chart, run_marks(chart, "adam"), is_log=is_wide)
