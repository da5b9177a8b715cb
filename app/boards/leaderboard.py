"""Boards of entries that can be compared fairly."""

import threading
from collections import Counter, OrderedDict
from collections.abc import Collection, Mapping, Sequence
from functools import cache, partial
from typing import Any

import sqlalchemy as sa

from app.boards import board_rows
from app.database import tables
from app.database.engine import Database, Row
from app.database.lookups import fetch_page
from app.errors import QueryError
from app.ranking.comparisons import ALPHA
from app.ranking.entrants import Entrants
from app.ranking.order import Ranking, Standing
from app.ranking.overall import Costs, best_costs, profile
from app.ranking.scores import Conditions, pool_by_entry
from app.ranking.summary import Algorithm, Problem
from app.studies import study_rows
from app.studies.results.searched import searched_fields
from optbench.schema.job import JobSpec
from optbench.schema.leaderboard import (
    MAX_LISTED_JOBS,
    Board,
    BoardFilter,
    Entry,
    EntryFilter,
    Leaderboard,
    ProfileScore,
    Scoring,
)
from optbench.schema.measures import (
    SCORED,
    Objective,
    OwnMetrics,
    RankBy,
)

MAX_CACHED_JOBS = 200_000
MAX_CACHED_PAGES = 16  # for each board


Page = tuple[Board, Costs]


def check_scoring(
    scoring: Scoring, objectives: Sequence[Objective], owns: Sequence[OwnMetrics | None]
) -> None:
    if objection := scoring.objection(objectives, owns):
        raise QueryError(*objection)


def rank(
    entrants: Entrants,
    scoring: Scoring,
    objective: Objective,
    whole: Entrants | None = None,
    alpha: float = ALPHA,
) -> Ranking:
    """Rank with the scoring's defaults. A filter does not move the `whole` board's target."""
    hardware = scoring.hardware or next(iter(entrants.hardware_by_use()), None)
    target = (whole or entrants).default_target() if scoring.target is None else scoring.target
    conditions = Conditions(target, hardware)
    return Ranking(entrants, scoring.rank_by or objective, conditions, alpha)


def labels_of(connection: sa.Connection, job_ids: Collection[int]) -> dict[int, str]:
    """Name the jobs whose studies gave their entries a label, with any unusual precision."""
    jobs, plan_of = tables.jobs.c, cache(partial(study_rows.plan_of, connection))
    query = sa.select(jobs.id, jobs.study_id, jobs.entry, jobs.precision)
    return {
        job.id: label if job.precision == "fp32" else f"{label} {job.precision}"
        for job in connection.execute(query.where(jobs.id.in_(job_ids))).all()
        if job.study_id and (label := plan_of(job.study_id).entries[job.entry].label)
    }


class CachedBoard:
    """A board's pools as of one version, and the pages made from them."""

    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self._version = self.job_count = 0
        self._entrants = Entrants()
        self._pages: dict[tuple[object, ...], Page] = {}
        self._settings: dict[int, dict[str, Any]] = {}  # of entries, by their latest jobs

    def page(self, connection: sa.Connection, row: Row, wanted: EntryFilter) -> Page:
        if row.version != self._version:
            self._catch_up(connection, row)
        key = tuple(getattr(wanted, name) for name in EntryFilter.model_fields)
        if key not in self._pages:
            if len(self._pages) >= MAX_CACHED_PAGES:
                del self._pages[next(iter(self._pages))]
            self._pages[key] = self._make_page(connection, row, wanted)
        return self._pages[key]

    def _catch_up(self, connection: sa.Connection, row: Row) -> None:
        if not row.last_removal <= self._version < row.version:
            self._version, self._entrants, self._settings = 0, Entrants(), {}
        new = board_rows.summaries_since(connection, row.key, self._version)
        touched = map(self._entrants.find, {run.entry for run in new})
        old = [run for pool in touched if pool for run in pool.runs]
        for pool in pool_by_entry(self._problem, old + new).values():
            self._entrants.put(pool)
        self._version, self.job_count, self._pages = row.version, row.job_count, {}

    def _make_page(self, connection: sa.Connection, row: Row, wanted: EntryFilter) -> Page:
        entrants = self._entrants
        if wanted.optimizer or wanted.precision:
            entrants = Entrants(p for p in entrants.pools if _admits(wanted, p.runs[0].algorithm))
        objective = self._problem.objective
        ranking = rank(entrants, wanted, objective, self._entrants)
        entry_count = len(entrants.pools)
        stop = wanted.entry_offset + wanted.entry_limit
        standings = ranking.standings(wanted.entry_offset, stop)
        ids = [standing.pool.runs[-1].job_id for standing in standings]
        self._look_up(connection, [job_id for job_id in ids if job_id not in self._settings])
        board = Board(
            **row._asdict() | dict(self._problem),
            metrics=self._problem.metrics,
            rank_by=ranking.rank_by,
            **ranking.conditions._asdict(),
            entry_count=entry_count,
            hardware_choices=entrants.hardware_by_use(),
            entries=[
                describe_entry(standing, self._settings[job_id], ranking.conditions)
                for standing, job_id in zip(standings, ids, strict=True)
            ],
            next_entry_offset=stop if stop < entry_count else None,
        )
        cost: RankBy = (
            "steps_to_target" if wanted.rank_by == "steps_to_target" else "seconds_to_target"
        )
        return board, best_costs(entrants, cost, ranking.conditions)

    def _look_up(self, connection: sa.Connection, job_ids: list[int]) -> None:
        columns = tables.jobs.c
        query = sa.select(columns.id, columns.spec, columns.search_key)
        jobs = connection.execute(query.where(columns.id.in_(job_ids))).all()
        searched = searched_fields(connection, [j.id for j in jobs if j.search_key], self._problem)
        labels = labels_of(connection, job_ids)
        for job in jobs:
            settings = searched.get(job.id) or dict(JobSpec(**job.spec))
            self._settings[job.id] = settings | {"name": labels.get(job.id)}


