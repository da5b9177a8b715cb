"""Ranks simulated entries, whose true accuracies are known."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from app.ranking.comparisons import ALPHA
from app.ranking.entrants import Entrants
from app.ranking.order import Ranking
from app.ranking.scores import Conditions, Pool
from app.ranking.summary import Algorithm, Problem, Summary

ACCURACY = 0.97
SEED_DEVIATION = 0.0015  # shared by all entries: the initial weights and the order of the data
RUN_DEVIATION = 0.0015
PROBLEM = Problem(
    dataset="simulated",
    model="mlp",
    epochs=10,
    batch_size=128,
    l2=0,
    validation_size=6000,
    train_size=54000,
    classes=10,
    steps_per_epoch=421,
    fingerprints={},
)
# Each entry's deviation, in units of `RUN_DEVIATION`, for a number of entries.
NOISES = {
    "equal": np.ones,
    "1 to 4": lambda entries: np.geomspace(1, 4, entries),
    "1 to 10": lambda entries: np.geomspace(1, 10, entries),
    "one at 5": lambda entries: 1 + 4 * (np.arange(entries) == entries - 1),
    "one at 10": lambda entries: 1 + 9 * (np.arange(entries) == entries - 1),
}


class Outcome(NamedTuple):
    ranked_apart: float  # the share of studies with more than one rank
    first_alone: float  # in which the first entry has rank 1 to itself
    coverage: float  # of one entry's interval


def rank_entries(
    accuracies: Sequence[Sequence[float]], validation_size: int = 6000, alpha: float = ALPHA
) -> Ranking:
    """`accuracies` by entry, then by seed."""
    problem = PROBLEM.model_copy(update={"validation_size": validation_size})

    def run(entry: int, seed: int, accuracy: float) -> Summary:
        return Summary(
            job_id=seed,
            entry=str(entry),
            algorithm=Algorithm(str(entry), "fp32", "fused", None),
            seed=seed,
            diverged=False,
            val_accuracy=accuracy,
        )

    pools = [
        Pool(problem, [run(entry, *scored) for scored in enumerate(by_seed)])
        for entry, by_seed in enumerate(accuracies)
    ]
    return Ranking(Entrants(pools), "val_accuracy", Conditions(), alpha)


def simulate(
    entries: int,
    seeds: int,
    studies: int,
    lead: float = 0,
    noise: str = "equal",
    skewed: bool = False,
) -> Outcome:
    """The first entry is better by `lead` deviations. Skewed noise has a long tail of bad runs."""
    generator = np.random.default_rng([entries, seeds])
    truth = ACCURACY + lead * RUN_DEVIATION * (np.arange(entries) == 0)
    deviations = RUN_DEVIATION * NOISES[noise](entries)[:, None]
    apart = alone = covered = 0
    for _ in range(studies):
        shape = entries, seeds
        own = 1 - generator.exponential(size=shape) if skewed else generator.normal(size=shape)
        exact = truth[:, None] + generator.normal(0, SEED_DEVIATION, seeds) + deviations * own
        counted = np.round(exact * PROBLEM.validation_size) / PROBLEM.validation_size
        standings = rank_entries(counted.tolist()).standings()
        apart += standings[-1].rank != 1
        alone += standings[0].pool.runs[0].entry == "0" and standings[1].rank != 1
        for standing in standings:
            interval = standing.pool.interval("val_accuracy", Conditions())
            covered += interval.low <= truth[int(standing.pool.runs[0].entry)] <= interval.high
    return Outcome(apart / studies, alone / studies, covered / studies / entries)
