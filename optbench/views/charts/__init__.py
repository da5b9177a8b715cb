"""The one chart, which matplotlib draws on paper and Plotly on the pages."""

import math
from collections.abc import Sequence
from statistics import median
from typing import Any, Literal, NamedTuple

from optbench.schema.measures import Metric

MAX_LINES = 8  # on paper, where more cannot be told apart in grey
WIDE_RATIO = 5  # of the largest loss or error rate to the least; past it, the best would overlap
TALLEST_RATIO = 10
LEAST_ERROR = 1e-4  # a perfect score has no place on a logarithmic scale
Scale = Literal["linear", "whole", "log", "log1m", "category"]


class Point(NamedTuple):
    x: Any
    mean: float
    low: float | None = None
    high: float | None = None
    epoch: int | None = None  # of a learning curve, whose x may be a time

    @property
    def band(self) -> tuple[float, float, float]:
        """Give its low, mean and high. One seed has a band of no width."""
        if self.low is None or self.high is None:
            return self.mean, self.mean, self.mean
        return self.low, self.mean, self.high


class Dot(NamedTuple):
    """One tuning trial, or a result of which only a bound is known."""

    x: Any
    y: float
    job_id: str = ""
    facts: Sequence[str] = ()
    is_winner: bool = False
    is_cut_short: bool = False
    has_diverged: bool = False
    bound: int = 0  # 1 if the result lies above it, and -1 if below


class Flag(NamedTuple):
    """The place where a finding began."""

    x: float
    label: str
    message: str
    blames_the_run: bool


class Line(NamedTuple):
    name: str
    style: int  # its place among the styles on paper
    points: list[Point]
    dots: Sequence[Dot] = ()
    joins_dots: bool = False


class Chart(NamedTuple):
    x_name: str  # of its column in the data
    x_label: str
    x_scale: Scale
    metric: Metric
    lines: list[Line]
    caption: str  # or why there are no lines
    notes: Sequence[str] = ()  # what a reader must know of particular lines
    target: float | None = None
    flags: Sequence[Flag] = ()
    span: tuple[float, float] | None = None  # of x, where a run's charts share it
    starts_at_zero: bool = False
    is_stacked: bool = False
    ticks: Sequence[Any] = ()  # a sweep's values, at which intervals are bars and not a band
    is_log: bool = False  # in y, whatever its values
    level: float | None = None  # a value to compare with, drawn as a rule

    @property
    def places(self) -> list[Any]:
        return [x for line in self.lines for x, *_ in (*line.points, *line.dots)]

    @property
    def heights(self) -> list[float]:
        means = [point.mean for line in self.lines for point in line.points]
        return means + [dot.y for line in self.lines for dot in line.dots]

    @property
    def is_of_tuning(self) -> bool:
        return self.x_name in ("value", "trials")

    @property
    def is_logarithmic(self) -> bool:
        """Tell whether the values, or the error rates, are too far apart for a linear axis."""
        means = self.heights
        if self.metric.unit == "fraction":
            return 1 - min(means) > WIDE_RATIO * max(1 - max(means), LEAST_ERROR)
        return self.is_log or max(means) > WIDE_RATIO * min(means) > 0

    @property
    def ceiling(self) -> float:
        """Give the highest loss to show, since one that exploded would flatten all the rest."""
        usual = median(self.heights)
        is_sweep = self.x_name == "value" and self.metric.unit == "loss" and usual > 0
        return TALLEST_RATIO * usual if is_sweep else math.inf

    @property
    def full_caption(self) -> str:
        """Give the caption for paper, which names a logarithmic axis lest it be overlooked."""
        what = {"fraction": "error rate", "loss": "loss"}.get(self.metric.unit, self.metric.label)
        scale = [f"The axis is logarithmic in the {what}."] if self.is_logarithmic else []
        return " ".join([self.caption, *self.notes, *scale])
