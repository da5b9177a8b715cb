"""One score for each entry of a suite, on each seed, over problems with different units."""

from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import TypeAlias

from app.ranking.statistics import Sample

# Each entry's gains on one problem, or None where no run survived, which scores nothing.
Gains: TypeAlias = Mapping[str, Sample | None]


def overall_scores(problems: Sequence[Gains]) -> dict[str, Sample]:
    """Average each seed's gains over `problems`, as shares of the best entry's mean gain on each.

    Unlike ranks, such scores vary smoothly, so that a few seeds can be tested. An entry is scored
    on the seeds that it has on all the problems.
    """
    seeds = {}
    for name in problems[0] if problems else ():
        had = [set(sample.values) for gains in problems if (sample := gains[name])]
        if had and (shared := set.intersection(*had)):
            seeds[name] = sorted(shared)
    scores = {name: dict.fromkeys(own, 0.0) for name, own in seeds.items()}
    resolutions = dict.fromkeys(seeds, 0.0)
    for gains in problems:
        samples = {name: sample for name in seeds if (sample := gains[name])}
        means = (fmean(s.values[seed] for seed in seeds[name]) for name, s in samples.items())
        whole = len(problems) * (max(means, default=0) or 1)
        for name, sample in samples.items():
            resolutions[name] += sample.resolution / whole
            for seed in seeds[name]:
                scores[name][seed] += sample.values[seed] / whole
    return {name: Sample(scores[name], resolutions[name]) for name in seeds}
