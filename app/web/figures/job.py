"""One job's epochs, with each finding marked where it began."""

import textwrap
from typing import get_args

from app.analysis.findings.finding import Phase
from app.presentation.numbers import epoch_metrics, quantity
from app.presentation.wording import sentence, words
from app.queries.jobs import Results
from app.spec import JobSpec
from app.web.figures import parts
from app.web.figures.parts import Json

MAX_BARS = 200  # more epochs than this are stacked as areas, which draw much faster
CHARTS_OF_FINDINGS = {
    "slowdown": ("time",),
    "slower_than_baseline": ("time",),
    "memory_growth": ("memory",),
}
LEARNING_CHARTS = ("loss", "accuracy")


def job_figures(spec: JobSpec, results: Results, log_loss: bool) -> dict[str, Json | None]:
    """By name. A job without an accuracy has no such chart, and None is one with no data."""
    loss, accuracy = _lines(spec, results, "loss"), _lines(spec, results, "accuracy")
    charts = {
        "loss": (loss, (parts.log_axis if log_loss else parts.axis)("Loss", hoverformat=".4g")),
        "accuracy": (accuracy, parts.axis("Accuracy", tickformat=".2~%", hoverformat=".2%")),
        "time": (_phases(results), parts.axis("Seconds", hoverformat=".3g")),
        "memory": (_memory(results), parts.axis("MiB", rangemode="tozero", hoverformat=",.0f")),
    }
    if "accuracy" not in map(quantity, epoch_metrics(results.objective)):
        del charts["accuracy"]
    last = max((finding.first_epoch for finding in results.findings), default=1)
    last = max(last, len(results.epochs))
    x_axis = parts.epoch_axis(last) | {"range": [0.5, last + 0.5]}
    drawn = {name for name, (traces, _) in charts.items() if traces}
    layout = {"barmode": "stack", "hovermode": "x unified"}
    return {
        name: parts.figure(traces, x_axis, y_axis, **layout, **_flags(results, name, drawn))
        for name, (traces, y_axis) in charts.items()
    }


def _series(results: Results, name: str, values: list[float | None], style: Json) -> list[Json]:
    if all(value is None for value in values):
        return []
    return [{"name": name, "x": [epoch.epoch for epoch in results.epochs], "y": values} | style]


def _lines(spec: JobSpec, results: Results, chart: str) -> list[Json]:
    [own] = parts.line_styles([spec.optimizer])
    muted = [
        {
            "line": {"color": "var(--muted)", "width": 1.5, "dash": dash},
            "marker": own["marker"] | {"color": "var(--muted)", "size": 5, "symbol": symbol},
        }
        for dash, symbol in (("dot", own["marker"]["symbol"]), ("dash", "x"))
    ]
    metrics = [metric for metric in epoch_metrics(results.objective) if quantity(metric) == chart]
    traces = []
    for metric, style in zip(metrics, (own, *muted), strict=False):
        values = [getattr(epoch, metric.name) for epoch in results.epochs]
        name = sentence(metric.label)
        traces += _series(results, name, values, style | {"mode": "lines+markers"})
    return traces


def _phases(results: Results) -> list[Json]:
    traces = []
    for phase in get_args(Phase):
        colour = f"var(--phase-{phase})"
        style: Json = {"type": "bar", "marker": {"color": colour, "line": {"width": 0}}}
        if len(results.epochs) > MAX_BARS:
            style = {"stackgroup": "time", "mode": "none", "fillcolor": colour}
        seconds = [getattr(epoch.phases, phase, None) for epoch in results.epochs]
        traces += _series(results, phase.capitalize(), seconds, style)
    return traces


def _memory(results: Results) -> list[Json]:
    sizes = [epoch.evidence.memory_bytes for epoch in results.epochs]
    style = {"mode": "lines+markers", "line": {"color": "var(--muted)"}, "marker": {"size": 4}}
    return _series(results, "Memory", [size and size / 2**20 for size in sizes], style)


def _flags(results: Results, chart: str, drawn: set[str]) -> Json:
    """A line and a label for each finding, numbered as in the page's list."""
    shapes: list[Json] = []
    labels: list[Json] = []
    for number, finding in enumerate(results.findings, 1):
        fitting = drawn.intersection(CHARTS_OF_FINDINGS.get(finding.kind, LEARNING_CHARTS))
        if fitting and chart not in fitting:  # a run that diverged at once has no loss to mark
            continue
        colour = "var(--bad)" if finding.blame == "run" else "var(--warn)"
        x = finding.first_epoch - (0.5 if chart == "time" else 0)
        is_late = x > len(results.epochs) / 2
        line = {"color": colour, "width": 1.5, "dash": "dash"}
        shapes.append(
            {"type": "line", "x0": x, "x1": x, "yref": "paper", "y0": 0, "y1": 1, "line": line}
        )
        labels.append(
            {
                "x": x,
                "xanchor": "right" if is_late else "left",
                "y": 1,
                "yref": "paper",
                "yanchor": "top",
                "yshift": 12 - 22 * len(labels),
                "showarrow": False,
                "text": f"{number}. {words(finding.kind)}",
                "hovertext": "<br>".join(map(parts.plain, textwrap.wrap(finding.message, 50))),
                "font": {"color": "var(--surface)"},
                "bgcolor": colour,
                "borderpad": 2,
            }
        )
    return {"shapes": shapes, "annotations": labels}
