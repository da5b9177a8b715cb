"""Simulates studies on measured accuracies.

`data/tuning-surface.json` has the validation accuracy of the MLP on 1,024 examples of mnist-mini
after 4 epochs, for three optimizers at 41 rates on 40 seeds.
"""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np

from app.ranking.comparisons import ALPHA, alpha_of_look
from app.studies.plan import Domain
from app.studies.rounds import Outcome, Space
from app.studies.thorough import ThoroughSpace
from harness.simulated_ranks import rank_entries
from optbench.schema.ranges import Range

ROUNDS = (4, 2, 2)
USUAL = {"adamw": (5e-5, 5e-2), "rmsprop": (3e-5, 3e-2), "lion": (1e-5, 1e-2), "sgd": (3e-3, 3.0)}
# The surface has no losses. From these rates on, most real runs rose above their first loss.
OVERSHOOTS = {"adamw": 0.013, "rmsprop": 0.0018, "lion": 0.013}
LEARNT = 0.3  # about the accuracy at which their loss had clearly fallen
# On the surface two more values act as a momentum does, by scaling the rate.
SCALINGS = {name: Range(low=0.5, high=2.0) for name in ("first", "second")}

SURFACE = json.loads((Path(__file__).parent / "data/tuning-surface.json").read_text())
RATES, VALIDATION_SIZE = np.log(SURFACE["rates"]), 600


class Entry(NamedTuple):
    optimizer: str
    shift: float = 1  # of its range
    handicap: float = 0  # accuracy that it loses at every rate


class Design(NamedTuple):
    seeds: int = 5
    searched: int = 1
    tuning: str = "each-seed"
    rounds: tuple[int, ...] = ROUNDS
    tune: str = "rate"


THOROUGH = Design(searched=3, rounds=(4, *[2] * 13), tune="thorough")


class Result(NamedTuple):
    apart: float  # the share of studies that rank the two apart
    gap: float  # the first entry's mean lead
    at_edge: float  # the share in which the second's verdict is held back
    accuracy: float  # the first's


def outcome(entry: Entry, values: dict[str, float], column: int) -> Outcome:
    rate = np.prod(list(values.values()))
    row = SURFACE[entry.optimizer][int(np.abs(RATES - np.log(rate)).argmin())]
    accuracy = row[column] - entry.handicap
    overshot = rate >= OVERSHOOTS[entry.optimizer]
    return Outcome(values, accuracy, accuracy > LEARNT, overshot, cost=-accuracy)


def space_of(entry: Entry, design: Design) -> Space:
    low, high = (entry.shift * end for end in USUAL[entry.optimizer])
    ranges = {"lr": Range(low=low, high=high, open=True)}
    ranges |= SCALINGS if design.searched == 3 else {}
    domains = {"lr": Domain(least=1e-15)}
    if design.tune == "thorough":
        return ThoroughSpace(ranges, domains, [(path, r.at(0.5)) for path, r in ranges.items()])
    return Space(ranges, domains)


def search(entry: Entry, design: Design, seed: int, column: int) -> list[Outcome]:
    """Its trials, the best first."""
    space, tried = space_of(entry, design), []
    for count in design.rounds:
        values = space.first_round(count, seed) if not tried else None
        values = values or space.next_round(tried, count, f"{seed} {len(tried)}")
        tried += [outcome(entry, each, column) for each in values]
        tried.sort(key=lambda each: (-each.score, each.values["lr"]))
    return tried


def simulated_study(entries: list[Entry], design: Design, number: int) -> tuple[np.ndarray, bool]:
    """Accuracies by entry and seed, and whether the last entry ended at an edge."""
    columns = np.random.default_rng(number).permutation(len(SURFACE["adamw"][0]))
    scores = np.zeros((len(entries), design.seeds))
    numbers = range(design.seeds) if design.tuning == "each-seed" else [0]
    for row, entry in enumerate(entries):
        searches = [search(entry, design, number * 100 + n, columns[n]) for n in numbers]
        for seed in range(design.seeds):
            winner = searches[seed % len(searches)][0]
            scores[row, seed] = outcome(entry, winner.values, columns[-1 - seed]).score
    return scores, bool(space_of(entries[-1], design).edges(searches))


def is_apart(scores: np.ndarray, alpha: float = ALPHA) -> bool:
    return rank_entries(scores.tolist(), VALIDATION_SIZE, alpha).standings()[-1].rank != 1


def simulate_searches(entries: list[Entry], design: Design, studies: int) -> Result:
    scores, edges = zip(*(simulated_study(entries, design, n) for n in range(studies)), strict=True)
    first, second = np.mean(scores, (0, 2))
    return Result(
        np.mean([is_apart(each) for each in scores]), first - second, np.mean(edges), first
    )


def ever_apart(scores: np.ndarray, sizes: tuple[int, ...], spends: bool) -> bool:
    """Whether any look ranks them apart, with the rule for repeated looks or without."""
    levels = (alpha_of_look(look) if spends else ALPHA for look in range(1, len(sizes) + 1))
    return any(is_apart(scores[:, :size], level) for size, level in zip(sizes, levels, strict=True))
