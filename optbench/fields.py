"""The keywords of `submit` and `compare`. One that is left out takes the service's default."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypedDict

from optbench.records import Json

# A name, or its `name` with `label`, `hyperparameters`, `ranges` and so on.
Contender = str | Mapping[str, Any]
# `(low, high)`, or `low`, `high`, `scale` and `open`, or `choices`.
Range = Sequence[float] | Mapping[str, Any]


class JobFields(TypedDict, total=False):
    dataset: str
    model: str
    lr: float  # short for hyperparameters={"lr": ...}
    hyperparameters: Mapping[str, Any]
    precision: str
    implementation: str
    epochs: int
    batch_size: int
    steps_per_epoch: int
    seed: int
    schedule: str
    warmup_epochs: float
    l2: float
    decay_biases: bool
    augment: str
    label_smoothing: float
    validation_size: int
    train_size: int
    keep_weights: bool
    device: str
    priority: int
    label: str


class StudyFields(JobFields, total=False):
    precisions: Sequence[str]
    trials: int
    spread: int
    seeds: int
    ranges: Mapping[str, Range]
    halving: bool
    tuning: Literal["each-seed", "once"]
    objective: str
    problems: Sequence[Mapping[str, Any]]
    reuse: bool


class Extension(TypedDict, total=False):
    seeds: int | None  # the new totals
    trials: int | None
    retune: Sequence[str]  # names of entries
    ranges: Mapping[str, Range]


class Scoring(TypedDict, total=False):
    rank_by: str | None
    target: float | str | None
    target_loss: float | None
    hardware: str | None


class BoardFilter(Scoring, total=False):
    dataset: str
    model: str
    optimizer: str
    precision: str
    epochs: int
    batch_size: int
    board: str
    limit: int
    offset: int
    entry_limit: int
    entry_offset: int


class JobFilter(TypedDict, total=False):
    status: str | list[str]
    dataset: str
    model: str
    optimizer: str
    precision: str
    label: str
    label_contains: str
    study: str | int


def request_of(fields: Mapping[str, Any]) -> Json:
    request = {name: value for name, value in fields.items() if value is not None}
    if "lr" in request:
        request["hyperparameters"] = {**request.get("hyperparameters", {}), "lr": request.pop("lr")}
    for name in request.keys() & {"optimizers", "retune"}:
        given = request[name]
        request[name] = [given] if isinstance(given, str | dict) else list(given)
    return request
