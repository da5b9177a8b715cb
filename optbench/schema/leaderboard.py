"""Boards, their entries and the entries' curves, with the queries that ask for them."""

from collections.abc import Collection, Sequence
from datetime import datetime
from itertools import zip_longest
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field

from optbench.schema.fields import (
    MAX_OFFSET,
    MAX_PAGE_SIZE,
    AllowPercentage,
    Id,
    IgnoreCase,
    Paging,
    Text,
    setting,
)
from optbench.schema.job import (
    MAX_BATCH_SIZE,
    MAX_EPOCHS,
    JobSpec,
    Precision,
    ProblemFields,
    RecipeFields,
)
from optbench.schema.measures import (
    METRICS,
    EpochMetric,
    Interval,
    MetricName,
    Objective,
    OwnMetrics,
    RankBy,
    WantedCurve,
    WantedRanking,
    WithOwnScores,
    why_not_ranking,
)
from optbench.schema.ranges import Range
from optbench.schema.study import Tuning
from optbench.schema.typed import Percentage

MAX_LISTED_JOBS = 100
MAX_CURVES = 20
MAX_POINTS = 100
MAX_SEEDS = 100


class Placed(BaseModel):
    rank: int | None = Field(None, description="Shared by entries that cannot be told apart.")
    provisional: bool = Field(False, description="It has one seed, so its order may be luck.")
    unranked: str | None = Field(None, description="Why it has no rank.")
    key: str | None = None


class Entry(RecipeFields, Placed, WithOwnScores):
    name: str | None = Field(None, description="Its label in the study that last ran it.")
    fingerprint: str | None = Field(None, description="Of a plug-in's source, or a later revision.")
    seeds: int = 0
    diverged_seeds: int = 0
    failed_seeds: int = Field(0, description="A study's seeds on which its own code failed.")
    missed_target_seeds: int = 0
    tuning_trials: int = Field(0, description="How many ran in a search.")
    tuning: Tuning | None = Field(None, description="On a board, only if each seed had a search.")
    ranges: dict[str, Range] = Field({}, description="What was searched.")
    chosen: dict[str, Any] = Field({}, description="The searched values to recommend.")
    jobs: list[Id] = Field([], description=f"The latest {MAX_LISTED_JOBS}.")
    findings: dict[str, int] = Field({}, description="For each kind, how many seeds show it.")
    notes: list[str] = Field([], description="What a reader of its results must know.")
    output_layer: list[str] = Field(
        [], description="Its weights' names, if they matter and are not the model's last layer's."
    )
    peak_memory_bytes: int | None = Field(None, description="Of the whole training process.")
    optimizer_state_bytes: int | None = None
    val_accuracy: Interval = Interval()
    test_accuracy: Interval = Interval()
    val_loss: Interval = Interval()
    test_loss: Interval = Interval()
    train_loss: Interval = Interval()
    seconds_per_epoch: Interval = Interval()
    steps_to_target: Interval = Interval()
    seconds_to_target: Interval = Interval()
    steps_when_reached: Interval = Field(Interval(), description="Without the seeds that missed.")
    seconds_when_reached: Interval = Interval()


Target = Annotated[float, Field(allow_inf_nan=False)]


class Scoring(BaseModel):
    rank_by: WantedRanking = setting(
        None,
        "Rank by",
        "What ranks, which may be a Problem's own metric",
        usual="the problem's objective",
    )
    target: Annotated[Target | None, AllowPercentage] = setting(
        None,
        "Target",
        "A value of the objective, such as an accuracy of 0.97 or 97%, or a loss of 2.2. Among "
        "problems of both kinds, one of at most 1 is an accuracy",
        usual="1% short of the best",
    )
    target_loss: Target | None = setting(
        None, "Target loss", "The target of the problems that have no accuracy"
    )
    hardware: Text | None = setting(None, "Hardware", "Whose times count", usual="the most used")

    def objection(
        self, objectives: Sequence[Objective], owns: Sequence[OwnMetrics | None] = ()
    ) -> tuple[str, str] | None:
        """Give a message and a field, if that field suits none of these problems."""
        problems = zip_longest(objectives, owns)
        lacking = [why_not_ranking(self.rank_by or each, each, own) for each, own in problems]
        if not lacking and self.rank_by and self.rank_by not in METRICS:
            lacking = [why_not_ranking(self.rank_by, "val_accuracy", None)]
        if lacking and all(lacking):
            return str(lacking[0]), "rank_by"
        may_be_negative = any(o and e == "val_loss" for e, o in zip_longest(objectives, owns))
        for name in () if may_be_negative else ("target", "target_loss"):
            if (value := getattr(self, name)) is not None and value <= 0:
                return "Input should be greater than 0", name
        kinds = {*objectives} or {"val_accuracy"}
        is_accuracy = isinstance(self.target, Percentage) or kinds == {"val_accuracy"}
        if is_accuracy and "val_accuracy" not in kinds:
            return "a percentage is an accuracy, and here the objective is a loss", "target"
        if is_accuracy and (self.target or 0) > 1:
            return "an accuracy must be less than or equal to 1, as in 0.97", "target"
        return None

    def on(self, objective: Objective, among: Collection[Objective]) -> Self:
        """Narrow it to one of several problems, whose `target` is then of its own objective."""
        is_accuracy = "val_accuracy" in among and 0 < (self.target or 0) <= 1
        target = self.target if is_accuracy == (objective == "val_accuracy") else None
        if objective == "val_loss" and self.target_loss is not None:
            target = self.target_loss
        return self.model_copy(update={"target": target and float(target), "target_loss": None})


