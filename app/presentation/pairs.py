"""A study's pairs, compared on its objective."""

from typing import NamedTuple

from app.presentation import numbers
from app.presentation.wording import Json
from app.spec.metrics import METRICS, ON_TEST, Objective

HEADINGS = ("Pair", "Validation gap", "Test gap", "Better")
UNDECIDED = "too close to call"


class PairRow(NamedTuple):
    pair: str
    validation_gap: str
    test_gap: str
    better: str


def better(pair: Json, objective: Objective) -> str | None:
    """The name of the better entry, if the two can be told apart."""
    if not pair["distinguishable"]:
        return None
    first_leads = METRICS[objective].sign * pair[objective]["mean"] > 0
    return str(pair["first" if first_leads else "second"])


def pair_row(pair: Json, objective: Objective) -> PairRow:
    on_test = ON_TEST[objective]
    return PairRow(
        f"{pair['first']} vs {pair['second']}",
        numbers.gap(pair[objective], METRICS[objective]),
        numbers.gap(pair[on_test], METRICS[on_test]),
        better(pair, objective) or UNDECIDED,
    )


def pairs_note(objective: Objective) -> str:
    metric = METRICS[objective]
    unit = "points of accuracy" if metric.unit == "fraction" else numbers.quantity(metric)
    return (
        f"A gap is the first's {unit} minus the second's, seed by seed. "
        "The intervals hold for all pairs at once."
    )
