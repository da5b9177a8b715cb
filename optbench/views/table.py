"""The one table, whose cells are ready to be laid out in any medium."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

# `lead` is the score that ranks, and a `cost` is one that a narrow medium may set apart.
Kind = Literal["text", "rank", "name", "settings", "verdict", "number", "lead", "score", "cost"]
MAX_ROWS = 60


class Column(NamedTuple):
    heading: str
    kind: Kind = "text"

    @property
    def is_numeric(self) -> bool:
        return self.kind in ("number", "lead", "score", "cost")


class Table(NamedTuple):
    title: str
    columns: Sequence[Column]
    rows: Sequence[Sequence[str]]
    notes: Sequence[str] = ()

    @property
    def headings(self) -> list[str]:
        return [column.heading for column in self.columns]

    def shortened(self) -> "Table":
        """Keep only the first and last rows of a long table."""
        if len(self.rows) <= MAX_ROWS:
            return self
        half, gap = MAX_ROWS // 2, ["..."] * len(self.columns)
        return self._replace(rows=[*self.rows[:half], gap, *self.rows[-half:]])


def texts(*headings: str) -> list[Column]:
    return [Column(heading) for heading in headings]


def figures(*headings: str) -> list[Column]:
    return [Column(heading, "number") for heading in headings]
