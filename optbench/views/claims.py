"""What a paper claims from a study: speed-ups over its baseline, its sweep, and what was tuned."""

from collections.abc import Iterator, Sequence

from optbench.schema.measures import METRICS
from optbench.schema.study import HORIZONS
from optbench.schema.typed import literal
from optbench.views import numbers
from optbench.views.ranking import score_cell, target_note
from optbench.views.table import Column, Table, figures
from optbench.views.wording import MISSING, Json, listed, sentence, words

SETTINGS = {
    "lr": "the rate",
    "weight_decay": "weight decay",
    "warmup_epochs": "warm-up",
    "lr_multipliers": "the rates by role",
    "schedule": "the schedule",
    **dict.fromkeys(("momentum", "betas", "adamw_betas", "beta1", "beta2"), "the momenta"),
}
ESTIMATES = {
    "horizons": "It is interpolated between the final results of the horizons.",
    "curves": "It is interpolated between epochs, at the best result that both reached. That is "
    "the weaker estimate, since curves cross while the rate decays: for the stronger one, sweep "
    "the epochs.",
}


def bounded(found: Json, sign: str = "") -> str:
    """Write an estimate with its interval, or the bound that is all that the runs can give."""
    mean, low, high = (found[end] and _figure(found[end]) for end in ("mean", "low", "high"))
    ends = f"{low} to {high}" if low and high else f"≥ {low}" if low else high and f"≤ {high}"
    if not mean:
        return f"{ends}{sign}" if ends else MISSING
    is_exact = ends and found["low"] == found["high"]
    return f"{mean}{sign}" if is_exact else f"{mean}{sign} ({ends or 'no interval'})"


def times(found: Json) -> str:
    return bounded(found, "×")


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 10 else f"{value:.2f}" if value >= 0.1 else f"{value:.2g}"


def what_was_tuned(entries: Sequence[Json]) -> str:
    """Say which settings a thorough study's trials varied, and which they never came to."""

    def kinds(paths: Sequence[str]) -> list[str]:
        names = (path.partition(".")[0] for path in paths)
        return list(dict.fromkeys(SETTINGS.get(name, name) for name in names))

    tuned = kinds([path for entry in entries for path in entry["tuned"]])
    left = {p: None for e in entries if e["tuned"] for p in e["ranges"] if p not in e["tuned"]}
    text = f"Tuning covered {listed(tuned) if tuned else 'nothing'}"
    return text + (f", but had too few trials for {listed(left)}." if left else ".")


def speedup_table(ranked: Json) -> Table:
    """Give each entry's speed-up over the baseline. It has no rows if the ranking has none."""
    entries = ranked["entries"] if ranked["speedup_from"] else []
    entries = [entry for entry in entries if entry["name"] != ranked["baseline"]]
    rows = [[e["name"], times(e["speedup"]), times(e["speedup_seconds"])] for e in entries]
    columns = [Column("Optimizer", "name"), *figures("In steps", "In seconds")]
    notes = list(_speedup_notes(ranked)) if rows else []
    if rows and ranked.get("problems"):  # the sweep's table has the rest
        notes[0] = "These are at the best result that both reached, over all the horizons."
    return Table(f"Speed-up over {ranked['baseline']}", columns, rows, notes)


def _speedup_notes(ranked: Json) -> Iterator[str]:
    name = ranked["baseline"]
    yield (
        f"A speed-up is {name}'s steps or training seconds over the entry's, for the same result, "
        f"with its 95% interval over seeds. {ESTIMATES[ranked['speedup_from']]} Nothing is "
        "extrapolated: ≥ and ≤ mark a bound, where the rest lies beyond the runs."
    )
    if any(entry["tuning"] == "once" for entry in ranked["entries"]):
        yield "Tuned once, so the intervals leave out the luck of the search."
    if untuned := next(e["untuned"] for e in ranked["entries"] if e["name"] == name):
        yield f"The speed-ups may be too high, since {name} is not tuned: {untuned}."


def swept_name(study: Json) -> str:
    return words(study["sweep"]["field"].removeprefix("model_options."))


def along(study: Json, name: str) -> list[Json]:
    """List an entry's rows at each of a sweep's values."""
    return [next(e for e in table["entries"] if e["name"] == name) for table in study["problems"]]


def sweep_table(study: Json) -> Table:
    """Give each entry's result at each value, with what that kind of sweep is run for."""
    sweep, tables = study["sweep"], study["problems"]
    field, first = sweep["field"], tables[0]
    is_batch, has_speedup = field == "batch_size", field in HORIZONS and first["speedup_from"]
    has_rates = any("lr" in entry["ranges"] for entry in first["entries"])
    rows = []
    for swept in sweep["entries"]:
        parts = zip(
            sweep["values"], tables, along(study, swept["name"]), swept["best_rates"], strict=True
        )
        for value, table, entry, rate in parts:
            cells = [score_cell(entry, METRICS[table["objective"]])]
            cells += [score_cell(entry, METRICS["steps_to_target"])] if is_batch else []
            if has_speedup:
                cells += [times(entry["speedup"]), times(entry["speedup_seconds"])]
            elif has_rates:
                cells.append(MISSING if rate["mean"] is None else f"{rate['mean']:.2g}")
            rows.append([swept["name"], literal(value), *cells])
    objectives = dict.fromkeys(numbers.heading(METRICS[table["objective"]]) for table in tables)
    headings = [sentence(swept_name(study)), " or ".join(objectives)]
    headings += ["Steps to target"] if is_batch else []
    headings += (
        ["Speed-up, steps", "Speed-up, seconds"] if has_speedup else ["Best rate"] * has_rates
    )
    notes = ["± gives the 95% interval of the mean over seeds."] if study["seeds"] > 1 else []
    notes += _speedup_notes(study if study["speedup_from"] else first) if has_speedup else []
    notes += [target_note(first), critical_note(study)] if is_batch and first["target"] else []
    notes += [] if has_speedup else filter(None, map(rate_note, sweep["entries"]))
    columns = [Column("Optimizer", "name"), *figures(*headings)]
    return Table(f"By {swept_name(study)}", columns, rows, notes)


def critical_note(study: Json) -> str:
    sizes = {
        each["name"]: bounded(each["critical_batch_size"]) for each in study["sweep"]["entries"]
    }
    known = [f"{size} for {name}" for name, size in sizes.items() if size != MISSING]
    unknown = [name for name, size in sizes.items() if size == MISSING]
    parts = [
        f"The critical batch size, at which twice the fewest steps are needed, is {listed(known)}."
    ]
    lacking = (
        f"No critical batch size can be given for {listed(unknown)}: that takes a clear trend over "
        "three batch sizes at which every seed reached the target, after its first epoch."
    )
    return " ".join([*(parts if known else []), *([lacking] if unknown else [])])


def rate_note(swept: Json) -> str:
    """Say whether an entry's best rate moved from a sweep's first value to its last."""
    if swept["rate_shift"]["mean"] is None:
        return ""
    found = {True: "moved", False: "did not move", None: "may or may not have moved"}
    return (
        f"The best rate of {swept['name']} {found[swept['rate_moved']]}: at the last value it is "
        f"{times(swept['rate_shift'])} that at the first."
    )
