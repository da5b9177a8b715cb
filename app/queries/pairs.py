"""How the entries of a study compare, two at a time."""

from collections.abc import Callable, Mapping, Sequence
from itertools import combinations

from pydantic import BaseModel, Field

from app.analysis.ranking.comparisons import Comparisons, Matrix
from app.analysis.ranking.statistics import Interval, Sample
from app.spec.metrics import ON_TEST

SCORES = [name for both in ON_TEST.items() for name in both]


class Pair(BaseModel):
    """`first` minus `second`, seed by seed, in intervals that allow for the other pairs."""

    first: str = Field(description="The one that is listed higher.")
    second: str
    gap: Interval = Field(description="In what ranks them.")
    distinguishable: bool = Field(description="In what ranks them. If so, `first` is better.")
    val_accuracy: Interval = Interval()
    test_accuracy: Interval = Interval()
    val_loss: Interval = Interval()
    test_loss: Interval = Interval()


def compare_pairs(
    names: Sequence[str],
    samples: Mapping[str, Sequence[Sample]],
    apart: Callable[[list[int]], Matrix],
    alpha: float,
) -> list[Pair]:
    """`samples` has a list like `names` for each field to fill, `gap` among them."""
    places, tested = list(combinations(range(len(names)), 2)), _tested(samples["gap"])
    differ = apart(list(tested)) if len(tested) > 1 else None
    ranked = _gaps(samples["gap"], places, alpha)
    # A default would be copied for each of up to 19,900 pairs.
    gaps: dict[str, list[Interval]] = dict.fromkeys(SCORES, [Interval()] * len(places))
    gaps |= {
        f: ranked if own == samples["gap"] else _gaps(own, places, alpha)
        for f, own in samples.items()
    }
    return [
        Pair(
            first=names[a],
            second=names[b],
            distinguishable=differ is not None
            and {a, b} <= tested.keys()
            and bool(differ[tested[a], tested[b]]),
            **dict(zip(gaps, own, strict=True)),
        )
        for (a, b), *own in zip(places, *gaps.values(), strict=True)
    ]


def _gaps(
    samples: Sequence[Sample], places: Sequence[tuple[int, int]], alpha: float
) -> list[Interval]:
    tested = _tested(samples)
    comparisons = (
        Comparisons([samples[index] for index in tested], alpha=alpha) if len(tested) > 1 else None
    )
    return [
        comparisons.interval(tested[a], tested[b])
        if comparisons and a in tested and b in tested
        else Interval(mean=samples[a].mean - samples[b].mean)
        for a, b in places
    ]


def _tested(samples: Sequence[Sample]) -> dict[int, int]:
    """For each sample that has two seeds, its place among those."""
    indices = [index for index, sample in enumerate(samples) if len(sample.values) > 1]
    return {index: place for place, index in enumerate(indices)}
