"""Trains a cohort in the child. Each turn has one job, or as many as can share a GPU."""

import logging
import sys
import time
import traceback
import warnings
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch

from app.plugins.loader import LibraryChangedError, describe_error
from optbench.schema.job import JobSpec
from optbench.schema.job_results import Environment
from optim.registry import recipes
from workers import messages, output
from workers.child.link import Link, Stopped
from workers.child.plugins import JobPlugins, needs_of
from workers.training.errors import (
    Obstacle,
    ReplayError,
    TrainingError,
    Unavailable,
    is_out_of_memory,
)
from workers.training.run import Run
from workers.training.stepping.rehearsal import Rehearsed

log = logging.getLogger("optbench")
CHECKPOINT_SHARE = 0.05  # of the time, at most
TORCH = Path(torch.__file__).parent


class Member(NamedTuple):
    job: messages.Job
    run: Run
    resumed: bool


class Turns:
    def __init__(
        self, cohort: messages.Train, link: Link, plugins: JobPlugins, device: str, threads: int
    ) -> None:
        self._cohort, self._link, self._plugins = cohort, link, plugins
        self._device, self._threads = device, threads
        self._waiting = list(cohort.jobs)
        self._current = cohort.jobs[0]  # whose code is running
        self._has_begun = False  # whether the first job of this turn has been built
        self._unavailable: dict[str, str] = {}  # by need, so that the cohort tries each only once

    def run(self) -> messages.Finished | messages.Failed:
        try:
            while self._waiting:
                self._plugins.begin_turn(self._cohort.skipped_modules)
                self._take_turn()
        except ReplayError as error:
            return messages.Failed(str(error), eager_kind=self._kind(self._current))
        except (Exception, SystemExit) as error:
            if cause := self._plugins.blame_on_import(error):
                return messages.Failed(describe_error(cause))
            failure, raised = describe_failure(error, self._current.id), repr(error)
            alike = self._waiting if isinstance(error, TrainingError) else self._with_same_code()
        else:
            return messages.Finished()
        if self._has_begun or not failure.job_id:
            return failure
        return self._fail_alike(list(alike), failure, raised)

    def _with_same_code(self) -> list[messages.Job]:
        needs = needs_of(JobSpec(**self._current.spec))
        return [job for job in self._waiting if needs_of(JobSpec(**job.spec)) == needs]

    def _fail_alike(
        self, jobs: list[messages.Job], failure: messages.Failed, raised: str
    ) -> messages.Failed:
        """Fail the trials that share this error now, to avoid a restart for each.

        The error may have damaged this process, so any other job goes back untrained.
        """
        for job in jobs:
            self._link.send(messages.CannotStart(self._current.id, failure.error, failure.is_own))
            self._plugins.begin_turn(self._cohort.skipped_modules)
            try:
                self._build(job, beside=[])
            except (Exception, SystemExit) as error:
                if repr(error) == raised:
                    output.label(job.id, "repeat")
                    _print_traceback(error)
                    continue
            return messages.Failed(failure.error, is_blameless=True)
        return replace(failure, job_id=self._current.id)

    def _take_turn(self) -> None:
        if members := self._admit():
            lane = members[0].run.lane
            training = [(member.job, self._train(member, len(members))) for member in members]
            del members  # so that each run is freed as it ends
            while training:
                training = [(job, steps) for job, steps in training if self._advance(job, steps)]
            if lane:
                lane.release_memory()

    def _admit(self) -> list[Member]:
        """Build the next job, and the others that can share its device and fit in memory."""
        self._has_begun = False
        first = self._build(self._waiting[0], beside=[])
        self._has_begun = True
        if not (first and first.run.lane and first.run.can_share):
            return [first] if first else []
        members, spare = [first], first.run.lane.spare_bytes()
        for job in [job for job in self._waiting if self._can_join(job, first.job)]:
            sizes = [member.run.rehearsed.reserved_bytes for member in members]
            if sum(sizes) + max(sizes) > spare:
                break
            if member := self._build(job, beside=members):
                members.append(member)
        return members

    def _can_join(self, job: messages.Job, first: messages.Job) -> bool:
        """Tell whether a job's whole step can be replayed, on the data and model of `first`."""
        is_alike = all(job.spec[name] == first.spec[name] for name in ("dataset", "model"))
        recipe = recipes().get(job.spec["optimizer"])
        is_captured = job.spec["implementation"] == "fused" and recipe and recipe.capturable
        if not (is_alike and is_captured):
            return False
        is_missing = self._plugins.missing(needs_of(JobSpec(**job.spec)), self._cohort.data_dir)
        return not is_missing and self._kind(job) not in self._cohort.eager_kinds

    def _kind(self, job: messages.Job) -> str:
        """Name the kind of job, for the choice to replay. An edited plug-in is a new kind."""
        spec = JobSpec(**job.spec)
        sources = " ".join(code[:8] for code in self._plugins.fingerprints(spec).values())
        details = f"{spec.implementation} {sources}".strip()
        return f"{spec.model} in {spec.precision} with {spec.optimizer} ({details})"

    def _build(self, job: messages.Job, beside: list[Member]) -> Member | None:
        """Set up a job's run. Returns None if it was stopped, passed over or reused."""
        self._waiting.remove(job)
        self._turn_to(job)
        warnings.simplefilter("default", append=True)  # so that an earlier job's are shown again
        link, cohort = self._link, self._cohort
        spec = JobSpec(**job.spec)

        def new_run() -> Run:
            sources = self._plugins.use(spec, cohort.superseded)
            run = Run(
                spec,
                device=self._device,
                threads=self._threads,
                data_dir=cohort.data_dir,
                cache_dir=cohort.cache_dir,
                on_stage=lambda name: link.send(messages.Stage(job.id, name)),
                tick=partial(link.tick, job.id),
                lane_number=None if self._kind(job) in cohort.eager_kinds else len(beside),
                data=beside[0].run.data if beside else None,
                is_trial=job.is_trial,
                around_rehearsal=self._label_rehearsal,
                last_checkpoint=lambda: link.load_checkpoint(job.id),
            )
            run.environment.fingerprints.update(sources)
            return run

        try:
            link.tick(job.id)
            if self._pass_over(job.id, spec):
                return None
            link.send(messages.Stage(job.id, "starting"))
            run = new_run()
            for source_id, environment in job.offers.items():
                if run.environment.would_repeat(Environment(**environment)):
                    link.send(messages.Reused(job.id, source_id))
                    return None
            fits = job.checkpoint_fingerprints == run.environment.fingerprints
            if not (fits and (checkpoint := link.load_checkpoint(job.id))):
                return Member(job, run, resumed=False)
            try:
                run.restore(checkpoint)
            except Exception as error:
                if is_out_of_memory(error):
                    raise
                log.warning("the checkpoint cannot be loaded, so the job starts afresh: %s", error)
                return Member(job, new_run(), resumed=False)
            return Member(job, run, resumed=True)
        except Stopped:
            link.send(messages.Ended(job.id, "cancelled"))
        except Unavailable as error:
            self._unavailable[f"dataset {spec.dataset.lower()}"] = str(error)
            self._pass_over(job.id, spec)
        return None

    def _turn_to(self, job: messages.Job) -> None:
        """Make this the job that errors and output belong to."""
        self._current = job
        output.label(job.id)

    def _label_rehearsal(self, rehearse: Callable[[], Rehearsed]) -> Rehearsed:
        output.label(self._current.id, "rehearsal")
        rehearsed = rehearse()
        output.label(self._current.id)
        return rehearsed

    def _pass_over(self, job_id: int, spec: JobSpec) -> bool:
        """Report the first thing that the job needs and this process lacks, if there is any."""
        needs = needs_of(spec)
        output.label(job_id, "imports")
        lacks = self._unavailable | self._plugins.missing(needs, self._cohort.data_dir)
        output.label(job_id)
        if need := next((need for need in needs if need in lacks), None):
            is_out_of_reach = need in self._unavailable
            self._link.send(messages.PassedOver(job_id, need, lacks[need], is_out_of_reach))
        return bool(need)

    def _advance(self, job: messages.Job, steps: Iterator[bool]) -> bool:
        """Train a job until it yields. Returns False once it has ended."""
        if job is not self._current:
            self._turn_to(job)
        return next(steps, False)

    def _train(self, member: Member, sharers: int) -> Iterator[bool]:
        """Train a job and report on it. Yields wherever another job may take a turn."""
        (job, run, resumed), send = member, self._link.send
        if sharers > 1:
            run.share()
        send(messages.Started(job.id, run.environment.model_dump(), resumed))
        interval = self._cohort.checkpoint_seconds
        due = time.monotonic() + interval
        try:
            for epoch in run.progress():
                if epoch:
                    trace = run.trace.model_dump() if run.trace else None
                    send(messages.EpochDone(job.id, epoch.model_dump(), trace))
                    if run.diverged or epoch.epoch >= (job.stop_after or run.spec.epochs):
                        break
                    if (start := time.monotonic()) >= due:
                        self._save(job.id, run)
                        now = time.monotonic()
                        pause = sharers * (now - start) / CHECKPOINT_SHARE if interval else 0
                        due = now + max(interval, pause)
                if sharers > 1:
                    yield True
        except Stopped:
            send(messages.Ended(job.id, "cancelled"))
        else:
            if run.spec.keep_weights and not run.diverged:
                self._link.save(job.id, None, run.write_weights)
            send(messages.Ended(job.id, "diverged" if run.diverged else "succeeded"))

    def _save(self, job_id: int, run: Run) -> None:
        try:
            self._link.save(job_id, run.finished_epochs, run.write_checkpoint)
        except Exception as error:
            log.warning("no checkpoint can be taken, and training goes on without: %s", error)


