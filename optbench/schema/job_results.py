"""What the API says about a job: where it ran, its epochs and its findings."""

import math
from datetime import datetime
from typing import Annotated, Any, Literal, get_args

from pydantic import BaseModel, Field

from optbench.schema.fields import Id, IgnoreCase, Paging, Text
from optbench.schema.findings import Diagnosis, Kind
from optbench.schema.job import JobSpec, Precision
from optbench.schema.measures import Epoch, Objective, OwnMetrics, Reading

ACTIVE = ("queued", "running")

Status = Literal["queued", "running", "succeeded", "diverged", "failed", "cancelled"]
# How steps reach the device: from Python, as a recorded graph, or as one beside other jobs' graphs.
Launch = Literal["eager", "replayed", "shared"]


class Hardware(BaseModel):
    """Times compare only between runs for which all of this is equal."""

    device: str  # cpu or cuda
    name: str  # the processor's or the GPU's model
    threads: int


def guessing_loss(fields: dict[str, Any]) -> float:
    """Give the cross-entropy of guessing among the `classes`."""
    return math.log(max(1, fields["classes"]))


class Environment(BaseModel):
    """Where, and with what code and data, a job ran."""

    hardware: Hardware
    versions: dict[str, str]  # python, torch, numba, optbench, ...
    # Always a hash of the `data`. For the `optimizer`, `model` and `task`, a hash of a plug-in's
    # source, or a built-in one's revision if that is not the first.
    fingerprints: dict[str, str]
    emulated: bool  # 16-bit arithmetic was emulated, so the times say nothing about it
    classes: int
    steps_per_epoch: int
    launch: Launch = "eager"
    task: str = "classification"
    objective: Objective = "val_accuracy"
    untrained_loss: float = Field(default_factory=guessing_loss)  # in theory, so for every seed
    initial_loss: Reading = None  # the training loss that was measured before the first step
    # What the best model that ignores its input scores on the validation set, or else the test set.
    blind_loss: Reading = None
    blind_accuracy: Reading = None
    own_metrics: OwnMetrics | None = None  # only a `Problem` has them
    # The output layer's weights, if the optimizer needs them and they are not the last layer's.
    output_layer: list[str] = []
    notes: list[str] = []  # what a reader of its results must know

    def times_like(self, other: "Environment") -> bool:
        return (self.hardware, self.launch) == (other.hardware, other.launch)

    def would_repeat(self, other: "Environment") -> bool:
        """Tell whether the same work gives here what it gave there."""
        launches_alike = (self.launch == "eager") == (other.launch == "eager")
        same = (self.hardware, self.fingerprints) == (other.hardware, other.fingerprints)
        return same and launches_alike and self.versions["torch"] == other.versions["torch"]


class Job(BaseModel):
    id: Id
    status: Status
    stage: str | None = Field(description="What a running job is doing, such as downloading.")
    waiting: str | None = Field(description="Why a queued job cannot start, if no worker fits.")
    attempt: int = Field(description="How many times a worker has started it.")
    error: str | None = Field(description="Why it failed, or why it is being tried again.")
    spec: JobSpec
    epochs_done: int
    stop_after: int | None = Field(description="The last epoch of a trial that halving cuts short.")
    regression: bool | None = Field(None, description="Set once the job has ended.")
    finding_kinds: list[str] = []
    study_id: Id | None
    board_key: str | None = Field(description="The board that it is listed on.")
    worker_id: str | None
    hardware: Hardware | None = None
    versions: dict[str, str] | None = None
    fingerprints: dict[str, str] | None = None
    emulated: bool | None = None
    task: str | None = None
    objective: Objective | None = Field(None, description="Known once it has started.")
    launch: Launch | None = Field(None, description="How its steps reach the device.")
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None


class JobList(BaseModel):
    jobs: list[Job]
    next_offset: int | None


class JobFilter(Paging):
    status: list[Annotated[Status, IgnoreCase]] = Field([], max_length=6)
    dataset: Text | None = None
    model: Text | None = None
    optimizer: Text | None = None
    precision: Annotated[Precision | None, IgnoreCase] = None
    label: Text | None = None
    label_contains: Text | None = Field(None, description="Part of its label, in any case.")
    finding: list[Annotated[Kind, IgnoreCase]] = Field(
        [], max_length=len(get_args(Kind)), description="Only those that ended with one of these."
    )
    regression: bool | None = Field(None, description="Only those that ended with a regression.")
    study: Text | None = Field(None, description="Only this study's.")


class Results(Diagnosis):
    id: Id
    status: Status
    emulated: bool | None
    objective: Objective | None
    epochs: list[Epoch]