class EntryFilter(Scoring):
    optimizer: Text | None = None
    precision: Annotated[Precision | None, IgnoreCase] = None
    entry_limit: int = Field(
        50, ge=1, le=MAX_PAGE_SIZE, description="Entries on each board; an export has all."
    )
    entry_offset: int = Field(0, ge=0, le=MAX_OFFSET, description="Skip this many entries.")


class BoardFilter(Paging, EntryFilter):
    limit: int = Field(10, ge=1, le=100, description="Boards; an export has all.")
    board: Text | None = Field(None, description="A board's key.")
    dataset: Text | None = None
    model: Text | None = None
    epochs: int | None = Field(None, ge=1, le=MAX_EPOCHS)
    batch_size: int | None = Field(None, ge=1, le=MAX_BATCH_SIZE)


class Board(ProblemFields):
    key: str
    steps_per_epoch: int
    fingerprints: dict[str, str]
    updated_at: datetime
    job_count: int
    entry_count: int
    task: str
    objective: Objective
    metrics: list[MetricName] = Field(description="Those that its entries have.")
    own_metrics: OwnMetrics | None = None
    rank_by: RankBy
    target: float | None
    hardware: str | None
    hardware_choices: list[str]
    entries: list[Entry]
    next_entry_offset: int | None


class ProfileScore(BaseModel):
    optimizer: str
    precision: str
    implementation: str
    fingerprint: str | None
    score: float
    boards: int = Field(description="How many boards the score is over.")


class Leaderboard(BaseModel):
    rank_by: RankBy = Field(description="That of the first board.")
    boards: list[Board]
    profile: list[ProfileScore] = Field(description="AlgoPerf's score over `profile_boards`.")
    profile_boards: list[str] = Field(description="Those of this page that all of them entered.")
    next_offset: int | None


class CurveFilter(BaseModel):
    model_config = ConfigDict(extra="forbid")

    board: Text = Field(description="A board's key.")
    entry: list[Text] = Field(min_length=1, max_length=MAX_CURVES, description="Entries' keys.")
    measure: WantedCurve = Field(None, description="The objective by default.")
    hardware: Text | None = Field(None, description="Whose times count; the most used by default.")
    study: Text | None = Field(None, description="Count only this study's jobs.")


class Point(Interval):
    epoch: int
    seconds: float | None = Field(description="Training time so far: the timed seeds' mean.")


class Curve(BaseModel):
    entry: str
    name: str | None = Field(None, description="As on its board; null within a `study`.")
    spec: JobSpec = Field(description="Of its first job.")
    seeds: int = Field(description=f"How many are drawn: at most the latest {MAX_SEEDS}.")
    omitted_seeds: int
    diverged_seeds: int = Field(description="They count as chance from where they diverged.")
    timed_seeds: int = Field(description="Whole, undisturbed, native runs on the hardware.")
    untrained: float | None = Field(
        description="Before the first step: the training loss that was measured, or chance."
    )
    points: list[Point] = Field(description=f"At most {MAX_POINTS}, evenly spaced.")


class Curves(BaseModel):
    measure: EpochMetric
    hardware: str | None
    steps_per_epoch: int | None = None
    curves: list[Curve] = Field(description="In the order asked for, less any that are not there.")
