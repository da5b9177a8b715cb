"""Boards of entries that can be compared fairly."""

import threading
from collections import OrderedDict
from collections.abc import Collection
from datetime import datetime
from typing import Annotated, Any, Self

import sqlalchemy as sa
from pydantic import BaseModel, Field

from app.analysis.ranking.comparisons import ALPHA
from app.analysis.ranking.entrants import Entrants
from app.analysis.ranking.order import Ranking
from app.analysis.ranking.profile import Costs, best_costs, profile
from app.analysis.ranking.scores import Conditions, pool_by_entry
from app.analysis.summary import Algorithm, Problem
from app.errors import QueryError
from app.notation import Percentage
from app.queries.common import MAX_OFFSET, MAX_PAGE_SIZE, Paging
from app.queries.entries import Entry, describe_entry
from app.queries.searched import searched_fields
from app.spec import Augment, JobSpec, Precision
from app.spec.fields import AllowPercentage, IgnoreCase, Text
from app.spec.job import MAX_BATCH_SIZE, MAX_EPOCHS
from app.spec.metrics import MetricName, Objective, RankBy, metrics_of, why_unavailable
from app.store import boards, tables
from app.store.database import Database, Row

MAX_CACHED_JOBS = 200_000
MAX_CACHED_PAGES = 16  # for each board
Target = Annotated[float, Field(gt=0, allow_inf_nan=False)]


class Scoring(BaseModel):
    rank_by: Annotated[RankBy | None, IgnoreCase] = Field(
        None, description="The problem's objective by default."
    )
    target: Annotated[Target | None, AllowPercentage] = Field(
        None,
        description="A value of the objective, or an accuracy as in 97%; by default 1% short of "
        "the best entry's. Among problems of both kinds, one of at most 1 is an accuracy.",
    )
    target_loss: Target | None = Field(None, description="For the problems that have no accuracy.")
    hardware: Text | None = Field(None, description="Whose times count; the most used by default.")

    def check(self, objectives: Collection[Objective]) -> None:
        """Refuses what suits none of the problems that were asked about."""
        lacking = [why_unavailable(self.rank_by or each, each) for each in objectives]
        if lacking and all(lacking):
            raise QueryError(str(lacking[0]), "rank_by")
        kinds = {*objectives} or {"val_accuracy"}
        is_accuracy = isinstance(self.target, Percentage) or kinds == {"val_accuracy"}
        if is_accuracy and "val_accuracy" not in kinds:
            raise QueryError(
                "a percentage is an accuracy, and here the objective is a loss", "target"
            )
        if is_accuracy and (self.target or 0) > 1:
            raise QueryError("an accuracy must be less than or equal to 1, as in 0.97", "target")

    def on(self, objective: Objective, among: Collection[Objective]) -> Self:
        """Narrow it to one of several problems, whose `target` is then of its own objective."""
        is_accuracy = "val_accuracy" in among and (self.target or 0) <= 1
        target = self.target if is_accuracy == (objective == "val_accuracy") else None
        target = (objective == "val_loss" and self.target_loss) or target
        return self.model_copy(update={"target": target and float(target), "target_loss": None})


class EntryFilter(Scoring):
    optimizer: Text | None = None
    precision: Annotated[Precision | None, IgnoreCase] = None
    entry_limit: int = Field(50, ge=1, le=MAX_PAGE_SIZE)
    entry_offset: int = Field(0, ge=0, le=MAX_OFFSET)

    def admits(self, algorithm: Algorithm) -> bool:
        optimizer = (self.optimizer or algorithm.optimizer).lower()
        return optimizer == algorithm.optimizer and self.precision in (None, algorithm.precision)


class BoardFilter(Paging, EntryFilter):
    limit: int = Field(10, ge=1, le=100)
    board: Text | None = Field(None, description="A board's key.")
    dataset: Text | None = None
    model: Text | None = None
    epochs: int | None = Field(None, ge=1, le=MAX_EPOCHS)
    batch_size: int | None = Field(None, ge=1, le=MAX_BATCH_SIZE)


class Board(BaseModel):
    key: str
    dataset: str
    model: str
    epochs: int
    batch_size: int
    steps_per_epoch: int
    l2: float
    augment: Augment
    label_smoothing: float
    validation_size: int
    train_size: int
    fingerprints: dict[str, str]
    updated_at: datetime
    job_count: int
    entry_count: int
    task: str
    objective: Objective
    metrics: list[MetricName] = Field(description="Those that its entries have.")
    rank_by: RankBy
    target: float | None
    hardware: str | None
    hardware_choices: list[str]
    entries: list[Entry]
    next_entry_offset: int | None


class ProfileScore(BaseModel):
    optimizer: str
    precision: str
    implementation: str
    fingerprint: str | None
    score: float
    boards: int = Field(description="How many boards the score is over.")


class Leaderboard(BaseModel):
    rank_by: RankBy = Field(description="That of the first board.")
    boards: list[Board]
    profile: list[ProfileScore] = Field(description="AlgoPerf's score over `profile_boards`.")
    profile_boards: list[str] = Field(description="Those of this page that all of them entered.")
    next_offset: int | None


Page = tuple[Board, Costs]


def rank(
    entrants: Entrants,
    scoring: Scoring,
    objective: Objective,
    whole: Entrants | None = None,
    alpha: float = ALPHA,
) -> Ranking:
    """With the scoring's defaults filled in. A filter does not move the `whole` board's target."""
    hardware = scoring.hardware or next(iter(entrants.hardware_by_use()), None)
    conditions = Conditions(scoring.target or (whole or entrants).default_target(), hardware)
    return Ranking(entrants, scoring.rank_by or objective, conditions, alpha)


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
        new = boards.summaries_since(connection, row.key, self._version)
        touched = map(self._entrants.find, {run.entry for run in new})
        old = [run for pool in touched if pool for run in pool.runs]
        for pool in pool_by_entry(self._problem, old + new).values():
            self._entrants.put(pool)
        self._version, self.job_count, self._pages = row.version, row.job_count, {}

    def _make_page(self, connection: sa.Connection, row: Row, wanted: EntryFilter) -> Page:
        entrants = self._entrants
        if wanted.optimizer or wanted.precision:
            entrants = Entrants(p for p in entrants.pools if wanted.admits(p.runs[0].algorithm))
        objective = self._problem.objective
        ranking = rank(entrants, wanted, objective, self._entrants)
        entry_count = len(entrants.pools)
        stop = wanted.entry_offset + wanted.entry_limit
        standings = ranking.standings(wanted.entry_offset, stop)
        ids = [standing.pool.runs[-1].job_id for standing in standings]
        self._look_up(connection, [job_id for job_id in ids if job_id not in self._settings])
        board = Board(
            **row._asdict() | dict(self._problem),
            metrics=metrics_of(objective),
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
        self._settings |= {
            job.id: searched.get(job.id) or dict(JobSpec(**job.spec)) for job in jobs
        }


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
            rows, next_offset = wanted.fetch(connection, query)
            objectives = [Problem(**row.problem).objective for row in rows]
            if rows or not (wanted.dataset or wanted.model):  # which may name a problem of any kind
                wanted.check(objectives)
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


def _has_entry(wanted: EntryFilter) -> sa.Exists:
    jobs = tables.jobs
    exists = sa.exists().where(jobs.c.board_key == tables.boards.c.key)
    if wanted.optimizer:
        exists = exists.where(jobs.c.optimizer == wanted.optimizer.lower())
    return exists.where(jobs.c.precision == wanted.precision) if wanted.precision else exists
