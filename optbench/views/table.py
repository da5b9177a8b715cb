"""A table as text, ready to be laid out."""

from typing import NamedTuple


class Table(NamedTuple):
    title: str
    headings: list[str]
    numeric: list[bool]
    rows: list[list[str]]
    notes: list[str]
