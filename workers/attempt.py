"""Runs a claimed job or cohort in the child, and records what it reports."""

import logging
import threading
import time
from collections.abc import Collection

import sqlalchemy as sa

from app.children import Message
from app.database import space
from app.database.backend import Backend
from app.studies import study_rows
from optbench.schema.measures import Epoch
from workers import cohort, messages
from workers.child_process import TrainingProcess
from workers.imports import WatchedChild
from workers.lease import Lease, LeaseLostError, persist
from workers.state import WorkerState, disk_problem

log = logging.getLogger("optbench")
POLL_SECONDS = 0.2
STOP_SECONDS = 0.4  # after which a child that runs only stopped jobs is killed
SETUP_PATIENCE = 5  # times the stall limit: a plug-in's loader shows no progress
LOG_SECONDS = 1  # between writes of a running job's log
TIDY_SECONDS = 3  # before the next job; a janitor frees the rest
GATHER_SECONDS = 0.05  # for more reports to share a transaction; the child does not wait
MOST_REPORTS = 100  # in a transaction, which must not delay heartbeats


class Attempt:
    def __init__(
        self,
        backend: Backend,
        leases: list[Lease],
        child: TrainingProcess,
        state: WorkerState,
        stopping: threading.Event,
    ) -> None:
        self._backend, self._child = backend, child
        self._state, self._stopping = state, stopping
        self._watched = WatchedChild(child, state.imports)
        self._first = leases[0].job
        self._held = {lease.job.id: lease for lease in leases}
        # The jobs whose turn has come and that the child has not ended, and whether they train yet.
        self._in_child = {self._first.id: False}
        self._leases = dict(self._held)  # including those that have been let go
        self._logs_due = 0.0
        self._has_stored = False

    def run(self) -> None:
        try:
            outcome = self._follow()
        except Exception as error:
            log.exception("job %d could not be recorded", self._first.id)
            outcome = messages.Failed(f"The worker failed: {type(error).__name__}", True)
        if not isinstance(outcome, messages.Finished):
            self._child.kill()
        self._save_logs()
        if isinstance(outcome, messages.Failed):
            self._blame(outcome)
            if outcome.is_blameless:
                for job_id in self._in_child.keys() & self._held.keys():
                    self._held.pop(job_id).park()
        self._hand_back(self._held.values())
        if self._has_stored:
            self._give_space_back()

    def _give_space_back(self) -> None:
        """Free the checkpoints' space. A client's own worker is stopped as its last job ends."""
        deadline = time.monotonic() + TIDY_SECONDS
        space.tidy(self._backend.database, lambda: time.monotonic() > deadline)

    def _blame(self, failure: messages.Failed) -> bool:
        """Fail or retry the job at fault. Returns False if the failure counts against no job."""
        if culprit := self._find_culprit(failure):
            self._in_child.pop(culprit.job.id, None)
            self._held.pop(culprit.job.id).fail(
                failure.error, failure.worth_retrying, failure.is_own
            )
        return culprit is not None

    def _find_culprit(self, failure: messages.Failed) -> Lease | None:
        """Find the job at fault. If the worker can adapt instead, it does, and blames none."""
        if failure.is_blameless or self._stopping.is_set() or disk_problem(self._backend):
            return None
        if kind := failure.eager_kind:
            log.warning("%s will run eagerly: %s", kind, failure.error)
            self._state.eager[kind] = failure.error
            return None
        suspects = [failure.job_id] if failure.job_id else list(self._in_child)
        if len(suspects) > 1:
            limit = self._state.cohort_limits[self._first.study_id] = len(suspects) // 2
            log.warning(
                "study %d goes on %d at a time: %s", self._first.study_id, limit, failure.error
            )
            return None
        return self._held.get(suspects[0]) if suspects else None

    def _follow(self) -> messages.Finished | messages.Failed | None:
        """Serve the child until its last answer. Returns None if it must simply be killed."""
        self._child.send(self._request())
        # Counted in polls, so that the child is not blamed for time that this process was frozen.
        silence = 0.0
        began = checked = last_wanted = time.monotonic()
        while not self._stopping.is_set():
            reports, message = self._receive()
            is_silent = not (reports or message or self._watched.is_importing)
            silence = silence + POLL_SECONDS if is_silent else 0
            ends = any(isinstance(report, messages.Ended | messages.Reused) for report in reports)
            if (
                ends
                or isinstance(message, messages.CannotStart)
                or time.monotonic() > self._logs_due
            ):
                self._save_logs()  # first, so that whoever sees a job's end finds its log whole
            self._record(reports)
            match message:
                case messages.Finished() | messages.Failed():
                    return message
                case messages.CannotStart(job_id, error, is_own):
                    failure = messages.Failed(error, job_id=job_id, is_own=is_own)
                    if not self._blame(failure):
                        return failure
                case messages.SavePart() | messages.KeepCheckpoint() | messages.LoadPart():
                    self._child.send(messages.Stored(self._use_store(message)))
            if silence > (patience := self._patience()):
                error = (
                    f"The training process hung: no progress for {patience:g} s. "
                    "Raise OPTBENCH_STALL_SECONDS if one step really takes that long."
                )
                self._child.print_stack()
                return messages.Failed(error, worth_retrying=True, is_own=True)
            if (now := time.monotonic()) - checked >= POLL_SECONDS:
                self._review(now - began)
                checked = time.monotonic()
            if not self._in_child or self._in_child.keys() & self._held.keys():
                last_wanted = time.monotonic()
            elif now - last_wanted > STOP_SECONDS and not reports:
                break
        return None

    def _save_logs(self) -> None:
        for job_id, text in self._child.output.take().items():
            if lease := self._leases.get(job_id):
                self._logs_due = time.monotonic() + LOG_SECONDS
                lease.add_output(text)
                try:
                    lease.save_log()
                except sa.exc.SQLAlchemyError as error:
                    log.warning("job %d: log not saved: %s", job_id, type(error).__name__)

    def _request(self) -> messages.Train:
        settings = self._backend.settings
        jobs = [
            messages.Job(
                job.id,
                job.spec,
                job.stop_after,
                job.environment["fingerprints"] if job.checkpoint_key else None,
                self._held[job.id].offers,
                job.rung is not None,
            )
            for job in (lease.job for lease in self._held.values())
        ]
        eager, skipped = set(self._state.eager), self._state.imports.to_skip()
        folders, superseded = (settings.data, settings.cache), self._held[self._first.id].superseded
        interval = settings.checkpoint_seconds
        return messages.Train(jobs, eager, interval, *folders, skipped, superseded)

    def _patience(self) -> float:
        factor = 1 if all(self._in_child.values()) else SETUP_PATIENCE
        return factor * self._backend.settings.stall_seconds

    def _receive(self) -> tuple[list[messages.Report], Message | None]:
        """Take the reports that arrive close together, and any other message that ends them."""
        reports: list[messages.Report] = []
        message = self._watched.receive(POLL_SECONDS)
        due = time.monotonic() + GATHER_SECONDS
        while isinstance(message, messages.Report):
            reports.append(message)
            if len(reports) == MOST_REPORTS:
                return reports, None
            message = self._watched.receive(max(0, due - time.monotonic()))
        return reports, message

    def _record(self, reports: list[messages.Report]) -> None:
        def write(connection: sa.Connection) -> set[int]:
            if self._first.study_id:
                study_rows.lock(connection, self._first.study_id)
            lost = set()
            for report in ours:
                try:
                    _write(self._held[report.job_id], report, connection)
                except LeaseLostError:
                    lost.add(report.job_id)
            return lost

        if ours := [report for report in reports if report.job_id in self._held]:
            self._let_go(persist(self._backend, write))
        for report in reports:
            if isinstance(report, messages.PassedOver):
                self._state.lacks.add(report)
            elif isinstance(report, messages.Ended) and report.job_id in self._held:
                self._state.lacks.note_end(self._held[report.job_id].job)
            if isinstance(report, messages.Ended | messages.Reused | messages.PassedOver):
                self._in_child.pop(report.job_id, None)
                self._held.pop(report.job_id, None)
            else:
                self._in_child[report.job_id] = not isinstance(report, messages.Stage)

    def _use_store(self, request: messages.StoreRequest) -> bytes | None:
        self._has_stored = True
        if not (lease := self._held.get(request.job_id)):
            return None
        try:
            match request:
                case messages.LoadPart(_, number):
                    return lease.load_checkpoint_part(number)
                case messages.SavePart(_, None, number, data):
                    lease.save_weights_part(number, data)
                case messages.SavePart(_, int(epoch), number, data):
                    lease.save_checkpoint_part(epoch, number, data)
                case messages.KeepCheckpoint(_, epoch):
                    lease.keep_checkpoint(epoch)
                    space.tidy(self._backend.database, self._stopping.is_set, shrink=False)
        except LeaseLostError:
            self._let_go({request.job_id})
        return None

    def _review(self, age: float) -> None:
        """Stop the jobs that were cancelled, and give back waiting ones that hold up others."""
        self._let_go(cohort.lost_jobs(self._backend, list(self._held.values())))
        waiting = [lease for job_id, lease in self._held.items() if job_id not in self._in_child]
        lacks = self._state.lacks.reasons
        if waiting and cohort.must_make_way(self._backend, self._first, age, lacks):
            self._let_go({lease.job.id for lease in waiting})
            self._hand_back(waiting)

    def _hand_back(self, leases: Collection[Lease]) -> None:
        def work(connection: sa.Connection) -> None:
            for lease in leases:
                lease.hand_back(connection)

        if leases:
            persist(self._backend, work)

    def _let_go(self, job_ids: set[int]) -> None:
        for job_id in job_ids:
            if job_id in self._in_child:
                log.info("job %d was cancelled or moved", job_id)
            del self._held[job_id]
            self._child.send(messages.Stop(job_id))


def _write(lease: Lease, report: messages.Report, connection: sa.Connection) -> None:
    match report:
        case messages.Stage(_, name):
            lease.set_stage(name, connection)
        case messages.Started(_, environment, resumed):
            lease.begin(environment, resumed, connection)
        case messages.EpochDone(_, epoch, trace):
            lease.record(Epoch(**epoch), connection, trace)
        case messages.Ended(_, status):
            lease.end(status, connection)
        case messages.Reused(_, source_id):
            lease.reuse(source_id, connection)
        case messages.PassedOver():
            lease.park(connection)