def _print_traceback(error: BaseException) -> None:
    """Print an error for the job's log, unless it is our own and its message says it all."""
    is_ours = isinstance(error, TrainingError | LibraryChangedError)
    if not is_ours or (error.__cause__ and not isinstance(error.__cause__, TrainingError)):
        traceback.print_exception(error, file=sys.__stderr__)


def describe_failure(error: BaseException, job_id: int | None = None) -> messages.Failed:
    """Say what went wrong, whose fault it is, and whether another try could help."""
    _print_traceback(error)
    if isinstance(error, TrainingError):
        return messages.Failed(str(error), job_id=job_id, is_own=not isinstance(error, Obstacle))
    if isinstance(error, LibraryChangedError):
        return messages.Failed(str(error), is_blameless=True)
    summary = f"{type(error).__name__}: {error}"
    if is_out_of_memory(error):
        # Another process may have held the memory, so a later try can succeed.
        return messages.Failed(f"Out of memory; try a smaller batch_size. {summary}", True)
    # The line to mend is the one that called torch.
    frames = traceback.extract_tb(error.__traceback__)
    frame = [each for each in frames if not Path(each.filename).is_relative_to(TORCH)][-1]
    message = f"{summary} ({Path(frame.filename).name}, line {frame.lineno})"
    # A device's error may be its own fault, or that of any job that has work queued on it.
    if isinstance(error, torch.AcceleratorError):
        return messages.Failed(message, worth_retrying=True)
    return messages.Failed(message, job_id=job_id, is_own=True)
