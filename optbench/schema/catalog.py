"""What a service offers: optimizers, data sets, models and tasks, and its workers."""

from datetime import datetime
from typing import Any, Literal, get_args

from pydantic import BaseModel, ConfigDict, Field, computed_field

from optbench.schema.fields import Id
from optbench.schema.job import Augment, Device, Implementation, Precision, Schedule
from optbench.schema.measures import (
    METRICS,
    RANKING,
    SCORED,
    Metric,
    MetricName,
    Objective,
    OwnMetrics,
    metrics_of,
    objective_of,
)

Modality = Literal["images", "text", "tokens", "table", "problem"]


class DatasetInfo(BaseModel):
    model_config = ConfigDict(frozen=True)

    name: str
    kind: Modality = "images"
    channels: int = 0
    height: int = 0
    width: int = 0
    classes: int = Field(description="A model's outputs: classes, a vocabulary, or 1 for a number.")
    train_size: int = Field(description="Examples, characters or tokens, before any are held out.")
    test_size: int
    default_model: str

    @property
    def inputs(self) -> int:
        """How many numbers an example has."""
        return self.channels * self.height * self.width


class ColumnInfo(BaseModel):
    model_config = ConfigDict(frozen=True)

    name: str
    read_as: Literal["number", "date", "category", "identifier", "text", "constant"]
    distinct: int = Field(description="How many different values it has.")
    missing: int = Field(description="How many of its cells have no value.")
    inputs: int = Field(description="How many of a model's inputs it becomes; 0 if it is left out.")
    has_classes: bool = Field(description="Whether predicting it is a classification.")


class TableInfo(DatasetInfo):
    """A table. Its sizes are those for its `target`, and `width` counts its inputs."""

    kind: Literal["table"] = "table"
    rows: int
    columns: tuple[ColumnInfo, ...]
    target: str | None = Field(None, description="The last column, if it can be predicted.")
    task: Literal["classification", "regression"] | None = None


class ProblemInfo(DatasetInfo):
    """A user's `Problem`. Its model has the same name, and `train_size` counts none held out."""

    kind: Literal["problem"] = "problem"
    validation_size: int
    own_metrics: OwnMetrics
    options: dict[str, Any] = Field(description="Its model's `model_options`, with their defaults.")
    required_options: list[str]
    takes_any_option: bool


class ModelInfo(BaseModel):
    name: str
    description: str
    task: str = "classification"
    reads: list[Modality] = Field(["images"], description="The kinds of data that it trains on.")
    augment: Augment = Field("none", description="What a job gets by default.")
    steps_per_epoch: int | None = Field(None, description="By default at most this, or one pass.")
    context: int | None = Field(
        None, description="How many characters or tokens a model of text reads."
    )
    options: dict[str, Any] = Field({}, description="Its `model_options`, with their defaults.")
    required_options: list[str] = Field([], description="Those that have no default.")
    takes_any_option: bool = Field(False, description="Whether its factory has `**keywords`.")
    capturable: bool = True
    revision: int = Field(1, description="Raised when its results change.")


class TaskInfo(BaseModel):
    name: str
    description: str
    data: Modality
    has_accuracy: bool = False
    has_labels: bool = Field(True, description="Whether `label_smoothing` applies.")
    revision: int = Field(1, description="Raised when its results change.")

    @computed_field  # type: ignore[prop-decorator]
    @property
    def objective(self) -> Objective:
        return objective_of(self.has_accuracy)

    @computed_field  # type: ignore[prop-decorator]
    @property
    def metrics(self) -> list[MetricName]:
        return metrics_of(self.objective)


class OptimizerInfo(BaseModel):
    name: str
    description: str
    hyperparameters: dict[str, Any] = Field(description="With their defaults.")
    ranges: dict[str, tuple[float, float]] = Field(description="What a study searches by default.")
    implementations: list[str]
    fingerprint: str | None = Field(description="Of a plug-in's source.")


class Catalog(BaseModel):
    optimizers: list[OptimizerInfo]
    datasets: list[TableInfo | ProblemInfo | DatasetInfo]
    models: list[ModelInfo]
    tasks: list[TaskInfo]
    metrics: list[Metric] = [METRICS[name] for name in dict.fromkeys([*SCORED, *METRICS])]
    augments: list[str] = list(get_args(Augment))
    precisions: list[str] = list(get_args(Precision))
    implementations: list[str] = list(get_args(Implementation))
    schedules: list[str] = list(get_args(Schedule))
    devices: list[str] = list(get_args(Device))
    rank_by: list[str] = list(RANKING)
    job_defaults: dict[str, Any]
    study_defaults: dict[str, Any]
    limits: dict[str, int]
    plugin_errors: dict[str, str] = Field(description="Why a plug-in module offers nothing.")
    dataset_errors: dict[str, str] = Field(description="Why a data set cannot be used.")


class Worker(BaseModel):
    id: str
    host: str
    pid: int
    device: str
    threads: int
    state: Literal["starting", "idle", "busy", "paused", "silent"]
    live: bool
    problem: str | None = Field(description="Why it is paused.")
    job_id: Id | None = Field(description="The job that it is running, or the first of them.")
    job_ids: list[Id] = Field(description="All that it holds: several, for a cohort of trials.")
    eager: dict[str, str] = Field(description="The kinds of job that it cannot replay, and why.")
    lacks: dict[str, str] = Field(
        description="What it lacks for jobs that it passes over, and why."
    )
    started_at: datetime
    heartbeat_at: datetime


class WorkerList(BaseModel):
    workers: list[Worker]
    queued_jobs: int
