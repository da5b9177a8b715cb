"""What is measured of a run. `METRICS` is the one registry, and every medium reads it."""

import math
import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SerializerFunctionWrapHandler,
    model_serializer,
    model_validator,
)
from pydantic_core import PydanticCustomError

from optbench.schema.typed import recorded_name

Objective = Literal["val_accuracy", "val_loss"]
Learnt = Literal["val_accuracy", "val_loss", "train_loss"]
Cost = Literal["seconds_per_epoch", "steps_to_target", "seconds_to_target"]
LOGGED = "logged_"  # keeps the user's names apart from ours
OWN_SCORE = re.compile(r"(val|test)_([a-z0-9_]{1,40})")  # a set, and a `Problem`'s metric
OwnScore = Annotated[str, Field(pattern=f"^{OWN_SCORE.pattern}$")]
StudyObjective = Learnt | OwnScore
RankBy = Literal[Learnt, Cost] | OwnScore  # test scores are shown, and never rank
RANKING = get_args(Literal[Learnt, Cost])
FEW_SEEDS = 3  # so few show only large gaps, which readers are told

# JSON has no NaN or infinity, so a value that is not finite is null.
Reading = Annotated[
    float | None, AfterValidator(lambda x: x if x is not None and math.isfinite(x) else None)
]


@dataclass(frozen=True)
class Metric:
    name: "AnyMetric"
    label: str  # in a sentence
    heading: str  # of a column
    unit: Literal["fraction", "loss", "seconds", "steps", "number", "score"]
    higher_is_better: bool | None = False  # None if it is unknown
    low: float = 0.0
    high: float | None = None
    needs_validation: bool = False
    needs_target: bool = False

    @property
    def sign(self) -> int:
        """Give the factor that turns a value into one for which higher is better."""
        if self.higher_is_better is None:
            raise LookupError(f"only its problem knows which way {self.name} is better")
        return 1 if self.higher_is_better else -1


def measure(label: str, heading: str, unit: Any = "number", **more: Any) -> Metric:
    """Describe a field of `Epoch`, which is then stored, exported, listed and drawn."""
    shares: dict[str, Any] = {"higher_is_better": True, "high": 1} if unit == "fraction" else {}
    return Metric("", label, heading, unit, **shares | more)


class Interval(BaseModel):
    """A mean with its 95% interval, which takes two seeds."""

    mean: float | None = None
    low: float | None = None
    high: float | None = None

    def clipped(self, floor: float, ceiling: float) -> "Interval":
        if self.low is None or self.high is None or (self.mean or 0) < floor:
            return self  # a plug-in's loss may be negative
        return Interval(mean=self.mean, low=max(self.low, floor), high=min(self.high, ceiling))


class OwnMetrics(BaseModel):
    """What a user's `Problem` is scored in, beside its loss."""

    higher_is_better: dict[str, bool | None] = Field(description="By metric; null if unknown.")
    has_test: bool
    untrained: dict[str, float] = Field({}, description="The validation scores before training.")

    @property
    def objective(self) -> Objective:
        return objective_of(has_accuracy="accuracy" in self.higher_is_better)

    @property
    def scores(self) -> list[str]:
        """Name the scores that are not built in, as `val_accuracy` is."""
        parts = ("val", "test") if self.has_test else ("val",)
        names = (f"{part}_{name}" for name in self.higher_is_better for part in parts)
        return [name for name in names if name not in METRICS]


class WithOwnScores(BaseModel):
    """Also holds a `Problem`'s own scores, under such names as `val_mae` and `test_mae`."""

    model_config = ConfigDict(extra="allow")

    @model_validator(mode="after")
    def _drop_other_names(self) -> Self:
        if given := self.__pydantic_extra__:
            self.__pydantic_extra__ = {n: given[n] for n in given if OWN_SCORE.fullmatch(n)}
        return self


class Phases(BaseModel):
    """Seconds spent in each part of the epoch's training steps."""

    data: Reading = None
    forward: Reading = None
    backward: Reading = None
    optimizer: Reading = None


