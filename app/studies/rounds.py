"""Chooses the values of a search's next round from the trials so far, and finds its edges.

Each searched value follows one rule. If the winner is the outermost value tried, the round goes
beyond it, and otherwise to either side of it. The first value, which is the rate, has precedence.
"""

import math
import random
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import lru_cache
from itertools import chain
from typing import Any, Literal, NamedTuple

from app.studies.plan import Domain
from optbench.schema.ranges import Range, rate_first

# Trials between the winner and a neighbour lean towards the winner by this factor, since the best
# value lies nearer to it.
NEARNESS = 0.8
LOOSE = 0.25  # as a share of a range; see `Space._offsets`
REDRAWS = 20  # random draws per trial so far, enough to find the last untried choice
# How far one round goes beyond the winner: in decades on a log scale, and else in widths of the
# range. Two rounds then reach a rate that is a thousand times off.
REACH_DECADES, REACH_WIDTHS = 1.5, 0.5
# A minor value is often outermost by chance. So it is at an edge only if it lies this near the end
# of its range, in this share of the searches.
FAR_OUT, NEARLY_ALL = 0.1, 0.7

Values = dict[str, Any]
Side = Literal["lower", "upper"]


class Outcome(NamedTuple):
    """Holds what one trial showed. One that diverged or raised an error has overshot."""

    values: Values
    score: object  # only compared for equality
    has_learnt: bool
    overshot: bool
    cost: float = 0  # the objective, with the sign that makes less better

    @property
    def is_idle(self) -> bool:
        """Tell whether its steps were too small to matter, so that only a higher rate can help."""
        return not (self.has_learnt or self.overshot)


class Axis(NamedTuple):
    """Maps positions to the values of one searched setting. Its range runs from 0 to 1."""

    range: Range
    domain: Domain

    def value(self, position: float) -> Any:
        low, high = (0, 1) if self.range.choices else self.bounds
        return self.spelled(self.range.at(min(max(position, low), high)))

    def spelled(self, value: Any) -> Any:
        """Convert a value to one that the optimizer accepts, in the type that it expects."""
        if self.range.choices:
            return (self.domain.choices or self.range.choices)[self.range.choices.index(value)]
        value = type(value)(min(max(value, self.domain.least), self.domain.most))
        return float(value) if self.domain.is_float else value

    def has_room(self, value: Any, side: int) -> bool:
        """Tell whether the optimizer accepts values a little above (1) or below (-1) this one."""
        if self.range.choices:
            return True
        step = 1 / (self.range.count or 100)
        further = self.range.at(self.range.position(value) + side * step)
        return bool(self.domain.least <= further <= self.domain.most)

    @property
    def bounds(self) -> tuple[float, float]:
        searched = self.range
        ends = (self.domain.least, self.domain.most) if searched.open else searched.extremes()
        return searched.position(ends[0]), searched.position(ends[1])


