"""What a supervisor and its training child say to each other."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

# Specs, environments and epochs travel as plain dicts, so that this module imports at once.


@dataclass
class Job:
    id: int
    spec: dict[str, Any]
    stop_after: int | None = None
    checkpoint_fingerprints: dict[str, str] | None = None  # None if it has no checkpoint
    offers: dict[int, dict[str, Any]] = field(default_factory=dict)  # finished runs' environments
    is_trial: bool = False  # so that it may stop as soon as it is plainly lost


@dataclass
class Train:
    """One job, or a cohort of a study's trials. `Finished` or `Failed` is the last answer."""

    jobs: list[Job]
    eager_kinds: set[str]  # of jobs that must not be replayed
    checkpoint_seconds: float
    data_dir: Path
    cache_dir: Path
    fatal_plugins: dict[str, str] = field(default_factory=dict)  # modules to skip, and why
    superseded: set[str] = field(default_factory=set)  # of the plug-ins' fingerprints


class Check:
    """Asks an idle child to import every plug-in, and for `Ready`."""


@dataclass
class Recheck:
    """Asks an idle child for `Missing`, which also shows that it is fit."""

    needs: list[str]  # such as "optimizer mine"
    data_dir: Path
    fatal_plugins: dict[str, str]


@dataclass
class Stop:
    """Ends the job at its next step, or before its first."""

    job_id: int


@dataclass
class Stored:
    """Answers a `StoreRequest`. Training waits for it, which keeps its timings clean."""

    checkpoint: bytes | None = None


@dataclass
class Ready:
    plugins: list[str]
    plugin_errors: dict[str, str]


@dataclass
class Missing:
    reasons: dict[str, str]  # for each of those needs that it still lacks


@dataclass
class Importing:
    """Sent before a plug-in module's import, which may never return."""

    module: str | None  # None after the last
    stamps: dict[str, list[int]]


class Alive:
    """Sent a few times a second while training makes progress."""


@dataclass
class Report:
    """Something to record about one job."""

    job_id: int


@dataclass
class Stage(Report):
    name: str  # "starting" when the job's turn comes


@dataclass
class Started(Report):
    environment: dict[str, Any]
    resumed: bool


@dataclass
class EpochDone(Report):
    epoch: dict[str, Any]


@dataclass
class Ended(Report):
    status: str  # succeeded, diverged or cancelled


@dataclass
class Reused(Report):
    """Ends the job: it would only repeat this one of its `offers`."""

    source_id: int


@dataclass
class PassedOver(Report):
    """The child lacks something that the job needs, and has dropped it."""

    need: str
    reason: str
    is_out_of_reach: bool = False  # so that only another try can tell when it is back


@dataclass
class Save:
    job_id: int
    epoch: int
    checkpoint: bytes


@dataclass
class SaveWeights:
    job_id: int
    weights: bytes


@dataclass
class Load:
    job_id: int


StoreRequest = Save | SaveWeights | Load


class Finished:
    """The child is idle, and will not start the jobs that it has not ended."""


@dataclass
class CannotStart:
    """One job has failed. The child stays only to see whether its like fail in the same way."""

    job_id: int
    error: str
    is_own: bool


@dataclass
class Failed:
    """The child has gone, or is about to."""

    error: str
    worth_retrying: bool = False
    job_id: int | None = None  # if one job's code raised it
    eager_kind: str | None = None  # if replaying that kind of job is what failed
    is_blameless: bool = False  # if no job answers for it, as for a plug-in's import
    is_own: bool = False  # if its own code is at fault, and not the machine or the data
