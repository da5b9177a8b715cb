"""How often identical optimizers are ranked apart, and whether the intervals cover.

python -m benchmarks.ranking_simulation
"""

from collections.abc import Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

from app.analysis.ranking.entrants import Entrants
from app.analysis.ranking.order import Ranking
from app.analysis.ranking.scores import Conditions, Pool
from app.analysis.ranking.statistics import difference
from app.analysis.summary import Algorithm, Problem, Summary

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


class Outcome(NamedTuple):
    ranked_apart: float  # the share of studies with more than one rank
    coverage: float  # of one entry's interval
    pair_coverage: float  # of all a study's pair intervals at once


def rank_entries(accuracies: Sequence[Sequence[float]]) -> Ranking:
    """`accuracies` by entry, then by seed."""
    unmeasured = dict.fromkeys(
        ("val_loss", "train_loss", "test_accuracy", "hardware", "seconds_per_epoch")
    )

    def run(entry: int, seed: int, accuracy: float) -> Summary:
        return Summary(
            job_id=seed,
            entry=str(entry),
            algorithm=Algorithm(str(entry), "fp32", "fused", None),
            seed=seed,
            diverged=False,
            val_accuracy=accuracy,
            records=(),
            peak_memory_bytes=None,
            findings=(),
            tuning_trials=0,
            **unmeasured,
        )

    pools = [
        Pool(PROBLEM, [run(entry, *scored) for scored in enumerate(by_seed)])
        for entry, by_seed in enumerate(accuracies)
    ]
    return Ranking(Entrants(pools), "val_accuracy", Conditions())


def simulate(
    entries: int, seeds: int, studies: int, lead: float = 0, skewed: bool = False
) -> Outcome:
    """The first entry is truly better by `lead`. Skewed noise has a long tail of bad runs."""
    generator = np.random.default_rng([entries, seeds])
    truth = ACCURACY + lead * (np.arange(entries) == 0)
    apart = covered = pairs_covered = 0
    for _ in range(studies):
        shape = entries, seeds
        noise = 1 - generator.exponential(size=shape) if skewed else generator.normal(size=shape)
        exact = truth[:, None] + generator.normal(0, SEED_DEVIATION, seeds) + RUN_DEVIATION * noise
        counted = np.round(exact * PROBLEM.validation_size) / PROBLEM.validation_size
        ranking = rank_entries(counted.tolist())
        standings = ranking.standings()
        apart += standings[-1].rank != 1
        scored = [
            (truth[int(s.pool.runs[0].entry)], s.pool.sample("val_accuracy", Conditions()))
            for s in standings
        ]
        covered += sum((i := sample.interval()).low <= true <= i.high for true, sample in scored)
        pairs_covered += all(
            (gap := difference(a, b, ranking.comparisons)).low <= true_a - true_b <= gap.high
            for (true_a, a), (true_b, b) in combinations(scored, 2)
        )
    return Outcome(apart / studies, covered / studies / entries, pairs_covered / studies)


if __name__ == "__main__":
    print("| entries | seeds | noise | ranked apart | interval covers | all pairs cover |")
    print("|---|---|---|---|---|---|")
    for entries, seeds, skewed in [
        (2, 2, False),
        (2, 5, False),
        (5, 3, False),
        (5, 5, False),
        (10, 5, False),
        (5, 10, False),
        (2, 5, True),
        (5, 5, True),
    ]:
        shares = " | ".join(f"{x:.1%}" for x in simulate(entries, seeds, 10_000, skewed=skewed))
        print(f"| {entries} | {seeds} | {'skewed' if skewed else 'normal'} | {shares} |")