class Space:
    """Holds the settings that one entry searches, and places trials among them."""

    def __init__(self, ranges: Mapping[str, Range], domains: Mapping[str, Domain]) -> None:
        self._ranges = ranges
        self._axes = {p: Axis(ranges[p], domains.get(p, Domain())) for p in rate_first(ranges)}
        self._numbers = [path for path, axis in self._axes.items() if not axis.range.choices]
        rates = ranges["lr"].extremes() if "lr" in ranges else [None]
        self._has_rate = all(isinstance(rate, int | float) for rate in rates)

    def rate(self, values: Values) -> float:
        return values["lr"] if self._has_rate else 0

    def first_round(self, count: int, seed: int) -> list[Values]:
        """Spread trials evenly over the ranges."""
        return [
            {path: self._axes[path].spelled(value) for path, value in values.items()}
            for values in sample(self._ranges, count, seed)
        ]

    def next_round(self, outcomes: Sequence[Outcome], count: int, seed: str) -> list[Values]:
        """Place trials around the best of `outcomes`, which are in order with the best first."""
        draws = random.Random(seed)
        seen, made = {repr(sorted(each.values.items())) for each in outcomes}, list[Values]()
        if outcomes and self._numbers:
            made = self._moves(outcomes, count, draws)
        # A trial that would repeat another is drawn at random, as long as anything is left to try.
        drawn = (self._draw(draws) for _ in range(REDRAWS * (len(seen) + count)))
        new: list[Values] = []
        for values in chain(made, drawn):
            if (key := repr(sorted(values.items()))) not in seen:
                seen.add(key)
                new.append(values)
            if len(new) == count:
                break
        return new + [self._draw(draws) for _ in range(count - len(new))]

    def edges(self, searches: Sequence[Sequence[Outcome]]) -> dict[tuple[str, Side], int]:
        """Find the edges at which most of these searches ended, and how many did."""
        main = ["lr"] if self._has_rate else self._numbers[:1]
        found = Counter(edge for each in searches for edge in self._edges(each, main).items())
        return {
            edge: count
            for edge, count in found.items()
            if self._is_edge(count, len(searches), is_main=edge[0] in main)
        }

    @staticmethod
    def _is_edge(count: int, searches: int, *, is_main: bool = False) -> bool:
        return count > (0.5 if is_main else NEARLY_ALL) * searches

    def _edges(self, outcomes: Sequence[Outcome], main: list[str]) -> dict[str, Side]:
        """Name the values for which a better one may lie beyond all that were tried."""
        centre, found = self._centre(outcomes), dict[str, Side]()
        for path in dict.fromkeys(main + self._numbers):
            axis, value = self._axes[path], centre.values[path]
            others = [each for each in outcomes if each.values[path] != value]
            if not others or (centre.has_learnt and any(o.score == centre.score for o in others)):
                continue
            tried, place = [each.values[path] for each in others], axis.range.position(value)
            is_highest, is_lowest = value > max(tried), value < min(tried)
            if path not in main:
                offsets = self._offsets(path, centre, outcomes) if axis.range.open else [0]
                is_highest = place > 1 - FAR_OUT and max(offsets) <= 0
                is_lowest = place < FAR_OUT and min(offsets) >= 0
            if is_highest and axis.has_room(value, 1):
                found[path] = "upper"
            elif is_lowest and axis.has_room(value, -1) and not (path == "lr" and centre.is_idle):
                found[path] = "lower"
        return found

    def _centre(self, outcomes: Sequence[Outcome]) -> Outcome:
        """Choose the trial around which to search, which is usually the winner.

        If every trial overshot it is the one with the lowest rate. If the winner learnt nothing, it
        is the one with the highest rate that did not overshoot.
        """
        if not self._has_rate:
            return outcomes[0]
        by_rate = sorted(outcomes, key=lambda each: self.rate(each.values))
        if not (calm := [each for each in by_rate if not each.overshot]):
            return by_rate[0]
        return outcomes[0] if outcomes[0].has_learnt else calm[-1]

    def _moves(self, outcomes: Sequence[Outcome], count: int, draws: random.Random) -> list[Values]:
        """Place `count` trials around the centre.

        Each changes either the first value or the others, so that no bad move hides a good one.
        """
        centre, first = self._centre(outcomes), self._numbers[0]

        def near(path: str, count: int) -> list[Any]:
            axis, offsets = self._axes[path], self._offsets(path, centre, outcomes)
            only_up = path == "lr" and centre.is_idle
            moves = around(axis, axis.range.position(centre.values[path]), offsets, count, only_up)
            return [axis.value(each) for each in moves]

        # The others wait until the first has been found, between two trials or at its range's end.
        offsets, axis = self._offsets(first, centre, outcomes), self._axes[first]
        is_found = min(offsets) < 0 < max(offsets) and centre.has_learnt
        is_found |= axis.range.position(centre.values[first]) in axis.bounds
        shared = count // 2 if len(self._axes) > 1 and is_found else 0
        made = [centre.values | {first: value} for value in near(first, count - shared)]
        others = [dict(centre.values) for _ in range(shared)]
        for path, axis in self._axes.items():
            if path != first and others:
                drawn = [axis.value(draws.random()) for _ in others]
                moved = drawn if axis.range.choices else draws.sample(near(path, count), shared)
                for values, value in zip(others, moved, strict=True):
                    values[path] = value
        return made + others

    def _offsets(self, path: str, centre: Outcome, outcomes: Sequence[Outcome]) -> list[float]:
        """Measure how far each trial lies from the centre, in one value.

        A trial that is also far off in another value says little about this one. It counts only for
        the first value, and as at least `LOOSE` away.
        """
        middle = {p: self._ranges[p].position(centre.values[p]) for p in self._numbers}
        found = []
        for each in outcomes:
            offsets = {p: self._ranges[p].position(each.values[p]) - middle[p] for p in middle}
            own, is_first = offsets.pop(path), path == self._numbers[0]
            rivals = offsets.values() if is_first else [offsets[self._numbers[0]]]
            if all(2 * abs(other) <= abs(own) for other in rivals):
                found.append(own)
            elif is_first and own:
                found.append(math.copysign(max(abs(own), LOOSE), own))
        return found

    def _draw(self, draws: random.Random) -> Values:
        return {path: axis.value(draws.random()) for path, axis in self._axes.items()}


def around(
    axis: Axis, centre: float, offsets: Sequence[float], count: int, only_up: bool
) -> list[float]:
    """Find `count` positions near `centre`, or beyond it if nothing was tried on one side."""
    decades, gaps, beyond = axis.range.decades, {}, {}
    reach = max(REACH_DECADES / decades if decades else REACH_WIDTHS, abs(centre - 0.5) - 0.5)
    for side, bound in zip((-1, 1), axis.bounds, strict=True):
        others = [side * offset for offset in offsets if side * offset > 0]
        if only_up and side < 0:
            continue
        if others:
            gaps[side] = min(others)
        elif (room := side * (bound - centre)) > 0:
            beyond[side] = min(room, reach)
    # A closed range leaves little room beyond, and then the inner side gets its share.
    if beyond and max(beyond.values()) >= min(reach, max(gaps.values(), default=0)):
        gaps = {}
    sides = sorted(gaps | beyond, key=lambda side: -(gaps | beyond)[side])
    moves = []
    for turn, side in enumerate(sides):
        share = len(range(turn, count, len(sides)))
        stride = beyond.get(side, 0) / max(share, 1)
        if side in gaps:
            stride = gaps[side] / (share + 1) * (1 if only_up else NEARNESS)
        moves += [(n, centre + side * stride * n) for n in range(1, share + 1)]
    return [place for _, place in sorted(moves, key=lambda move: move[0])] or [centre] * count


def sample(ranges: Mapping[str, Range], count: int, seed: int) -> list[dict[str, Any]]:
    """Draw scrambled Halton points. The rate takes the first axis, which is the most even."""
    names = rate_first(ranges)
    return [
        {name: ranges[name].at(position) for name, position in zip(names, point, strict=True)}
        for point in _halton(len(names), count, seed)
    ]


@lru_cache(maxsize=64)  # all of a study's entries ask for the same ones
def _halton(axes: int, count: int, seed: int) -> list[list[float]]:
    from scipy.stats import qmc  # takes most of a second to import

    return qmc.Halton(axes, rng=seed).random(count).tolist()  # type: ignore[no-any-return]
