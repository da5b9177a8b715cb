"""What a service offers: optimizers, data sets, models and tasks, and its workers."""

from datetime import datetime
from typing import Any, Literal, get_args

from pydantic import BaseModel, ConfigDict, Field, computed_field

from optbench.schema.fields import Id
from optbench.schema.job import Augment, Device, Implementation, Precision, Schedule
from optbench.schema.measures import (
    METRICS,
    SCORED,
    Metric,
    MetricName,
    Objective,
    RankBy,
    metrics_of,
    objective_of,
)

Modality = Literal["images", "text"]


class DatasetInfo(BaseModel):
    model_config = ConfigDict(frozen=True)

    name: str
    kind: Modality = "images"
    channels: int = 0
    height: int = 0
    width: int = 0
    classes: int = Field(description="Of a text, how many different characters it has.")
    train_size: int = Field(description="Images or characters, before any are held out.")
    test_size: int
    default_model: str

    @property
    def inputs(self) -> int:
        """How many numbers an example has."""
        return self.channels * self.height * self.width


class ModelInfo(BaseModel):
    name: str
    description: str
    task: str = "classification"
    augment: Augment = Field("none", description="What a job gets by default.")
    steps_per_epoch: int | None = Field(None, description="By default at most this, or one pass.")
    context: int | None = Field(None, description="How many characters a model of text reads.")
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
    datasets: list[DatasetInfo]
    models: list[ModelInfo]
    tasks: list[TaskInfo]
    metrics: list[Metric] = [METRICS[name] for name in dict.fromkeys([*SCORED, *METRICS])]
    augments: list[str] = list(get_args(Augment))
    precisions: list[str] = list(get_args(Precision))
    implementations: list[str] = list(get_args(Implementation))
    schedules: list[str] = list(get_args(Schedule))
    devices: list[str] = list(get_args(Device))
    rank_by: list[str] = list(get_args(RankBy))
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