class Evidence(BaseModel):
    """Readings that tell the run from the machine. One that the platform lacks is absent."""

    steps: int | None = None
    threads: int | None = None
    resumed: bool | None = None  # the first epoch after loading a checkpoint
    step_seconds_p10: Reading = None
    step_seconds_p50: Reading = None
    step_seconds_p90: Reading = None
    step_seconds_p99: Reading = None
    cpu_seconds: Reading = None  # summed over the training process's threads
    run_queue_wait_seconds: Reading = None  # likewise
    steal_seconds: Reading = None  # mean over the cores that the process may use
    cpu_throttled_seconds: Reading = None  # held back by a container's CPU quota
    memory_bytes: int | None = None  # at the epoch's end: in use, or allocated on a GPU
    peak_memory_bytes: int | None = None  # since this job began
    subnormal_weights: Reading = None  # shares, from 0 to 1
    subnormal_state: Reading = None
    skipped_steps: int | None = None  # by fp16's loss scaling
    gradient_evaluations: int | None = None  # absent where each step takes one
    optimizer_state_bytes: int | None = None
    gpu_clock_mhz: Reading = None
    gpu_throttle_reasons: list[str] | None = None
    gpu_other_processes: int | None = None  # the most at the epoch's start and end

    @model_serializer(mode="wrap")
    def _omit_absent(self, serialize: SerializerFunctionWrapHandler):  # type: ignore[no-untyped-def]
        # A return annotation would replace the fields in the OpenAPI schema.
        readings: dict[str, Any] = serialize(self)
        return {name: value for name, value in readings.items() if value is not None}


class Breakdown(BaseModel):
    """Where a run first stopped being finite. Steps count from 1, through all the epochs."""

    step: int
    part: Literal["loss", "gradient", "weights"] = "loss"  # the first in that step
    # The rest is known only if the steps were taken again, and failed in the same way.
    tensors: list[str] = []  # whose weights, or else whose gradients, were not finite
    gradient_norms: dict[int, float] = {}  # at some of the steps before
    weight_growth: Reading = None  # the factor on their norm, from the epoch's start to that step


class Epoch(WithOwnScores):
    """One epoch. `seconds` is training only: no warm-up, evaluation or checkpoint.

    The rate and the norms are those of its last step.
    """

    epoch: int
    seconds: Reading = None
    train_loss: Annotated[Reading, measure("training loss", "Train loss", "loss")] = None
    val_loss: Annotated[
        Reading, measure("validation loss", "Val. loss", "loss", needs_validation=True)
    ] = None
    val_accuracy: Annotated[
        Reading, measure("validation accuracy", "Validation", "fraction", needs_validation=True)
    ] = None
    test_accuracy: Annotated[Reading, measure("test accuracy", "Test", "fraction")] = None
    test_loss: Annotated[Reading, measure("test loss", "Test loss", "loss")] = None
    lr: Annotated[Reading, measure("learning rate", "Rate")] = None
    gradient_norm: Annotated[Reading, measure("gradient norm", "Gradient")] = None
    weight_norm: Annotated[Reading, measure("weight norm", "Weights")] = None
    update_norm: Annotated[Reading, measure("update norm", "Update")] = None
    logged: dict[str, Reading] = {}  # the numbers that the user's code has named
    breakdown: Breakdown | None = None
    phases: Phases | None = None
    evidence: Evidence = Evidence()


EPOCH_METRICS = {
    name: replace(each, name=name)
    for name, field in Epoch.model_fields.items()
    for each in field.metadata
    if isinstance(each, Metric)
}
_TO_TARGET: dict[str, Any] = {"needs_validation": True, "needs_target": True}
COSTS = (
    Metric("seconds_per_epoch", "seconds per epoch", "s/epoch", "seconds"),
    Metric("steps_to_target", "steps to the target", "Steps to target", "steps", **_TO_TARGET),
    Metric("seconds_to_target", "seconds to the target", "s to target", "seconds", **_TO_TARGET),
)


class Registry(dict[str, Metric]):
    """Lists the built-in metrics, and also describes any own score, but for its direction."""

    def __missing__(self, name: str) -> Metric:
        if not (own := OWN_SCORE.fullmatch(name)):
            raise KeyError(name)
        is_test, word = own[1] == "test", own[2]
        label, heading = ("test", "Test") if is_test else ("validation", "Val.")
        return Metric(name, f"{label} {word}", f"{heading} {word}", "score", None, low=-math.inf)


