"""A study's trials: validation accuracy against one searched hyperparameter."""

from collections import defaultdict
from collections.abc import Sequence

from app.exports.wording import count, literal
from app.queries.studies import Study, Trial
from app.spec.search import Range
from app.web.figures import parts
from app.web.figures.parts import Json
from app.web.formats import MEASURES, assignments, reading


def tuning_figure(study: Study, trials: Sequence[Trial], name: str) -> Json | None:
    by_entry = defaultdict(list)
    for trial in trials:
        if trial.val_accuracy is not None or trial.status == "diverged":
            by_entry[trial.entry].append(trial)
    ranges = [entry.ranges[name] for entry in study.entries if name in entry.ranges]
    x_axis = _x_axis(name, ranges)
    styles = parts.line_styles(entry.optimizer for entry in study.entries)
    traces = []
    for entry, style in zip(study.entries, styles, strict=True):
        if name not in entry.ranges or not (shown := by_entry[entry.name]):
            continue
        if x_axis["type"] == "category":
            x = [parts.plain(literal(trial.values[name])) for trial in shown]
        else:
            shown.sort(key=lambda trial: trial.values[name])
            x = [trial.values[name] for trial in shown]
        # A line would suggest a trend where other values, or the epochs, vary too.
        joined = len(entry.ranges) == len(study.rungs) == 1 and x_axis["type"] != "category"
        traces.append(
            {
                "name": parts.plain(entry.name),
                "mode": "lines+markers" if joined else "markers",
                "x": x,
                "y": [parts.error_rate(_accuracy(trial)) for trial in shown],
                "hovertext": [_hover(trial) for trial in shown],
                "hoverinfo": "text",
                "customdata": [f"/ui/jobs/{trial.job_id}" for trial in shown],
                "line": style["line"] | {"width": 1.25},
                "marker": _markers(style["marker"], shown, study.epochs),
            }
        )
    errors = [y for trace in traces for y in trace["y"]]
    y_axis = parts.error_axis(MEASURES["val_accuracy"], errors)
    return parts.figure(traces, x_axis, y_axis)


def _x_axis(name: str, ranges: list[Range]) -> Json:
    title = "Learning rate" if name == "lr" else name
    if any(
        each.choices and not all(type(c) in (int, float) for c in each.choices) for each in ranges
    ):
        return parts.axis(title, type="category")
    if all(min(each.choices) > 0 if each.choices else each.scale == "log" for each in ranges):
        return parts.log_axis(title, showgrid=False)
    return parts.axis(title, type="linear", showgrid=False)


def _accuracy(trial: Trial) -> float:
    return 0 if trial.status == "diverged" else trial.val_accuracy or 0


def _markers(marker: Json, trials: Sequence[Trial], epochs: int) -> Json:
    def symbol(trial: Trial) -> str:
        if trial.status == "diverged":
            return "x"
        return marker["symbol"] if trial.epochs == epochs else f"{marker['symbol']}-open"

    return {
        "color": marker["color"],
        "symbol": [symbol(trial) for trial in trials],
        "size": [14 if trial.winner and trial.epochs == epochs else 8 for trial in trials],
        "opacity": 1,
        "line": {"color": "var(--surface)", "width": 1},
    }


def _hover(trial: Trial) -> str:
    score = f"{reading(trial.val_accuracy, 'val_accuracy')} after {count(trial.epochs, 'epoch')}"
    lines = [*assignments(trial.values), "diverged" if trial.status == "diverged" else score]
    return "<br>".join([f"<b>{parts.plain(trial.entry)}</b>", *map(parts.plain, lines)])
