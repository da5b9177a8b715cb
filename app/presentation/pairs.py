"""A study's pairs, compared in what ranks them."""

from collections.abc import Container

from app.presentation import numbers
from app.presentation.table import Table
from app.presentation.wording import Json
from app.spec.metrics import METRICS, ON_TEST, Metric

UNDECIDED = "too close to call"
MAX_PRINTED_PAIRS = 15  # in a terminal or a notebook


def pairs_table(ranked: Json, limit: int | None = None) -> Table:
    """Of a study, or of one of a suite's problems. Beyond `limit`, only the leader's are shown."""
    metric = numbers.SUITE_SCORE if ranked.get("problems") else METRICS[ranked["rank_by"]]
    columns = {"gap": ("Validation gap" if metric.name in ON_TEST else "Gap", metric)}
    for objective, on_test in ON_TEST.items():
        if objective == metric.name and on_test in ranked["metrics"]:
            columns[on_test] = "Test gap", metric
    shown = tested = [pair for pair in ranked["pairs"] if pair["gap"]["low"] is not None]
    notes = [_legend(metric)]
    if limit and len(tested) > limit:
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
            f"{pair['first']} vs {pair['second']}",
            *(numbers.gap(pair[field], unit) for field, (_, unit) in columns.items()),
            _better(pair, untuned),
        ]
        for pair in shown
    ]
    headings = ["Pair", *(heading for heading, _ in columns.values()), "Better"]
    return Table("Head to head", headings, [False, *[True] * len(columns), False], rows, notes)


def _better(pair: Json, untuned: Container[str]) -> str:
    if not pair["distinguishable"]:
        return UNDECIDED
    return f"{pair['first']}, as tuned so far" if pair["second"] in untuned else str(pair["first"])


def _legend(metric: Metric) -> str:
    unit = "points of accuracy" if metric.unit == "fraction" else metric.label
    misses = " A seed that missed the target counts as two whole runs." * metric.needs_target
    return (
        f"A gap is the first's {unit} minus the second's, seed by seed.{misses} "
        "The intervals allow for the other pairs."
    )
