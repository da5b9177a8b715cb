"""Reads and writes the rows of boards, and the summaries of the jobs on them."""

from collections import Counter
from collections.abc import Iterable, Sequence

import sqlalchemy as sa

from app.database.engine import Now, Row, upsert
from app.database.tables import boards, jobs
from app.ranking.summary import SUMMARY, Problem, Summary

_ADD = (
    boards.update()
    .filter_by(key=sa.bindparam("board"))
    .values(version=boards.c.version + 1, updated_at=Now())
    .values(job_count=boards.c.job_count + sa.bindparam("count"))
    .returning(boards.c.version)
)


def add_job(connection: sa.Connection, problem: Problem, count: int = 1) -> int:
    """Count more jobs on the problem's board, and return the board's new version.

    The row stays locked until the transaction ends, so versions are committed in order.
    """
    added = {"board": problem.key, "count": count}
    if version := connection.scalar(_ADD, added):
        return int(version)
    statement = (
        upsert(connection, boards)
        .values(
            key=problem.key,
            problem=problem.model_dump(),
            **problem.model_dump(include={"model", "epochs", "batch_size"}),
            dataset=problem.dataset.lower(),
            job_count=0,
            version=0,
            last_removal=0,
            updated_at=Now(),
        )
        .on_conflict_do_nothing()
    )
    connection.execute(statement)
    return int(connection.execute(_ADD, added).scalar_one())


def remove_jobs(connection: sa.Connection, board_keys: Iterable[str | None]) -> None:
    """Count one job fewer for each key. An empty board keeps its row, so no version repeats."""
    for key, count in sorted(Counter(filter(None, board_keys)).items()):
        version = boards.c.version + 1
        statement = boards.update().values(
            version=version, last_removal=version, job_count=boards.c.job_count - count
        )
        connection.execute(statement.where(boards.c.key == key))


def take_off(connection: sa.Connection, rows: Sequence[Row]) -> None:
    """Take jobs off their boards without deleting them."""
    remove_jobs(connection, (row.board_key for row in rows))
    listed = [row.id for row in rows if row.board_key]
    connection.execute(jobs.update().where(jobs.c.id.in_(listed)).values(board_key=None))


def summaries_since(connection: sa.Connection, key: str, version: int) -> list[Summary]:
    query = sa.select(jobs.c.summary).where(jobs.c.board_key == key, jobs.c.board_version > version)
    return [SUMMARY.validate_json(text) for text in connection.scalars(query)]
