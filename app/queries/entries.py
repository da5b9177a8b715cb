"""An entry, as boards and studies show it."""

from collections import Counter
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BaseModel, Field

from app.analysis.ranking.order import Standing
from app.analysis.ranking.scores import Conditions
from app.analysis.ranking.statistics import Interval
from app.queries.common import Id
from app.spec import Implementation, Precision, Schedule
from app.spec.fields import WholeAsInteger
from app.spec.metrics import METRICS
from app.spec.plan import Tuning
from app.spec.search import Range

MAX_LISTED_JOBS = 100


class Entry(BaseModel):
    rank: int | None = Field(None, description="Shared by entries that cannot be told apart.")
    provisional: bool = Field(False, description="It has one seed, so its order may be luck.")
    unranked: str | None = Field(None, description="Why it has no rank.")
    key: str | None = None
    optimizer: str
    precision: Precision
    implementation: Implementation
    hyperparameters: dict[str, Any]
    schedule: Schedule
    warmup_epochs: Annotated[float, WholeAsInteger]
    decay_biases: bool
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


def describe_entry(
    standing: Standing, settings: Mapping[str, Any], conditions: Conditions
) -> Entry:
    pool = standing.pool
    counted = pool.by_seed.values()
    steps = pool.sample("steps_to_target", conditions)
    sizes = [size for run in counted if (size := run.optimizer_state_bytes) is not None]
    return Entry(
        **settings,
        rank=standing.rank,
        provisional=standing.provisional,
        unranked=standing.unranked,
        key=pool.runs[0].entry,
        fingerprint=pool.runs[0].algorithm.fingerprint,
        seeds=len(counted),
        diverged_seeds=sum(run.diverged and not run.failed for run in counted),
        failed_seeds=sum(run.failed for run in counted),
        missed_target_seeds=steps.failures if steps else 0,
        tuning_trials=min((r.tuning_trials for r in pool.runs if r.tuning_trials), default=0),
        jobs=[str(run.job_id) for run in pool.runs[-MAX_LISTED_JOBS:]],
        findings=Counter(kind for run in counted for kind in run.findings),
        notes=sorted({note for run in counted for note in run.notes}),
        peak_memory_bytes=max(run.peak_memory_bytes or 0 for run in counted) or None,
        optimizer_state_bytes=max(sizes, default=None),
        steps_when_reached=pool.when_reached("steps_to_target", conditions),
        seconds_when_reached=pool.when_reached("seconds_to_target", conditions),
        **{name: pool.interval(name, conditions) for name in METRICS},
    )