METRICS = Registry(EPOCH_METRICS | {cost.name: cost for cost in COSTS})
# The objective's counterpart on the test set.
ON_TEST: dict[Objective, str] = {"val_accuracy": "test_accuracy", "val_loss": "test_loss"}
# The metrics for which an entry has an interval over its seeds. The others have only curves.
SCORED = (*(n for both in ON_TEST.items() for n in both), "train_loss", *(c.name for c in COSTS))

if TYPE_CHECKING:
    EpochMetric = str
    MetricName = str
    AnyMetric = str
else:
    EpochMetric = Literal[*EPOCH_METRICS] | OwnScore
    MetricName, AnyMetric = Literal[*SCORED] | OwnScore, Literal[*METRICS]


def spelled_as(choices: Collection[str]) -> BeforeValidator:
    """Accept these names in any letter case, and read `mae` as the own score `val_mae`."""

    def spell(given: Any) -> Any:
        name = str(given).lower()
        if given is None or name in choices:
            return given and name
        is_test = name.startswith("test_")
        if is_test and "test_loss" in choices and OWN_SCORE.fullmatch(name):
            return name
        if isinstance(given, str) and not is_test and name not in METRICS:
            with suppress(ValueError):
                return f"val_{recorded_name(name)}"
        message = f"Input should be {', '.join(map(repr, choices))} or a Problem's own metric"
        raise PydanticCustomError("literal_error", "{message}", {"message": message})

    return BeforeValidator(spell)


WantedObjective = Annotated[StudyObjective | None, spelled_as(get_args(Learnt))]
WantedRanking = Annotated[RankBy | None, spelled_as(RANKING)]
WantedCurve = Annotated[EpochMetric | None, spelled_as(EPOCH_METRICS)]


def metric_of(name: str, own: OwnMetrics | None) -> Metric:
    """Describe a metric with its direction, which for an own score only its problem knows."""
    if name in METRICS or not own:
        return METRICS[name]
    return replace(METRICS[name], higher_is_better=own.higher_is_better.get(name.partition("_")[2]))


def logged_metric(name: str) -> Metric:
    """Describe one of an epoch's `logged` numbers. Its name is also its column's in a CSV."""
    return Metric(LOGGED + name, name, name, "number")


def objective_of(has_accuracy: bool) -> Objective:
    return "val_accuracy" if has_accuracy else "val_loss"


def why_unavailable(name: str, objective: Objective, own: OwnMetrics | None = None) -> str | None:
    """Say why a problem with this objective and these metrics of its own lacks one, if it does."""
    if own and not own.has_test and name.startswith("test_"):
        return "this problem has no test set"
    if name not in METRICS and not (own and name in own.scores):
        choices = ", ".join(filter(can_rank, metrics_of(objective, own)))
        return f"this problem has no metric {name.partition('_')[2]!r}; it has {choices}"
    lacked = ["test_loss"] if objective == "val_accuracy" else ["val_accuracy", "test_accuracy"]
    if name in lacked:
        return f"this problem has no {METRICS[name].label}; its objective is {objective}"
    return None


def why_not_ranking(name: str, objective: Objective, own: OwnMetrics | None) -> str | None:
    """Say why such a problem cannot be tuned for a metric or ranked by it, if it cannot."""
    if lacking := why_unavailable(name, objective, own):
        return lacking
    if metric_of(name, own).higher_is_better is None:
        word = name.partition("_")[2]
        return (
            f"it is unknown which way {word} is better: give the Problem "
            f"higher_is_better={{{word!r}: True}}, or False"
        )
    return None


def can_rank(name: str) -> bool:
    return not name.startswith("test_")


def metrics_of(objective: Objective, own: OwnMetrics | None = None) -> list[MetricName]:
    """List the metrics in which entries of such a problem are scored. The others are null."""
    usual = [name for name in SCORED if not why_unavailable(name, objective, own)]
    return usual + own.scores if own else usual