class Leaderboards:
    """Keeps recently read boards in memory, and reads only the jobs that ended since."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._boards: OrderedDict[str, CachedBoard] = OrderedDict()
        self._lock = threading.Lock()

    def read(self, wanted: BoardFilter) -> Leaderboard:
        table = tables.boards
        equal = {
            "key": wanted.board,
            "dataset": wanted.dataset and wanted.dataset.lower(),
            "model": wanted.model and wanted.model.lower(),
            "epochs": wanted.epochs,
            "batch_size": wanted.batch_size,
        }
        query = table.select().filter_by(**{name: value for name, value in equal.items() if value})
        query = query.where(table.c.job_count > 0)
        if wanted.optimizer or wanted.precision:
            query = query.where(_has_entry(wanted))
        query = query.order_by(table.c.updated_at.desc(), table.c.key.desc())
        # The lock comes first, so that no snapshot is older than the cache.
        with self._lock, self._database.read() as connection:
            rows, next_offset = fetch_page(connection, query, wanted)
            problems = [Problem(**row.problem) for row in rows]
            objectives = [each.objective for each in problems]
            if rows or not (wanted.dataset or wanted.model):  # which may name a problem of any kind
                check_scoring(wanted, objectives, [each.own_metrics for each in problems])
            pages = [
                self._cached(row).page(connection, row, wanted.on(objective, objectives))
                for row, objective in zip(rows, objectives, strict=True)
            ]
            while sum(board.job_count for board in self._boards.values()) > MAX_CACHED_JOBS:
                self._boards.popitem(last=False)
        scores, keys = profile({board.key: costs for board, costs in pages})
        return Leaderboard(
            rank_by=pages[0][0].rank_by if pages else wanted.rank_by or "val_accuracy",
            boards=[board for board, _ in pages],
            profile=[
                ProfileScore(**algorithm._asdict(), score=score, boards=len(keys))
                for algorithm, score in scores
            ],
            profile_boards=keys,
            next_offset=next_offset,
        )

    def _cached(self, row: Row) -> CachedBoard:
        board = self._boards.pop(row.key, None) or CachedBoard(Problem(**row.problem))
        self._boards[row.key] = board
        return board


def _admits(wanted: EntryFilter, algorithm: Algorithm) -> bool:
    optimizer = (wanted.optimizer or algorithm.optimizer).lower()
    return optimizer == algorithm.optimizer and wanted.precision in (None, algorithm.precision)


def _has_entry(wanted: EntryFilter) -> sa.Exists:
    jobs = tables.jobs
    exists = sa.exists().where(jobs.c.board_key == tables.boards.c.key)
    if wanted.optimizer:
        exists = exists.where(jobs.c.optimizer == wanted.optimizer.lower())
    return exists.where(jobs.c.precision == wanted.precision) if wanted.precision else exists


def describe_entry(
    standing: Standing, settings: Mapping[str, Any], conditions: Conditions
) -> Entry:
    pool, own = standing.pool, standing.pool.problem.own_metrics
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
        output_layer=max(run.output_layer for run in pool.runs),
        notes=sorted({note for run in counted for note in run.notes}),
        peak_memory_bytes=max(run.peak_memory_bytes or 0 for run in counted) or None,
        optimizer_state_bytes=max(sizes, default=None),
        steps_when_reached=pool.when_reached("steps_to_target", conditions),
        seconds_when_reached=pool.when_reached("seconds_to_target", conditions),
        **{
            name: pool.interval(name, conditions)
            for name in (*SCORED, *(own.scores if own else ()))
        },
    )
