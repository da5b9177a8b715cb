"""What the API says about a study: its progress, rankings, pairs and trials."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field

from optbench.schema.fields import Id, IgnoreCase, Paging, Text
from optbench.schema.job import ProblemFields
from optbench.schema.job_results import Environment, Status
from optbench.schema.leaderboard import Entry
from optbench.schema.measures import (
    ON_TEST,
    Interval,
    MetricName,
    OwnMetrics,
    RankBy,
    StudyObjective,
    WithOwnScores,
)
from optbench.schema.study import Tune, Tuning

SCORES = [name for both in ON_TEST.items() for name in both]


class Rung(BaseModel):
    """One stage of halving: this many trials, each trained this far."""

    trials: int
    epochs: int


class SensitivityPoint(Interval):
    value: Any
    searches: int = Field(description="How many have a trial near it.")


class BudgetPoint(Interval):
    trials: int
    searches: int


class TuningCurves(BaseModel):
    """Of the study's objective, in the trials themselves. The bands are over the searches."""

    epochs: int = Field(description="Fewer than the study's with halving, whose first stage it is.")
    sensitivity: dict[str, list[SensitivityPoint]] = Field(
        description="For each searched value, the best score near some of the values tried."
    )
    budget: list[BudgetPoint] = Field(description="The best score after so many trials.")


class Progress(BaseModel):
    total: int = Field(description="Jobs, those still to be queued included.")
    ended: int
    reused: int = Field(description="Of those that ended, how many took an earlier run's results.")
    by_status: dict[str, int]


class StudyEntry(Entry):
    name: str = Field(description="Unique within the study.")
    stage: Literal["tuning", "seeds", "ended"]
    progress: Progress
    winners: list[dict[str, Any]] = Field([], description="The winning values for each seed.")
    tuned: list[str] = Field([], description="The settings that its trials have varied.")
    untuned: str | None = Field(None, description="Why it may have more to give, if it may.")
    tuning_curves: TuningCurves | None = None
    ran_at: datetime | None = Field(None, description="Of a plug-in's earlier version.")
    score: Interval = Field(Interval(), description="Over a suite's problems; 1 is best on each.")
    speedup: Interval = Field(
        Interval(),
        description="The baseline's steps over its own, for the same result. Whatever lies beyond "
        "the runs is null, so a `low` or a `high` alone is a bound.",
    )
    speedup_seconds: Interval = Field(Interval(), description="The same in training time.")
    warnings: list[str] = Field([])


class Pair(WithOwnScores):
    """`first` minus `second`, seed by seed, in intervals that allow for the other pairs."""

    first: str = Field(description="The one that is listed higher.")
    second: str
    gap: Interval = Field(description="In what ranks them.")
    distinguishable: bool = Field(description="In what ranks them. If so, `first` is better.")
    val_accuracy: Interval = Interval()
    test_accuracy: Interval = Interval()
    val_loss: Interval = Interval()
    test_loss: Interval = Interval()


class StudyTable(ProblemFields):
    steps: int | None = Field(description="Of a whole run, once a job has ended.")
    rungs: list[Rung]
    board_key: str | None
    objective: StudyObjective = Field(description="What tuning chooses by.")
    metrics: list[MetricName] = Field(description="Those that its entries have.")
    own_metrics: OwnMetrics | None = None
    rank_by: RankBy
    target: float | None
    hardware: str | None
    hardware_choices: list[str]
    entries: list[StudyEntry]
    pairs: list[Pair] = Field(description="With a `baseline`, only those that hold it.")
    baseline: str | None = Field(
        None, description="The entry that the others are measured against."
    )
    speedup_from: Literal["horizons", "curves"] | None = Field(
        None, description="Final results across a sweep, or else, and weaker, one run's curve."
    )


class SuiteTable(StudyTable):
    name: str = Field(description="Unique within the suite.")
    counted: bool = Field(description="Whether the overall ranking covers it.")
    left_out: str | None = Field(description="Why it does not.")


class SweepEntry(BaseModel):
    name: str
    best_rates: list[Interval] = Field(description="At each value, the winners' geometric mean.")
    rate_shift: Interval = Field(Interval(), description="The last of those over the first.")
    rate_moved: bool | None = Field(
        None, description="False if it stayed within a factor of 2, and null if that is unknown."
    )
    critical_batch_size: Interval = Field(
        Interval(), description="Where it needs twice the fewest steps. It may be only a bound."
    )


class Sweep(BaseModel):
    field: str
    values: list[Any] = Field(description="One for each of the study's `problems`.")
    entries: list[SweepEntry]


StudyStatus = Literal["running", "succeeded", "failed", "cancelled"]


class StudyHeader(BaseModel):
    id: Id
    status: StudyStatus
    label: str | None = None
    dataset: str
    optimizers: list[str]
    epochs: int
    batch_size: int
    trials: int
    seeds: int
    halving: bool
    tuning: Tuning
    tune: Tune = "rate"
    created_at: datetime
    finished_at: datetime | None


class StudyProgress(Progress):
    seconds_left: float | None = Field(description="An estimate, once a job has run.")


class Study(StudyTable, StudyHeader):
    """A suite's `entries` and `pairs` are overall, and the fields of a problem are its first's."""

    request: dict[str, Any] = Field(description="Posting it repeats the study.")
    device: str  # type: ignore[assignment]
    progress: StudyProgress
    waiting: str | None = Field(description="Why its jobs cannot start, if no worker fits.")
    problems: list[SuiteTable] = Field(description="Empty unless it is a suite.")
    sweep: Sweep | None = None
    spread: int = Field(description="The trials of a search's first round.")
    looks: int = Field(description="How often it has been tested: once, and again as it grew.")
    error_rate: float = Field(description="This look's share of the 5%, for all pairs together.")
    missing_shards: list[int] = Field([], description="Those that are still to be imported.")
    verdict: str
    winner: str | None = Field(description="The entry that the verdict says wins.")
    warnings: list[str]


class StudyList(BaseModel):
    studies: list[StudyHeader]
    next_offset: int | None


class StudyFilter(Paging):
    status: Annotated[StudyStatus | None, IgnoreCase] = None
    label_contains: Text | None = Field(None, description="Part of its label, in any case.")


class Trial(WithOwnScores):
    job_id: Id
    entry: str
    optimizer: str
    problem: int = Field(description="Its place among a suite's `problems`.")
    search: int = Field(description="Counted from 0; with `each-seed`, one for each seed.")
    seed: int
    values: dict[str, Any]
    epochs: int = Field(description="Fewer than the study's where halving cut the trial short.")
    status: Status
    val_accuracy: float | None = None
    val_loss: float | None = None
    train_loss: float | None = None
    winner: bool


class TrialList(BaseModel):
    trials: list[Trial]


class EnvironmentList(BaseModel):
    environments: list[Environment]
