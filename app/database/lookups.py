"""Helps to find rows: parses an id, reads a page, and searches labels."""

import re
import unicodedata
from collections.abc import Sequence
from typing import Any

import sqlalchemy as sa

from app.database.engine import Row
from app.database.tables import jobs, studies
from app.errors import NotFoundError
from optbench.schema.fields import Paging

MAX_SUGGESTED = 50

# A query for labels, the latest first. Each row is a key to filter by, and then the label.
Labels = sa.Select[Any, str]

_latest = sa.select(sa.func.max(jobs.c.id)).where(jobs.c.label_digest.is_not(None))
OF_JOBS: Labels = (
    sa.select(jobs.c.label_digest, jobs.c.spec["label"].as_string())
    .where(jobs.c.id.in_(_latest.group_by(jobs.c.label_digest).correlate(None)))
    .order_by(jobs.c.id.desc())
)
_label = studies.c.request["label"].as_string()
OF_STUDIES: Labels = (
    sa.select(studies.c.id, _label).where(_label.is_not(None)).order_by(studies.c.id.desc())
)


def parse_id(kind: str, text: str) -> int:
    if not re.fullmatch(r"[1-9][0-9]{0,8}", text):
        raise NotFoundError(f"there is no {kind} {text[:40]!r}")
    return int(text)


def fetch_page(
    connection: sa.Connection, query: sa.Select[*tuple[Any, ...]], page: Paging
) -> tuple[Sequence[Row], int | None]:
    """Read one page of a query, and give the next page's offset if there is one."""
    rows = connection.execute(query.limit(page.limit + 1).offset(page.offset)).all()
    return rows[: page.limit], page.offset + page.limit if len(rows) > page.limit else None


def containing(connection: sa.Connection, labels: Labels, part: str) -> sa.ColumnElement[bool]:
    """Build the condition for rows whose label contains `part`, ignoring case.

    Labels are matched in Python, since each database ignores case in its own way, and often only in
    ASCII.
    """
    wanted = _folded(part)
    keys = [key for key, label in connection.execute(labels) if wanted in _folded(label)]
    # The keys go into the SQL text, as there may be more than a statement can have parameters.
    return labels.selected_columns[0].in_(sa.bindparam("keys", keys, literal_execute=True))


def latest(connection: sa.Connection, labels: Labels) -> list[str]:
    """List the most recently used labels, to suggest in a form."""
    return list(
        dict.fromkeys(label for _, label in connection.execute(labels.limit(MAX_SUGGESTED)))
    )


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", text).casefold())
