"""The service's responses, with types. Each is the JSON's dict, whose keys are also attributes."""

import inspect
from collections.abc import Iterable
from datetime import datetime
from types import UnionType
from typing import TYPE_CHECKING, Any, Literal, get_args, get_origin

Json = dict[str, Any]
JobStatus = Literal["queued", "running", "succeeded", "diverged", "failed", "cancelled"]
StudyStatus = Literal["running", "succeeded", "failed", "cancelled"]


def is_active(work: Json) -> bool:
    return work["status"] in ("queued", "running")


def name_of(work: Json) -> str:
    return f"{'job' if 'spec' in work else 'study'} {work['id']}"


class Record(dict[str, Any]):
    """`entry.val_accuracy.mean` is `entry["val_accuracy"]["mean"]`."""

    if not TYPE_CHECKING:  # so that a type checker still finds a misspelt name

        def __getattr__(self, name):
            if name not in self:
                message = f"{type(self).__name__} has no {name!r}"
                raise AttributeError(message, name=name, obj=self)
            return _typed(self[name], self.field_types().get(name))

    def __dir__(self) -> Iterable[str]:
        return {*super().__dir__(), *self}

    @classmethod
    def field_types(cls) -> dict[str, Any]:
        return {n: t for base in cls.__mro__ for n, t in inspect.get_annotations(base).items()}


def _typed(value: Any, kind: Any) -> Any:
    if value is None:
        return None
    if isinstance(kind, UnionType):
        return _typed(value, get_args(kind)[0])
    if get_origin(kind) is list:
        return [_typed(each, get_args(kind)[0]) for each in value]
    if kind is datetime:
        return datetime.fromisoformat(value)
    is_record = get_origin(kind) is None and isinstance(kind, type) and issubclass(kind, Record)
    return kind(value) if is_record else value


class Interval(Record):
    """A mean over seeds with its 95% interval, which takes two seeds."""

    mean: float | None
    low: float | None
    high: float | None


class Progress(Record):
    total: int
    ended: int
    reused: int
    by_status: dict[str, int]


class StudyProgress(Progress):
    seconds_left: float | None


class Entry(Record):
    """One optimizer's results over its seeds."""

    rank: int | None
    provisional: bool
    unranked: str | None
    optimizer: str
    precision: str
    implementation: str
    hyperparameters: Json
    schedule: str
    warmup_epochs: float
    seeds: int
    diverged_seeds: int
    failed_seeds: int
    missed_target_seeds: int
    tuning_trials: int
    ranges: dict[str, Json]
    chosen: Json
    jobs: list[str]
    findings: dict[str, int]
    notes: list[str]
    peak_memory_bytes: int | None
    optimizer_state_bytes: int | None
    val_accuracy: Interval
    test_accuracy: Interval
    val_loss: Interval
    test_loss: Interval
    train_loss: Interval
    seconds_per_epoch: Interval
    steps_to_target: Interval
    seconds_to_target: Interval
    steps_when_reached: Interval
    seconds_when_reached: Interval


class StudyEntry(Entry):
    name: str
    stage: Literal["tuning", "seeds", "ended"]
    progress: Progress
    winners: list[Json]
    untuned: str | None
    tuning_curves: Json | None
    score: Interval
    warnings: list[str]


class Pair(Record):
    """`first` minus `second`, seed by seed."""

    first: str
    second: str
    gap: Interval
    distinguishable: bool
    val_accuracy: Interval
    test_accuracy: Interval
    val_loss: Interval
    test_loss: Interval


class Trial(Record):
    """What it tried is `trial["values"]`, since a dict has a method of that name."""

    job_id: str
    entry: str
    optimizer: str
    problem: int
    search: int
    seed: int
    epochs: int
    status: JobStatus
    val_accuracy: float | None
    val_loss: float | None
    train_loss: float | None
    winner: bool


class Phases(Record):
    data: float | None
    forward: float | None
    backward: float | None
    optimizer: float | None


class Epoch(Record):
    epoch: int
    seconds: float | None
    train_loss: float | None
    val_loss: float | None
    val_accuracy: float | None
    test_accuracy: float | None
    test_loss: float | None
    phases: Phases | None
    evidence: Json


class Finding(Record):
    kind: str
    blame: Literal["run", "machine"]
    first_epoch: int
    message: str
    evidence: Json
    phase: str | None
    cause: str | None


class Problem(Record):
    """What was trained."""

    dataset: str
    model: str
    epochs: int
    batch_size: int
    steps_per_epoch: int | None
    l2: float
    augment: str
    label_smoothing: float
    validation_size: int
    train_size: int


class JobSpec(Problem):
    optimizer: str
    hyperparameters: Json
    precision: str
    implementation: str
    seed: int
    schedule: str
    warmup_epochs: float
    decay_biases: bool
    keep_weights: bool
    device: str
    priority: int
    label: str | None


class Ranking(Problem):
    objective: str
    metrics: list[str]
    rank_by: str
    target: float | None
    hardware: str | None
    hardware_choices: list[str]


class StudyHeader(Record):
    id: str
    status: StudyStatus
    label: str | None
    dataset: str
    optimizers: list[str]
    trials: int
    seeds: int
    halving: bool
    tuning: Literal["each-seed", "once"]
    created_at: datetime
    finished_at: datetime | None
