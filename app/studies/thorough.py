"""Plans and runs a thorough search, which tunes one setting in each round.

It finds the rate, gives each other setting a round, and returns to the rate. Any rounds that are
left go first to the settings whose best value is the outermost one tried.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Container, Mapping, Sequence
from typing import Any

from app.catalog.info import STANDARD_MODELS
from app.studies.plan import MULTIPLIER, Domain
from app.studies.rounds import Outcome, Side, Space, Values, around
from optbench.schema.job import JobSpec, flat
from optbench.schema.ranges import Range
from optim.registry import Recipe, tuning

WARMUP, FIRST_WARMUP = (0.01, 0.5), 0.1  # as shares of the run
SCHEDULES = ["linear", "wsd", "constant"]
ROLES, FACTORS = ("embedding", "head", "vectors"), (0.03, 30)
FIRST_ROUND = 4  # trials; the rate then gets one more round in any case
STRIDE = 0.25  # between a setting's trials, as a share of its range
# Shares of the objective that a setting's last stride must have gained, to earn it the next round
# and to put it at an edge. Chance often gives less.
PROMISING, MATERIAL = 0.002, 0.01


def thorough_ranges(spec: JobSpec, recipe: Recipe, *, is_text: bool) -> dict[str, Range]:
    """Give what a thorough search adds to the rate, in the order in which it takes them."""
    own = {
        path: _open(low, high, is_average=path != "weight_decay" and 0.25 <= low < high < 1)
        for path, (low, high) in tuning.ranges_at(recipe, spec.hyperparameters).items()
    }
    if not isinstance(spec.hyperparameters.get("lr"), int | float):
        return own  # the rest act through the rate
    ranges = {"weight_decay": own["weight_decay"]} if "weight_decay" in own else {}
    if not recipe.schedule_free:
        ranges["warmup_epochs"] = _open(*(round(share * spec.epochs, 6) for share in WARMUP))
    ranges |= own
    # The head of a built-in model of text is its embedding, and only text has one.
    lacked = "embedding" if not is_text else "head" if spec.model in STANDARD_MODELS else ""
    if recipe.follows_group_rates(spec.hyperparameters):
        ranges |= {f"{MULTIPLIER}{role}": _open(*FACTORS) for role in ROLES if role != lacked}
    return ranges | ({} if recipe.schedule_free else {"schedule": Range(choices=SCHEDULES)})


def _open(low: float, high: float, *, is_average: bool = False) -> Range:
    return Range(low=low, high=high, scale="log1m" if is_average else "log", open=True)


def starting_values(spec: JobSpec, ranges: Mapping[str, Range]) -> list[tuple[str, Any]]:
    """Give each setting its first value, which is the entry's own as far as its range allows.

    The exceptions are a warm-up and a decaying rate, with which most entries end.
    """
    own = flat(dict(spec)) | {"schedule": SCHEDULES[0]}
    own["warmup_epochs"] = round(FIRST_WARMUP * spec.epochs, 6)
    for name, value in spec.hyperparameters.items():
        items = enumerate(value) if isinstance(value, list) else ()
        own |= {name: value} | {f"{name}.{index}": item for index, item in items}
    found = []
    for path in sorted(ranges, key=lambda path: path != "lr"):
        value, ends = own.get(path, 1.0), ranges[path].extremes()
        if ranges[path].choices:
            value = value if value in ends else ends[0]
        elif isinstance(value, int | float):
            value = min(max(value, ends[0]), ends[1])
        else:
            value = ranges[path].at(0.5)
        found.append((path, value))
    return found


class ThoroughSpace(Space):
    """Places a thorough search's trials. `start` has its settings in order, with first values."""

    def __init__(
        self,
        ranges: Mapping[str, Range],
        domains: Mapping[str, Domain],
        start: Sequence[tuple[str, Any]],
    ) -> None:
        super().__init__(ranges, domains)
        self._start = {path: self._axes[path].spelled(value) for path, value in start}
        self._first = first = start[0][0]
        self._lead = Space({first: ranges[first]}, domains)

    def first_round(self, count: int, seed: int) -> list[Values]:
        return [self._start | values for values in self._lead.first_round(count, seed)]

    def next_round(self, outcomes: Sequence[Outcome], count: int, seed: str) -> list[Values]:
        if not outcomes:
            return [self._start] * count
        centre = self._centre(outcomes)
        seen = [each.values for each in outcomes]
        made: list[Values] = []
        for path in self._turns(centre, outcomes):
            for value in self._beside(path, centre, outcomes, count):
                if (values := centre.values | {path: value}) not in seen + made:
                    made.append(values)
            if len(made) >= count:
                break
        return (made + [centre.values] * count)[:count]

    def edges(self, searches: Sequence[Sequence[Outcome]]) -> dict[tuple[str, Side], int]:
        lead = self._lead.edges([self._of_first(each) for each in searches])
        slopes = (
            (path, *self._last_gain(path, self._centre(each), each))
            for each in searches
            for path in self._numbers
            if path != self._first
        )
        found = Counter((path, side) for path, side, gain in slopes if gain > MATERIAL)
        return lead | {edge: n for edge, n in found.items() if self._is_edge(n, len(searches))}

    def _of_first(self, outcomes: Sequence[Outcome]) -> list[Outcome]:
        first = self._first
        return [each._replace(values={first: each.values[first]}) for each in outcomes]

    def _turns(self, centre: Outcome, outcomes: Sequence[Outcome]) -> list[str]:
        """Order the settings by their claim to the next round."""
        first, *others = self._start
        tried = {p: len({repr(each.values[p]) for each in outcomes}) for p in self._start}
        is_found = tried[first] > FIRST_ROUND and centre.has_learnt
        is_found = is_found and not self._lead.edges([self._of_first(outcomes)])
        # The other settings move the best rate, so it is tried again beside the present ones.
        lines = self._lines(first, outcomes)
        is_stale = len(lines[_rest(centre.values, first)]) == 1
        is_due = is_stale and sum(len(line) > 1 for line in lines.values()) == 1

        def claim(path: str) -> tuple[int, float]:
            if path == first:
                return 0 if not is_found else 2 if is_due else 4, tried[first] // 2
            if tried[path] == 1:
                return 1, 0
            _, gain = self._last_gain(path, centre, outcomes)
            return (3, -gain) if gain > PROMISING else (4, tried[path])

        return sorted([first, *others], key=claim)

    def _beside(
        self, path: str, centre: Outcome, outcomes: Sequence[Outcome], count: int
    ) -> list[Any]:
        """Choose values of one setting to try around the centre."""
        axis, tried = self._axes[path], [each.values[path] for each in outcomes]
        if choices := axis.range.choices:
            return [value for value in map(axis.spelled, choices) if value not in tried]
        place = axis.range.position(centre.values[path])
        offsets = [axis.range.position(value) - place for value in tried]
        if path == self._first:
            line = self._lines(path, outcomes)[_rest(centre.values, path)]
            if len(line) == 1 and min(offsets) < 0 < max(offsets):
                offsets = [-STRIDE, STRIDE]  # its neighbours were tried beside other settings
            moves = around(axis, place, offsets, count, path == "lr" and centre.is_idle)
        elif not any(offsets):
            strides = (side * n * STRIDE for n in range(1, count + 1) for side in (1, -1))
            moves = [
                place + each for each in strides if -STRIDE / 2 < place + each < 1 + STRIDE / 2
            ]
        else:
            gaps = [min((s * o for o in offsets if s * o > 0), default=2 * STRIDE) for s in (1, -1)]
            shares = [n / (math.ceil(count / 2) + 1) for n in range(1, count + 1)]
            moves = [
                place + s * gap * n for n in shares for s, gap in ((1, gaps[0]), (-1, gaps[1]))
            ]
        return [axis.value(each) for each in moves]

    def _lines(self, path: str, outcomes: Sequence[Outcome]) -> dict[str, dict[str, Outcome]]:
        """Group the trials that differ only in one setting, each group by its value."""
        lines: dict[str, dict[str, Outcome]] = defaultdict(dict)
        for each in outcomes:
            lines[_rest(each.values, path)][repr(each.values[path])] = each
        return lines

    def _last_gain(
        self, path: str, centre: Outcome, outcomes: Sequence[Outcome]
    ) -> tuple[Side, float]:
        """Give the side and the gain of a setting's last stride, if it could go further."""
        axis, value = self._axes[path], centre.values[path]
        others = {each.values[path] for each in outcomes if not axis.range.choices} - {value}
        if not others or min(others) < value < max(others):
            return "upper", 0
        side, nearest = (1, max(others)) if value > max(others) else (-1, min(others))
        gains = (
            line[repr(nearest)].cost - line[repr(value)].cost
            for line in self._lines(path, outcomes).values()
            if repr(nearest) in line and repr(value) in line
        )
        gain = max(gains, default=0) / (abs(centre.cost) or 1) if axis.has_room(value, side) else 0
        return "upper" if side > 0 else "lower", gain


def _rest(values: Values, path: str) -> str:
    return repr(sorted((name, value) for name, value in values.items() if name != path))


def without(ranges: Mapping[str, Range], fixed: Container[str]) -> dict[str, Range]:
    """Drop the ranges of the `fixed` settings, and those of their items."""
    return {
        path: each
        for path, each in ranges.items()
        if path.lower() not in fixed and path.lower().partition(".")[0] not in fixed
    }
