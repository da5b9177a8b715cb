"""The charts of a ranking: its entries' learning curves, and what their tuning found."""

import random
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any, Literal

from optbench.schema.leaderboard import Curves
from optbench.schema.measures import METRICS, Metric
from optbench.schema.typed import assignments, literal
from optbench.views import names, numbers
from optbench.views.charts import Chart, Dot, Line, Point, Scale
from optbench.views.numbers import directed
from optbench.views.wording import Json, count, sentence

MAX_LINEAR_TRIALS = 16
MAX_DOTS = 1000  # of trials in a chart; its lines are over all of them
RAN = ("succeeded", "diverged")
NO_SEEDS = "No seed has finished."
NO_TIMES = "No seed has a whole run whose times were neither disturbed nor emulated."
NO_TRIALS = "Too few tuning trials have run."
Places = Mapping[str, int]  # the entries to draw, each with the number of its line style
Against = Literal["epoch", "steps", "examples", "tokens", "seconds"]
AXES = {
    "epoch": "Epoch",
    "steps": "Training steps",
    "examples": "Training examples",
    "tokens": "Training tokens",
    "seconds": "Training time (s)",
}
BAND_SEEDS = 3  # an interval from two is 13 times as wide as they are apart, and fills the panel


def banded(x: Any, found: Json, seeds: int, epoch: int | None = None) -> Point:
    """Make a point of an interval, whose band is drawn only if it rests on enough seeds."""
    low, high = (found["low"], found["high"]) if seeds >= BAND_SEEDS else (None, None)
    return Point(x, found["mean"], low, high, epoch)


def usual_axis(found: Curves) -> Against:
    """Choose epochs if each is a pass over the data, and otherwise steps."""
    return "steps" if any(curve.spec.steps_per_epoch for curve in found.curves) else "epoch"


def curves_chart(
    table: Json,
    found: Curves,
    keys: Mapping[str, str],
    places: Places,
    against: Against | None = None,
    context: int | None = None,
) -> Chart:
    """Draw a measure as training goes on. `keys` has the key of each entry to draw, by name.

    Two of a study's entries have the same key if they ran the same settings. Each has a line.
    `context` is the number of tokens in an example of text, unless the model's options change it.
    """
    against, steps = against or usual_axis(found), found.steps_per_epoch or 0
    examples = steps * min(table["batch_size"], table["train_size"])
    tokens = examples * table["model_options"].get("context", context) if context else examples
    stride = {"steps": steps, "examples": examples, "tokens": tokens}.get(against, 1)
    timed = against == "seconds"
    by_key, lines, notes = {curve.entry: curve for curve in found.curves}, [], []
    for name, key in keys.items():
        if not (curve := by_key.get(key)):
            continue
        if timed and not curve.timed_seeds:
            notes.append(f"{name} is left out: it has no whole, undisturbed run on this hardware.")
        elif curve.points:
            points = [] if curve.untrained is None else [Point(0, curve.untrained, epoch=0)]
            points += [
                banded(p.seconds if timed else p.epoch * stride, dict(p), curve.seeds, p.epoch)
                for p in curve.points
            ]
            lines.append(Line(name, places[name], points))
        if curve.diverged_seeds:
            seeds = count(curve.diverged_seeds, "seed")
            notes.append(f"{name}: {seeds} diverged, which counts as untrained from then on.")
        if curve.omitted_seeds:
            notes.append(f"{name}: only the latest {curve.seeds} seeds are drawn.")
    metric = METRICS[found.measure]
    what = {"epoch": "by epoch", "seconds": f"against training time on {table['hardware']}"}.get(
        against, f"against training {against}"
    )
    caption = _caption(f"{metric.label} {what}", table, lines, "seeds")
    if any(line.points[0].epoch == 0 for line in lines):
        start = "score" if table.get("own_metrics") else "chance of a guess"
        start = "training loss" if metric.unit == "loss" else start
        caption += f" The first point is the untrained model's {start}."
    if any(curve.seeds == BAND_SEEDS - 1 for curve in found.curves):
        notes.append("A mean of two seeds is drawn without a band.")
    caption = caption if lines else NO_TIMES if timed else NO_SEEDS
    scale: Scale = "whole" if against == "epoch" else "linear"
    return Chart(against, AXES[against], scale, metric, lines, caption, notes)


def budget_chart(table: Json, places: Places) -> Chart:
    """Draw the best score after each number of trials."""
    metric = METRICS[table["objective"]]
    lines = [
        Line(name, places[name], _points(curves["budget"], "trials"))
        for name, curves in _tuned(table, places).items()
        if len(curves["budget"]) > 1
    ]
    what = f"the best {metric.label} after a number of tuning trials"
    caption = _caption(what, table, lines, "searches") if lines else NO_TRIALS
    is_long = any(line.points[-1].x > MAX_LINEAR_TRIALS for line in lines)
    scale: Scale = "log" if is_long else "whole"
    return Chart("trials", "Tuning trials", scale, metric, lines, caption, _halving(table))


def searched_names(table: Json, places: Places) -> list[str]:
    found = {path for curves in _tuned(table, places).values() for path in curves["sensitivity"]}
    return sorted(found, key=lambda path: (path != "lr", path))


