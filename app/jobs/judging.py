"""Diagnoses a stored job, and stores its diagnosis and summary when it ends."""

from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from app.boards import board_rows
from app.database.engine import Now, Row
from app.database.tables import jobs as job_table
from app.findings import Baseline, diagnose
from app.findings.divergence import explain
from app.identity import baseline_key, work_key
from app.jobs import checkpoints, job_rows
from app.jobs.repeats import settle_version
from app.ranking.summary import SUMMARY, Problem, Summary, summarise, summarise_failure
from app.studies import study_rows
from optbench.schema.findings import Diagnosis
from optbench.schema.job import JobSpec
from optbench.schema.job_results import ACTIVE, Environment
from optbench.schema.measures import Epoch

DEFAULT_BASELINES = 5
_BASELINES = (
    job_table.select()
    .where(job_table.c.baseline_key == sa.bindparam("key"), job_table.c.id < sa.bindparam("job_id"))
    .order_by(job_table.c.id.desc())
    .limit(DEFAULT_BASELINES)
)


def default_baselines(connection: sa.Connection, job: Row) -> Sequence[Row]:
    """Find the latest earlier runs of the same spec that ran alike and were not flagged."""
    if not job.environment:
        return []
    return connection.execute(_BASELINES, {"key": _baseline_key(job), "job_id": job.id}).all()


def judge(
    connection: sa.Connection, job: Row, epochs: list[Epoch], others: Sequence[Row], status: str
) -> Diagnosis:
    """Diagnose a job's epochs, with the jobs in `others` as its baselines."""
    their_epochs = job_rows.epochs_by_job(connection, [row.id for row in others]) if others else {}
    baselines = [
        Baseline(
            str(row.id),
            _on_one_machine(row, their_epochs[row.id]),
            Environment.model_validate(row.environment),
            JobSpec(**row.spec),
        )
        for row in others
    ]
    # A trial that was stopped for exploding counts as diverged, but has a finite evaluation.
    scores = (score for e in epochs[-1:] for score in (e.test_accuracy, e.test_loss, e.val_loss))
    is_finite = any(score is not None for score in scores)
    diagnosis = diagnose(
        _on_one_machine(job, epochs),
        environment=Environment.model_validate(job.environment) if job.environment else None,
        diverged=status == "diverged" and not is_finite,
        ended=status == "succeeded" or (status == "diverged" and is_finite),
        spec=JobSpec(**job.spec) if others else None,
        baselines=baselines,
    )
    return explain(diagnosis, epochs, JobSpec(**job.spec))


def close(connection: sa.Connection, job: Row, status: str, error: str | None = None) -> None:
    """End a job with `status`, and store what boards and studies need of it."""
    checkpoints.drop(connection, job.id, keep=checkpoints.WEIGHTS if status == "succeeded" else "")
    job_rows.update(
        connection,
        job.id,
        **_conclude(connection, settle_version(connection, job, status), status),
        status=status,
        error=error,
        stage=None,
        checkpoint_key=None,
        checkpoint_epoch=None,
        finished_at=Now(),
    )


def withdraw(connection: sa.Connection, rows: Sequence[Row]) -> None:
    """Set a study's jobs aside, and cancel those that have not ended."""
    for row in rows:
        if row.status in ACTIVE and (job := job_rows.find(connection, row.id, lock=True)):
            close(connection, job, "cancelled")
    study_rows.set_aside(connection, [row.id for row in rows])


def _conclude(connection: sa.Connection, job: Row, status: str) -> dict[str, Any]:
    """Return the columns that a job gains by ending with `status`, and add it to its board."""
    epochs = job_rows.read_epochs(connection, job.id)
    diverged = status == "diverged"
    if job.reused_from:
        diagnosis = Diagnosis.model_validate(job.diagnosis)
    else:
        diagnosis = judge(connection, job, epochs, default_baselines(connection, job), status)
    columns: dict[str, Any] = {"diagnosis": diagnosis.model_dump(mode="json")}
    is_seed = job.search is not None and job.rung is None
    if not (status in ("succeeded", "diverged") or (job.own_fault and is_seed and job.environment)):
        return columns
    spec, environment = JobSpec(**job.spec), Environment(**job.environment)
    if job.own_fault:
        failure = summarise_failure(job.id, spec, environment, job.search_key)
        columns["summary"] = SUMMARY.dump_json(failure).decode()
        return columns | _join_board(connection, job, spec, environment)
    summary = sum_up(job, spec, environment, epochs, diagnosis, diverged)
    columns["summary"] = SUMMARY.dump_json(summary).decode()
    if job.timed_from == 1:  # a run that moved to other hardware cannot be reused
        columns["work_key"] = work_key(spec, job.stop_after)
    if not (diverged or job.reused_from) and set(summary.findings) <= {"overfitting"}:
        columns["baseline_key"] = _baseline_key(job)
    return columns | _join_board(connection, job, spec, environment)


def sum_up(
    job: Row,
    spec: JobSpec,
    environment: Environment,
    epochs: list[Epoch],
    diagnosis: Diagnosis,
    diverged: bool,
) -> Summary:
    """Sum up a job that has run to its end, or diverged."""
    ranked = _on_one_machine(job, epochs)
    if spec.trace_every:  # the clock stops for a reading, but the caches still feel it
        ranked = [epoch.model_copy(update={"seconds": None}) for epoch in ranked]
    return summarise(
        job.id,
        spec,
        environment,
        ranked,
        diagnosis.findings,
        diverged=diverged,
        tuning_trials=job.tuning_trials,
        search_key=job.search_key,
    )


def _join_board(
    connection: sa.Connection, job: Row, spec: JobSpec, environment: Environment
) -> dict[str, Any]:
    """Add a job to its board, and return the columns that say so.

    Tuning trials and checks stay off it, as does a seed whose search ran on other code or data.
    """
    tuned_on = study_rows.tuned_on(connection, job) if job.search_key else None
    if job.rung is not None or job.checks or tuned_on not in (None, environment.fingerprints):
        return {}
    problem = Problem.of(spec, environment)
    return {"board_key": problem.key, "board_version": board_rows.add_job(connection, problem)}


def _baseline_key(job: Row) -> str:
    return baseline_key(JobSpec(**job.spec), job.stop_after, Environment(**job.environment))


def _on_one_machine(job: Row, epochs: list[Epoch]) -> list[Epoch]:
    """Drop the timings from before a change of hardware or launch, which would mislead."""
    forgotten = {"seconds", "phases", "evidence"}
    return [
        epoch if epoch.epoch >= job.timed_from else Epoch(**epoch.model_dump(exclude=forgotten))
        for epoch in epochs
    ]
