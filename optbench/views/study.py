"""A study's tables: its rankings, its pairs and its verdict."""

from collections import defaultdict
from collections.abc import Container

from optbench.schema.measures import METRICS, ON_TEST, Metric
from optbench.schema.typed import assignments, span
from optbench.views import names, numbers
from optbench.views.claims import speedup_table, sweep_table
from optbench.views.names import Defaults
from optbench.views.ranking import rank_legend, ranked_table, ranking_columns, ranks_of
from optbench.views.table import Column, Table, figures
from optbench.views.wording import Json, count

UNDECIDED = "too close to call"
MAX_PRINTED_PAIRS = 15


def study_tables(study: Json, defaults: Defaults, *, narrow: bool = False) -> list[Table]:
    """List each ranking, followed by its pairs. A suite's overall tables come last.

    `narrow` is for a terminal or a notebook, which have room for fewer columns and pairs.
    """
    tables, most_pairs = [], MAX_PRINTED_PAIRS if narrow else None
    for problem in study["problems"] or [study]:
        tables += [ranked_table(problem, defaults, narrow=narrow), pairs_table(problem, most_pairs)]
        tables += [] if study["speedup_from"] == "horizons" else [speedup_table(problem)]
    if study["problems"]:
        tables += [overall_table(study, defaults), pairs_table(study, most_pairs)]
        tables += [sweep_table(study)] if study["sweep"] else []
        tables.append(speedup_table(study))
    return [table for table in tables if table.rows]


def concluded_tables(study: Json, defaults: Defaults, *, narrow: bool = False) -> list[Table]:
    """List a study's tables, with its warnings and its verdict under the last."""
    *tables, last = study_tables(study, defaults, narrow=narrow)
    return [*tables, last._replace(notes=[*last.notes, *study["warnings"], study["verdict"]])]


def overall_table(suite: Json, defaults: Defaults) -> Table:
    ranks, is_brief = ranks_of(suite), suite["tune"] != "thorough"  # whose ranges fill a page
    rows = [
        [
            rank,
            entry["name"],
            str(entry["seeds"]),
            numbers.interval(entry["score"], numbers.SUITE_SCORE),
            assignments(
                names.settings(entry, defaults)
                | {n: span(r) for n, r in entry["ranges"].items() if is_brief}
            ),
        ]
        for rank, entry in zip(ranks, suite["entries"], strict=True)
    ]
    counted = [problem["name"] for problem in suite["problems"] if problem["counted"]]
    left_out = defaultdict(list)
    for problem in suite["problems"]:
        if not problem["counted"]:
            left_out[problem["left_out"]].append(problem["name"])
    legend = "On each problem the best entry scores 1, and an untrained model or a missed target 0."
    notes = [" ".join([legend, *rank_legend(suite["entries"], ranks)])]
    if counted:
        notes.append(f"The score is the mean over: {'; '.join(counted)}.")
    notes += [f"Left out, as {why}: {'; '.join(each)}." for why, each in left_out.items()]
    title = f"Overall, on {count(len(counted), 'problem')}"
    return Table(title, ranking_columns([Column(numbers.SUITE_SCORE.heading, "lead")]), rows, notes)


def budget(study: Json) -> str:
    """Say how many seeds and trials each entry is given."""
    seeds = count(study["seeds"], "seed")
    if not any(entry["ranges"] for entry in study["entries"]):
        return f"{seeds} for each entry, untuned"
    trials = count(study["trials"], "trial") + (" with halving" if study["halving"] else "")
    trials += ", tuning thoroughly" if study["tune"] == "thorough" else ""
    if study["tuning"] == "once":
        given = f"one search of {trials}, then {seeds}, for each entry"
    else:
        given = f"{seeds} for each entry, each with its own search of {trials}"
    untuned = sum(not entry["ranges"] for entry in study["entries"])
    return f"{given}, but nothing to search for {untuned}" if untuned else given


