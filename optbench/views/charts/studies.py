"""The charts of a ranking: its entries' learning curves, and what their tuning found."""

from collections import defaultdict
from collections.abc import Mapping, Sequence

from optbench.schema.leaderboard import Curves
from optbench.schema.measures import METRICS, Metric
from optbench.schema.typed import assignments, literal
from optbench.views import names, numbers
from optbench.views.charts import Chart, Dot, Line, Point, Scale
from optbench.views.wording import Json, count, sentence

MAX_LINEAR_TRIALS = 16
NO_SEEDS = "No seed has finished."
NO_TIMES = "No seed has a whole run whose times were neither disturbed nor emulated."
NO_TRIALS = "Too few tuning trials have run."
Places = Mapping[str, int]  # the entries to draw, each with the number of its line style


def curves_chart(
    table: Json, found: Curves, keys: Mapping[str, str], places: Places, *, timed: bool
) -> Chart:
    """Draw a measure by epoch, or by time. `keys` has the key of each entry to draw, by name.

    Two of a study's entries have the same key if they ran the same settings. Each has a line.
    """
    by_key, lines, notes = {curve.entry: curve for curve in found.curves}, [], []
    for name, key in keys.items():
        if not (curve := by_key.get(key)):
            continue
        if timed and not curve.timed_seeds:
            notes.append(f"{name} is left out: it has no whole, undisturbed run on this hardware.")
        elif curve.points:
            points = [
                Point(p.seconds if timed else p.epoch, p.mean or 0, p.low, p.high, p.epoch)
                for p in curve.points
            ]
            lines.append(Line(name, places[name], points))
        if curve.diverged_seeds:
            seeds = count(curve.diverged_seeds, "seed")
            notes.append(f"{name}: {seeds} diverged, which counts as untrained from then on.")
        if curve.omitted_seeds:
            notes.append(f"{name}: only the latest {curve.seeds} seeds are drawn.")
    metric = METRICS[found.measure]
    if timed:
        what = f"{metric.label} against training time on {table['hardware']}"
        caption = _caption(what, table, lines, "seeds") if lines else NO_TIMES
        return Chart("seconds", "Training time (s)", "linear", metric, lines, caption, notes)
    caption = _caption(f"{metric.label} by epoch", table, lines, "seeds") if lines else NO_SEEDS
    return Chart("epoch", "Epoch", "whole", metric, lines, caption, notes)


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
    metric = METRICS[table["objective"]]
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
    x_label = sentence(label) if path == "lr" else path
    return Chart("value", x_label, scale, metric, lines, caption, [lost, *_halving(table)])


def _dots(trials: Sequence[Json], path: str, metric: Metric, epochs: int) -> dict[str, list[Dot]]:
    """Place the trials, by entry. One that diverged lies beyond the worst of the others."""
    scores = [trial[metric.name] for trial in trials if trial["status"] != "diverged"]
    worst = max((score for score in scores if score is not None), default=1)
    beyond = 0 if metric.unit == "fraction" else worst + abs(worst) / 10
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
    return [Point(each[x], each["mean"], each["low"], each["high"]) for each in found]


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
