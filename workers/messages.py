"""What a supervisor and its training child say to each other."""

import signal
from dataclasses import field
from pathlib import Path
from typing import Any

from app.children import Message

PRINT_STACK = signal.SIGUSR2  # a signal, since a child that hangs reads no message

# Specs, environments and epochs travel as plain dicts, so that this module imports at once.


class Job(Message):
    """One of the jobs in a `Train`."""

    id: int
    spec: dict[str, Any]
    stop_after: int | None = None
    checkpoint_fingerprints: dict[str, str] | None = None  # None if it has no checkpoint
    offers: dict[int, dict[str, Any]] = field(default_factory=dict)  # finished runs' environments
    is_trial: bool = False  # so that it skips the test set, and stops once it is plainly lost


class Train(Message):
    """Asks for one job, or a cohort of trials. The last answer is `Finished` or `Failed`."""

    jobs: list[Job]
    eager_kinds: set[str]  # the kinds of job that must not be replayed
    checkpoint_seconds: float
    data_dir: Path
    cache_dir: Path
    skipped_modules: dict[str, str] = field(default_factory=dict)  # with their errors
    superseded: set[str] = field(default_factory=set)  # fingerprints whose runs did not repeat


class Check(Message):
    """Asks an idle child to import every plug-in. It answers with `Ready`."""


class Recheck(Message):
    """Asks an idle child to look for these needs. Its answer, `Missing`, shows that it works."""

    needs: list[str]  # such as "optimizer mine"
    data_dir: Path
    skipped_modules: dict[str, str]


class Stop(Message):
    """Ends the job at its next step, or before its first."""

    job_id: int


class Stored(Message):
    """Answers a `StoreRequest`. Training waits for it, which keeps its timings clean."""

    data: bytes | None = None  # the part to load, unless the checkpoint has no more


class Ready(Message):
    plugins: list[str]
    plugin_errors: dict[str, str]


class Missing(Message):
    reasons: dict[str, str]  # for each of those needs that it still lacks


class Alive(Message):
    """Sent a few times a second while training makes progress."""


class Report(Message):
    """Something to record about one job."""

    job_id: int


class Stage(Report):
    name: str  # "starting" when the job's turn comes


class Started(Report):
    environment: dict[str, Any]
    resumed: bool


class EpochDone(Report):
    epoch: dict[str, Any]
    trace: dict[str, Any] | None = None


class Ended(Report):
    status: str  # succeeded, diverged or cancelled


class Reused(Report):
    """Ends a job without training, because it would only repeat one of its `offers`."""

    source_id: int


class PassedOver(Report):
    """The child lacks something that the job needs, and has dropped it."""

    need: str
    reason: str
    is_out_of_reach: bool = False  # if only running a job can show that it is back


class SavePart(Message):
    job_id: int
    epoch: int | None  # of a checkpoint, or None for the final weights
    number: int
    data: bytes


class KeepCheckpoint(Message):
    """Follows the last part of a checkpoint, which then replaces the one before."""

    job_id: int
    epoch: int


class LoadPart(Message):
    job_id: int
    number: int


StoreRequest = SavePart | KeepCheckpoint | LoadPart


class Finished(Message):
    """The child is idle, and will not start the jobs that it has not ended."""


class CannotStart(Message):
    """One job has failed. The child stays only to see whether similar jobs fail the same way."""

    job_id: int
    error: str
    is_own: bool


class Failed(Message):
    """The child has gone, or is about to."""

    error: str
    worth_retrying: bool = False
    job_id: int | None = None  # if one job's code raised it
    eager_kind: str | None = None  # if replaying that kind of job is what failed
    is_blameless: bool = False  # if it counts against no job, as with a plug-in's import
    is_own: bool = False  # if the job's code is at fault, and not the machine or the data
