"""Reads jobs, their results and the workers that hold them."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence

import sqlalchemy as sa

from app.database import lookups
from app.database.backend import Backend
from app.database.engine import Row
from app.database.lookups import fetch_page, parse_id
from app.database.tables import jobs as table
from app.digest import digest
from app.errors import ConflictError, NotFoundError
from app.jobs import checkpoints, job_rows, worker_rows
from app.jobs.judging import default_baselines, judge
from app.jobs.routing import Router
from optbench.schema.catalog import Worker, WorkerList
from optbench.schema.findings import Diagnosis
from optbench.schema.job import JobSpec
from optbench.schema.job_results import Environment, Job, JobFilter, JobList, Results


def describe(backend: Backend, connection: sa.Connection, rows: Sequence[Row]) -> list[Job]:
    """Turn rows into the API's jobs, with the reason why each queued one waits."""
    router = Router(backend, connection) if any(row.status == "queued" for row in rows) else None
    described = []
    for row in rows:
        fields = row._asdict() | dict(Environment(**row.environment) if row.environment else {})
        if row.diagnosis:
            fields["regression"] = row.diagnosis["regression"]
            fields["finding_kinds"] = [finding["kind"] for finding in row.diagnosis["findings"]]
        described.append(Job(**fields, waiting=router.why_waiting(row) if router else None))
    return described


def read_job(backend: Backend, job_id: int) -> Job:
    with backend.database.read() as connection:
        return describe(backend, connection, [job_rows.get(connection, job_id)])[0]


def list_jobs(backend: Backend, wanted: JobFilter) -> JobList:
    equal = {
        "model": wanted.model and wanted.model.lower(),
        "optimizer": wanted.optimizer and wanted.optimizer.lower(),
        "precision": wanted.precision,
        "label_digest": None if wanted.label is None else digest(wanted.label),
        "study_id": wanted.study and parse_id("study", wanted.study),
    }
    query = table.select().filter_by(**{name: value for name, value in equal.items() if value})
    if wanted.dataset:
        query = query.filter_by(dataset=wanted.dataset.lower())
    if wanted.status:
        query = query.where(table.c.status.in_(wanted.status))
    if wanted.finding:  # a quote inside a message is escaped, so only a finding's kind matches
        diagnosis = sa.cast(table.c.diagnosis, sa.Text)
        kinds = (diagnosis.contains(f'"kind": "{kind}"') for kind in wanted.finding)
        query = query.where(sa.or_(*kinds))
    if wanted.regression is not None:
        query = query.where(table.c.diagnosis["regression"].as_boolean() == wanted.regression)
    with backend.database.read() as connection:
        if part := wanted.label_contains:
            query = query.where(lookups.containing(connection, lookups.OF_JOBS, part))
        rows, next_offset = fetch_page(connection, query.order_by(table.c.id.desc()), wanted)
        return JobList(jobs=describe(backend, connection, rows), next_offset=next_offset)


def read_results(backend: Backend, job_id: int, baseline_id: int | None = None) -> Results:
    """Read a job's epochs and diagnosis. It is judged afresh if it has none, or has a baseline."""
    with backend.database.read() as connection:
        job = job_rows.get(connection, job_id)
        epochs = job_rows.read_epochs(connection, job_id)
        if job.diagnosis and not baseline_id:
            diagnosis = Diagnosis.model_validate(job.diagnosis)
        else:
            others = (
                [_baseline(connection, baseline_id)]
                if baseline_id
                else default_baselines(connection, job)
            )
            diagnosis = judge(connection, job, epochs, others, job.status)
    environment = Environment(**job.environment) if job.environment else None
    return Results(
        id=job.id,
        status=job.status,
        emulated=environment and environment.emulated,
        objective=environment and environment.objective,
        epochs=epochs,
        **dict(diagnosis),
    )


def read_weights(backend: Backend, job_id: int) -> tuple[int, Iterator[bytes]]:
    """Return the size of a job's weights, and their parts. A deletion cuts the parts short."""

    def parts() -> Iterator[bytes]:
        for number in itertools.count():
            with backend.database.read() as connection:  # a slow reader must not keep one open
                data = checkpoints.read_part(connection, job_id, checkpoints.WEIGHTS, number)
            if not data:
                return
            yield data

    with backend.database.read() as connection:
        job = job_rows.get(connection, job_id)
        if not JobSpec(**job.spec).keep_weights:
            raise NotFoundError(f"job {job_id} has no weights: it did not set keep_weights")
        if job.status != "succeeded":
            raise ConflictError(f"job {job_id} has no weights: it is {job.status}")
        return checkpoints.size(connection, job_id, checkpoints.WEIGHTS), parts()


def _baseline(connection: sa.Connection, job_id: int) -> Row:
    job = job_rows.get(connection, job_id)
    if not job.epochs_done:
        raise ConflictError(f"job {job_id} has no epochs, so it cannot be a baseline")
    return job


def list_workers(backend: Backend) -> WorkerList:
    running = sa.select(table.c.worker_id, table.c.id).filter_by(status="running")
    held = defaultdict(list)
    with backend.database.read() as connection:
        rows = worker_rows.every(connection, backend.settings.worker_timeout_seconds)
        for job in connection.execute(
            running.order_by(table.c.stage == job_rows.WAITING, table.c.id)
        ):
            held[job.worker_id].append(job.id)
        queued = job_rows.count_queued(connection)
    described = []
    for row in rows:
        ids = held[row.id]
        state = "silent" if not row.live else "busy" if ids else row.state
        fields = row._asdict() | {
            "state": state,
            "eager": row.eager or {},
            "lacks": row.lacks or {},
        }
        described.append(Worker(**fields, job_id=ids[0] if ids else None, job_ids=ids))
    return WorkerList(workers=described, queued_jobs=queued)