def sensitivity_chart(table: Json, places: Places, path: str, trials: Sequence[Json] = ()) -> Chart:
    """Draw the objective against one searched value, with a dot for each of `trials`."""
    metric = directed(table, table["objective"])
    entries = [e for e in table["entries"] if e["name"] in places and path in e["ranges"]]
    scale, tuned = _scale_of([entry["ranges"][path] for entry in entries]), _tuned(table, places)
    dots, lines = _dots(trials, path, metric, table["epochs"]), []
    for entry in entries:
        name, own = entry["name"], dots[entry["name"]]
        points = _points(tuned[name]["sensitivity"].get(path, ()), "value") if name in tuned else []
        if scale == "category":
            points = [point._replace(x=literal(point.x)) for point in points]
            own = [dot._replace(x=literal(dot.x)) for dot in own]
        else:
            points, own = sorted(points), sorted(own)
        is_one_search = entry["tuning"] == "once"
        if own and (is_one_search or scale == "category"):
            points = []  # they would only repeat the dots
        # A line would suggest a trend where other values, or the epochs, vary too.
        varies_alone = len(entry["ranges"]) == len(table["rungs"]) == 1
        if points or own:
            joins_dots = is_one_search and varies_alone and scale != "category"
            lines.append(Line(name, places[name], points, own, joins_dots))
    label = "learning rate" if path == "lr" else path
    what = f"the best {metric.label} that tuning found near each {label}"
    caption = _caption(what, table, lines, "searches") if lines else NO_TRIALS
    lost = "A trial that diverged counts as untrained, or as the worst of the others."
    notes = ["Dots are trials.", lost] if any(line.dots for line in lines) else [lost]
    x_label = sentence(label) if path == "lr" else path
    return Chart("value", x_label, scale, metric, lines, caption, [*notes, *_halving(table)])


def drawn_trials(trials: Sequence[Json]) -> list[Json]:
    """Keep the trials that ran, or a sample of them that is the same each time."""
    ran = [trial for trial in trials if trial["status"] in RAN]
    return ran if len(ran) <= MAX_DOTS else random.Random(0).sample(ran, MAX_DOTS)


def _dots(trials: Sequence[Json], path: str, metric: Metric, epochs: int) -> dict[str, list[Dot]]:
    """Place the trials, by entry. One that diverged lies beyond the worst of the others."""
    scores = [trial[metric.name] for trial in trials if trial["status"] != "diverged"]
    worse = min if metric.higher_is_better else max
    worst = worse((score for score in scores if score is not None), default=1)
    beyond = 0 if metric.unit == "fraction" else worst - metric.sign * abs(worst) / 10
    dots = defaultdict(list)
    for trial in trials:
        has_diverged, is_cut_short = trial["status"] == "diverged", trial["epochs"] != epochs
        score = beyond if has_diverged else trial[metric.name]
        if score is None or path not in trial["values"]:
            continue
        result = f"{numbers.reading(score, metric)} after {count(trial['epochs'], 'epoch')}"
        values = [assignments({name: value}) for name, value in trial["values"].items()]
        dots[trial["entry"]].append(
            Dot(
                x=trial["values"][path],
                y=score,
                job_id=trial["job_id"],
                facts=[*values, "diverged" if has_diverged else result],
                is_winner=trial["winner"] and not is_cut_short,
                is_cut_short=is_cut_short,
                has_diverged=has_diverged,
            )
        )
    return dots


def _points(found: Sequence[Json], x: str) -> list[Point]:
    return [banded(each[x], each, each["searches"]) for each in found]


def rate_points(entry: Json) -> list[Point]:
    """Give an entry's curve over the rate, if it searched rates that a log axis can show."""
    curves = entry["tuning_curves"] and entry["tuning_curves"]["sensitivity"]
    is_drawn = curves and "lr" in curves and _scale_of([entry["ranges"]["lr"]]) == "log"
    return sorted(_points(curves["lr"], "value")) if is_drawn else []


def _tuned(table: Json, places: Places) -> dict[str, Json]:
    entries = (entry for entry in table["entries"] if entry["name"] in places)
    return {entry["name"]: entry["tuning_curves"] for entry in entries if entry["tuning_curves"]}


def _scale_of(ranges: Sequence[Json]) -> Scale:
    """Choose the scale of an axis that shows all of these ranges."""
    if any(type(choice) not in (int, float) for r in ranges for choice in r["choices"] or ()):
        return "category"
    if all(each["scale"] == "log1m" for each in ranges):
        return "log1m"
    is_log = all(min(r["choices"]) > 0 if r["choices"] else r["scale"] == "log" for r in ranges)
    return "log" if is_log else "linear"


def _halving(table: Json) -> list[str]:
    if len(rungs := table["rungs"]) < 2:
        return []
    return [f"These are of halving's first stage, of {count(rungs[0]['epochs'], 'epoch')}."]


def _caption(what: str, table: Json, lines: Sequence[Line], over: str) -> str:
    parts = [f"{sentence(what)}: {names.problem(table)}."]
    if any(point.low is not None for line in lines for point in line.points):
        parts.append(f"Lines are means over the {over}, and bands their 95% intervals.")
    if len(lines) < len(table["entries"]):
        parts.append(f"It shows {len(lines)} of the {len(table['entries'])} entries.")
    return " ".join(parts)
