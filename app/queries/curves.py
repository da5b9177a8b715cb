"""Entries' learning curves, with a band across seeds."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from statistics import fmean
from typing import Annotated, Any, NamedTuple

import numpy as np
import sqlalchemy as sa
from pydantic import BaseModel, ConfigDict, Field

from app.analysis.ranking.entrants import Entrants
from app.analysis.ranking.scores import Conditions, Pool, pool_by_entry
from app.analysis.ranking.statistics import Interval
from app.analysis.summary import SUMMARY, Problem, Summary
from app.errors import NotFoundError, QueryError
from app.lifecycle.backend import Backend
from app.queries.common import parse_id
from app.spec import JobSpec
from app.spec.fields import IgnoreCase, Text
from app.spec.metrics import EpochMetric, why_unavailable
from app.store import tables

MAX_CURVES = 20
MAX_POINTS = 100
MAX_SEEDS = 100
EPOCH_BUDGET = 100_000  # long runs get fewer seeds, so that a request reads about this many epochs


class CurveFilter(BaseModel):
    model_config = ConfigDict(extra="forbid")

    board: Text = Field(description="A board's key.")
    entry: list[Text] = Field(min_length=1, max_length=MAX_CURVES, description="Entries' keys.")
    measure: Annotated[EpochMetric | None, IgnoreCase] = Field(
        None, description="The objective by default."
    )
    hardware: Text | None = Field(None, description="Whose times count; the most used by default.")
    study: Text | None = Field(None, description="Count only this study's jobs.")


class Point(Interval):
    epoch: int
    seconds: float | None = Field(description="Training time so far: the timed seeds' mean.")


class Curve(BaseModel):
    entry: str
    spec: JobSpec = Field(description="Of its first job.")
    seeds: int = Field(description=f"How many are drawn: at most the latest {MAX_SEEDS}.")
    omitted_seeds: int
    diverged_seeds: int = Field(description="They count as chance from where they diverged.")
    timed_seeds: int = Field(description="Whole, undisturbed, native runs on the hardware.")
    points: list[Point] = Field(description=f"At most {MAX_POINTS}, evenly spaced.")


class Curves(BaseModel):
    measure: EpochMetric
    hardware: str | None
    curves: list[Curve] = Field(description="In the order asked for, less any that are not there.")


class History(NamedTuple):
    """One job's measure and training seconds, epoch by epoch."""

    values: list[float | None]
    seconds: list[float]


def read_curves(backend: Backend, wanted: CurveFilter) -> Curves:
    with backend.database.read() as connection:
        problem = _problem(connection, wanted.board)
        measure = wanted.measure or problem.objective
        if lacking := why_unavailable(measure, problem.objective):
            raise QueryError(lacking, "measure")
        pools = _pools(connection, problem, wanted)
        hardware = wanted.hardware or next(iter(Entrants(pools).hardware_by_use()), None)
        curves = []
        for pool in pools:
            seeds = min(MAX_SEEDS, max(5, EPOCH_BUDGET // (len(pools) * pool.problem.epochs)))
            curves.append(_curve(connection, pool, measure, hardware, seeds))
    return Curves(measure=measure, hardware=hardware, curves=curves)


def _problem(connection: sa.Connection, key: str) -> Problem:
    if problem := connection.scalar(sa.select(tables.boards.c.problem).filter_by(key=key)):
        return Problem(**problem)
    raise NotFoundError(f"there is no board {key[:70]!r}")


def _pools(connection: sa.Connection, problem: Problem, wanted: CurveFilter) -> list[Pool]:
    summary = tables.jobs.c.summary
    query = sa.select(summary).filter_by(board_key=wanted.board)
    if wanted.study:
        query = query.filter_by(study_id=parse_id("study", wanted.study))
    # Searching the text spares parsing the summaries of the whole board.
    query = query.where(sa.or_(*(summary.contains(key, autoescape=True) for key in wanted.entry)))
    pools = pool_by_entry(problem, map(SUMMARY.validate_json, connection.scalars(query)))
    return [pools[key] for key in dict.fromkeys(wanted.entry) if key in pools]


def _curve(
    connection: sa.Connection, pool: Pool, measure: EpochMetric, hardware: str | None, seeds: int
) -> Curve:
    problem = pool.problem
    drawn = _latest(pool, seeds)
    whole = (run for run in pool.runs if hardware and run.hardware == hardware and not run.diverged)
    timed = _latest(Pool(problem, whole), seeds)
    histories = _histories(connection, drawn + timed, measure)
    elapsed = [list(accumulate(histories[run.job_id].seconds)) for run in timed]
    points = []
    for epoch in np.linspace(1, problem.epochs, min(problem.epochs, MAX_POINTS), dtype=int):
        so_far = [_as_of(run, histories[run.job_id], measure, epoch) for run in drawn]
        interval = Pool(problem, so_far).interval(measure, Conditions())
        seconds = fmean(each[epoch - 1] for each in elapsed) if elapsed else None
        if interval.mean is not None:
            points.append(Point(**dict(interval), epoch=epoch, seconds=seconds))
    first = pool.runs[0]
    return Curve(
        entry=first.entry,
        spec=connection.scalar(sa.select(tables.jobs.c.spec).filter_by(id=first.job_id)),
        seeds=len(drawn),
        omitted_seeds=len(pool.by_seed) - len(drawn),
        diverged_seeds=sum(run.diverged for run in drawn),
        timed_seeds=len(timed),
        points=points,
    )


def _latest(pool: Pool, count: int) -> list[Summary]:
    return sorted(pool.by_seed.values(), key=lambda run: run.job_id)[-count:]


def _histories(
    connection: sa.Connection, runs: Sequence[Summary], measure: EpochMetric
) -> dict[int, History]:
    epochs = tables.epochs.c
    query = sa.select(epochs.job_id, epochs[measure], epochs.seconds)
    query = query.where(epochs.job_id.in_({run.job_id for run in runs}))
    histories: dict[int, History] = defaultdict(lambda: History([], []))
    for job_id, value, seconds in connection.execute(query.order_by(epochs.job_id, epochs.epoch)):
        histories[job_id].values.append(value)
        histories[job_id].seconds.append(seconds or 0)
    return histories


def _as_of(run: Summary, history: History, measure: EpochMetric, epoch: int) -> Summary:
    """The run as if it had ended at `epoch`, so that the board's own scoring applies to it."""
    if epoch >= len(history.values):
        return run
    reading: dict[str, Any] = {measure: history.values[epoch - 1]}
    return replace(run, diverged=False, **reading)
