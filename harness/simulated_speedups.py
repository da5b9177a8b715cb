"""Simulates pairs of entries of which one needs a known share of the other's steps."""

from itertools import product
from typing import NamedTuple

import numpy as np

from app.ranking.comparisons import ALPHA
from app.ranking.speedup import Progression, speedup

# The loss after a share of the longest run.
SHAPES = {
    "power law": lambda x: 1.5 + 0.4 * x**-0.35,
    "steep": lambda x: 1.8 + 0.1 / x,
    "exponential": lambda x: 1.8 + 1.5 * np.exp(-2.5 * x),
    "late fall": lambda x: 1.9 - 0.1 * np.log(x) + 0.8 / (1 + (3 * x) ** 3),
}
DESIGNS = {
    "3 horizons": [0.25, 0.5, 1],
    "4 horizons": [0.125, 0.25, 0.5, 1],
    "2 horizons": [0.25, 1],
    "one horizon": [n / 12 for n in range(1, 13)],
}


class Case(NamedTuple):
    design: str
    shape: str
    noise: float  # of the loss
    seeds: int
    truth: float


class Coverage(NamedTuple):
    covered: float  # the share of intervals, bounds included, that hold the truth
    closed: float  # the share that have both ends
    width: float  # the median ratio of those ends


def _runs(case: Case, pace: float, shared: np.ndarray, random: np.random.Generator) -> Progression:
    steps = np.array(DESIGNS[case.design])
    losses = SHAPES[case.shape](pace * steps) + shared + random.normal(0, case.noise, shared.shape)
    losses = losses + random.normal(0, case.noise, (case.seeds, len(steps)))
    if case.design == "one horizon":
        losses = np.minimum.accumulate(losses, axis=1)
    return Progression(steps.tolist(), dict(enumerate(losses)))


def coverage(case: Case, studies: int, at: int | None = None) -> Coverage:
    """Estimate the speed-up overall, or `at` one of the entry's horizons."""
    random, covered, widths = np.random.default_rng(list(repr(case).encode())), 0, []
    for _ in range(studies):
        shared = random.normal(0, case.noise, (case.seeds, 1))
        theirs, ours = (_runs(case, pace, shared, random) for pace in (1, case.truth))
        if at is not None:
            ours = Progression([ours.steps[at]], {s: [own[at]] for s, own in ours.costs.items()})
        found = speedup(theirs, ours, ALPHA)
        covered += (found.low or 0) <= case.truth <= (found.high or np.inf)
        widths += [found.high / found.low] if found.low and found.high else []
    return Coverage(covered / studies, len(widths) / studies, float(np.median(widths or [np.nan])))


def cases(design: str) -> list[Case]:
    every = product(SHAPES, (0.001, 0.005, 0.02), (2, 3, 5, 10), (0.7, 1, 1.4, 2.5))
    return [Case(design, *each) for each in every]
