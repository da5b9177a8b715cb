"""A job's or a log's epochs, with each finding marked where it began."""

import textwrap
from collections.abc import Callable, Mapping
from typing import get_args

from app.logs.files import LogDiagnosis
from app.web.figures import parts
from app.web.marks import mark_of, marks_of
from optbench.schema.job import JobSpec
from optbench.schema.job_results import Phase, Results
from optbench.schema.measures import EPOCH_METRICS, METRICS, Epoch, Metric
from optbench.views.numbers import epoch_metrics, quantity
from optbench.views.wording import Json, sentence, words

MAX_BARS = 200  # more epochs than this are stacked as areas, which draw much faster
CHARTS_OF_FINDINGS = {
    "slowdown": ("time",),
    "slower_than_baseline": ("time",),
    "memory_growth": ("memory",),
}
LEARNING_CHARTS = ("loss", "accuracy")
WIDE_LOSSES = 100  # a log whose losses span this ratio is drawn on a logarithmic axis
JOINED = {"mode": "lines+markers", "connectgaps": True}  # a log may validate only now and then
PLAIN_LINE = JOINED | {"line": {"color": "var(--muted)"}, "marker": {"size": 4}}
SECONDS = parts.axis("Seconds", hoverformat=".3g")
MEBIBYTES = parts.axis("MiB", rangemode="tozero", hoverformat=",.0f")
SHARES = {"tickformat": ".2~%", "hoverformat": ".2%"}

Run = Results | LogDiagnosis
Chart = tuple[list[Json], Json]  # its traces and its y axis


def job_figures(spec: JobSpec, results: Results, log_loss: bool) -> dict[str, Json | None]:
    """By name. A job without an accuracy has no such chart, and None is one with no data."""
    metrics = epoch_metrics(results.objective)
    charts = _learning_charts(results, metrics, spec.optimizer, log_loss) | {
        "time": (_phases(results), SECONDS),
        "memory": (_memory(results), MEBIBYTES),
    }
    if "accuracy" not in map(quantity, metrics):
        del charts["accuracy"]
    return _figures(results, charts, "epoch")


def compared_figures(
    runs: Mapping[str, Results], optimizers: Mapping[str, str], log_loss: bool
) -> dict[str, Json | None]:
    """A chart for each measure, with a line for each of the named runs. The first is judged."""
    marks, (judged, *_) = marks_of(optimizers), runs.values()

    def lines(read: Callable[[Epoch], float | None]) -> list[Json]:
        return [
            trace
            for name, run in runs.items()
            for trace in _series(
                run,
                parts.plain(name),
                list(map(read, run.epochs)),
                parts.line_style(marks[name]) | JOINED,
            )
        ]

    charts = {
        "loss": (lines(lambda e: e.train_loss), _loss_axis("Training loss", log_loss)),
        "validation": (lines(lambda e: e.val_loss), _loss_axis("Validation loss", log_loss)),
        "accuracy": (lines(lambda e: e.val_accuracy), parts.axis("Validation accuracy", **SHARES)),
        "time": (lines(lambda e: e.seconds), SECONDS | {"rangemode": "tozero"}),
        "memory": (lines(_mebibytes), MEBIBYTES),
    }
    return _figures(judged, {name: chart for name, chart in charts.items() if chart[0]}, "epoch")


def log_figures(log: LogDiagnosis) -> dict[str, Json | None]:
    """By name, of what the log has."""
    metrics = [METRICS[name] for name in EPOCH_METRICS]
    losses = [x for e in log.epochs for x in (e.train_loss, e.val_loss) if x is not None]
    is_wide = bool(losses) and 0 < WIDE_LOSSES * min(losses) < max(losses)
    charts = _learning_charts(log, metrics, "adam", is_wide)
    for name, field, axis in (
        ("time", "seconds", SECONDS),
        ("rate", "lr", parts.axis("Learning rate", tickformat="~g", hoverformat=".3g")),
    ):
        values = [getattr(epoch, field) for epoch in log.epochs]
        from_zero = axis | {"range": [0, 1.1 * max(filter(None, values), default=1)]}
        charts[name] = _series(log, axis["title"]["text"], values, PLAIN_LINE), from_zero
    return _figures(log, {name: chart for name, chart in charts.items() if chart[0]}, log.unit)


def _learning_charts(
    results: Run, metrics: list[Metric], optimizer: str, log_loss: bool
) -> dict[str, Chart]:
    loss, accuracy = (_lines(results, metrics, optimizer, name) for name in LEARNING_CHARTS)
    return {
        "loss": (loss, _loss_axis("Loss", log_loss)),
        "accuracy": (accuracy, parts.axis("Accuracy", **SHARES)),
    }


def _loss_axis(title: str, is_log: bool) -> Json:
    return (parts.log_axis if is_log else parts.axis)(title, hoverformat=".4g")


def _figures(results: Run, charts: dict[str, Chart], unit: str) -> dict[str, Json | None]:
    numbers = [x for traces, _ in charts.values() for trace in traces for x in trace["x"]]
    numbers += [e.epoch for e in results.epochs] + [f.first_epoch for f in results.findings]
    first, last = min(numbers, default=1), max(numbers, default=1)
    x_axis = parts.epoch_axis(last - first + 1) | parts.axis(sentence(unit))
    x_axis["range"] = [first - 0.5, last + 0.5]
    middle = (first + last) / 2
    drawn = {name for name, (traces, _) in charts.items() if traces}
    layout = {"barmode": "stack", "hovermode": "x unified"}
    return {
        name: parts.figure(traces, x_axis, y_axis, **layout, **_flags(results, name, drawn, middle))
        for name, (traces, y_axis) in charts.items()
    }


def _series(results: Run, name: str, values: list[float | None], style: Json) -> list[Json]:
    if all(value is None for value in values):
        return []
    x = [epoch.epoch for epoch in results.epochs]
    return [{"name": name, "x": x, "y": values} | style]


def _lines(results: Run, metrics: list[Metric], optimizer: str, chart: str) -> list[Json]:
    own = parts.line_style(mark_of(optimizer))
    muted = [
        {
            "line": {"color": "var(--muted)", "width": 1.5, "dash": dash},
            "marker": own["marker"] | {"color": "var(--muted)", "size": 5, "symbol": symbol},
        }
        for dash, symbol in (("dot", own["marker"]["symbol"]), ("dash", "x"))
    ]
    metrics = [metric for metric in metrics if quantity(metric) == chart]
    traces = []
    for metric, style in zip(metrics, (own, *muted), strict=False):
        values = [getattr(epoch, metric.name) for epoch in results.epochs]
        name = sentence(metric.label)
        traces += _series(results, name, values, style | JOINED)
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
    return _series(results, "Memory", list(map(_mebibytes, results.epochs)), PLAIN_LINE)


def _mebibytes(epoch: Epoch) -> float | None:
    return (size := epoch.evidence.memory_bytes) and size / 2**20


def _flags(results: Run, chart: str, drawn: set[str], middle: float) -> Json:
    """A line and a label for each finding, numbered as in the page's list."""
    shapes: list[Json] = []
    labels: list[Json] = []
    for number, finding in enumerate(results.findings, 1):
        fitting = drawn.intersection(CHARTS_OF_FINDINGS.get(finding.kind, LEARNING_CHARTS))
        if fitting and chart not in fitting:  # a run that diverged at once has no loss to mark
            continue
        colour = "var(--bad)" if finding.blame == "run" else "var(--warn)"
        x = finding.first_epoch - (0.5 if chart == "time" else 0)
        is_late = x > middle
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
