"""Entries' learning curves, with a band across seeds."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import sqlalchemy as sa
from pydantic_core import from_json

from app.boards.leaderboard import labels_of
from app.database import tables
from app.database.backend import Backend
from app.database.lookups import parse_id
from app.errors import NotFoundError, QueryError
from app.ranking.entrants import Entrants
from app.ranking.scores import Conditions, Pool, pool_by_entry
from app.ranking.statistics import Sample
from app.ranking.summary import SUMMARY, Problem, Summary
from optbench.schema.leaderboard import (
    MAX_POINTS,
    MAX_SEEDS,
    Curve,
    CurveFilter,
    Curves,
    Point,
)
from optbench.schema.measures import METRICS, EpochMetric, Interval, why_unavailable

EPOCH_BUDGET = 100_000  # long runs get fewer seeds, so that a request reads about this many epochs


class History(NamedTuple):
    """One job's measure and training seconds, epoch by epoch."""

    values: list[float | None]
    seconds: list[float]


def read_curves(backend: Backend, wanted: CurveFilter) -> Curves:
    with backend.database.read() as connection:
        problem = _problem(connection, wanted.board)
        measure = wanted.measure or problem.objective
        if lacking := why_unavailable(measure, problem.objective, problem.own_metrics):
            raise QueryError(lacking, "measure")
        pools = _pools(connection, problem, wanted)
        hardware = wanted.hardware or next(iter(Entrants(pools).hardware_by_use()), None)
        latest = [pool.runs[-1].job_id for pool in pools]
        labels, curves = {} if wanted.study else labels_of(connection, latest), []
        for pool, job_id in zip(pools, latest, strict=True):
            seeds = min(MAX_SEEDS, max(5, EPOCH_BUDGET // (len(pools) * pool.problem.epochs)))
            curves.append(_curve(connection, pool, measure, hardware, seeds))
            curves[-1].name = labels.get(job_id)
    return Curves(
        measure=measure, hardware=hardware, steps_per_epoch=problem.steps_per_epoch, curves=curves
    )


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
        interval = _interval(problem, drawn, histories, measure, epoch)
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
        untrained=_untrained(connection, problem, drawn, measure),
        points=points,
    )


def _untrained(
    connection: sa.Connection, problem: Problem, runs: Sequence[Summary], measure: EpochMetric
) -> float | None:
    if measure not in problem.metrics:
        return None
    jobs, metric = tables.jobs.c, METRICS[measure]
    query = sa.select(jobs.environment["initial_loss"].as_float())
    query = query.where(jobs.id.in_([run.job_id for run in runs]))
    losses = connection.scalars(query) if metric.unit == "loss" else ()
    return fmean([each for each in losses if each is not None] or [problem.untrained_score(metric)])


def _latest(pool: Pool, count: int) -> list[Summary]:
    return sorted(pool.by_seed.values(), key=lambda run: run.job_id)[-count:]


def _histories(
    connection: sa.Connection, runs: Sequence[Summary], measure: EpochMetric
) -> dict[int, History]:
    epochs = tables.epochs.c
    query = sa.select(epochs.job_id, sa.cast(epochs.measures, sa.Text))
    query = query.where(epochs.job_id.in_({run.job_id for run in runs}))
    histories: dict[int, History] = defaultdict(lambda: History([], []))
    for job_id, text in connection.execute(query.order_by(epochs.job_id, epochs.epoch)):
        measures = from_json(text)  # several times as fast as the json module
        histories[job_id].values.append(measures.get(measure))
        histories[job_id].seconds.append(measures["seconds"] or 0)
    return histories


def _interval(
    problem: Problem, runs: list[Summary], histories: dict[int, History], measure: str, epoch: int
) -> Interval:
    if measure in problem.metrics:
        so_far = [_as_of(run, histories[run.job_id], measure, epoch) for run in runs]
        return Pool(problem, so_far).interval(measure, Conditions())
    readings = {run.seed: histories[run.job_id].values[epoch - 1 : epoch] for run in runs}
    values = {seed: value for seed, own in readings.items() for value in own if value is not None}
    return Sample(values).interval() if values else Interval()


def _as_of(run: Summary, history: History, measure: EpochMetric, epoch: int) -> Summary:
    """Cut a run short at `epoch`, so that the board's own scoring applies to it there."""
    if epoch >= len(history.values):
        return run
    reading: dict[str, Any] = {measure: history.values[epoch - 1]}
    return replace(
        run, diverged=False, **reading if measure in METRICS else {"own_scores": reading}
    )