def count_done(progress: Json) -> int:
    """Count the jobs that have run to their end, which a cancelled one has not."""
    return int(progress["ended"] - progress["by_status"].get("cancelled", 0))


def jobs_done(study: Json) -> tuple[int, str]:
    """Give the number of a study's finished jobs, and the same in words."""
    done = count_done(study["progress"])
    if study["status"] == "cancelled":
        return done, f"Cancelled after {count(done, 'job')}"
    return done, f"{done:,} of {count(study['progress']['total'], 'job')} ended"


def time_left(study: Json) -> str:
    """Say roughly how long a study still needs, or nothing until that can be estimated."""
    if not (seconds := study["progress"]["seconds_left"]):
        return ""
    if seconds >= 5400:
        return f"about {seconds / 3600:.1f} h left"
    if seconds >= 90:
        return f"about {seconds / 60:.0f} min left"
    return f"about {max(1, round(seconds / 5)) * 5} s left"


def pairs_table(ranked: Json, limit: int | None = None) -> Table:
    """Compare a ranking's entries in pairs. Beyond `limit`, only the leader's pairs are shown."""
    metric = numbers.SUITE_SCORE if ranked.get("problems") else METRICS[ranked["rank_by"]]
    columns = {"gap": ("Validation gap" if metric.name in ON_TEST else "Gap", metric)}
    for objective, on_test in ON_TEST.items():
        if objective == metric.name and on_test in ranked["metrics"]:
            columns[on_test] = "Test gap", metric
    shown = tested = [pair for pair in ranked["pairs"] if pair["gap"]["low"] is not None]
    notes = [_legend(metric)]
    if baseline := ranked["baseline"]:
        notes = [notes[0].replace("the first's", "the entry's").replace("second's", "baseline's")]
    elif limit and len(tested) > limit:
        shown = [pair for pair in tested if pair["first"] == tested[0]["first"]]
        notes.append(
            f"These are the leader's pairs; the JSON and the exports have all {len(tested)}."
        )
    if ranked.get("looks", 1) > 1:
        notes.append(
            f"The study has been tested {ranked['looks']} times as it grew, so they are wider, "
            "to keep its chance of a false difference within 5%."
        )
    untuned = {entry["name"] for entry in ranked["entries"] if entry["untuned"]}
    rows = [
        [
            _heading(pair, baseline),
            *(numbers.gap(_gap(pair, f, baseline), unit) for f, (_, unit) in columns.items()),
            _better(pair, untuned),
        ]
        for pair in shown
    ]
    gaps = figures(*(heading for heading, _ in columns.values()))
    heads = [
        Column("Optimizer" if baseline else "Pair", "name"),
        *gaps,
        Column("Better", "verdict"),
    ]
    return Table(f"Against {baseline}" if baseline else "Head to head", heads, rows, notes)


def _heading(pair: Json, baseline: str | None) -> str:
    return " vs ".join(name for name in (pair["first"], pair["second"]) if name != baseline)


def _gap(pair: Json, field: str, baseline: str | None) -> Json:
    """Give a pair's gap, turned if need be so that it is an entry's minus the baseline's."""
    gap: Json = pair[field]
    if pair["first"] != baseline:
        return gap
    ends = {"mean": gap["mean"], "low": gap["high"], "high": gap["low"]}
    return {end: value and -value for end, value in ends.items()}


def _better(pair: Json, untuned: Container[str]) -> str:
    if not pair["distinguishable"]:
        return UNDECIDED
    return f"{pair['first']}, as tuned so far" if pair["second"] in untuned else str(pair["first"])


def _legend(metric: Metric) -> str:
    unit = "points of accuracy" if metric.unit == "fraction" else metric.label
    penalty = " A seed that missed the target counts as two whole runs."
    misses = penalty if metric.needs_target else ""
    return (
        f"A gap is the first's {unit} minus the second's, seed by seed.{misses} "
        "The intervals allow for the other pairs."
    )
