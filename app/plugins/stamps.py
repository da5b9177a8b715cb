"""Tells whether source files have been edited."""

from collections.abc import Iterable
from pathlib import Path

from app.catalog.listing import file_stamps

Stamps = dict[str, list[int]]  # by path, as JSON can carry them


def take_stamps(paths: Iterable[str | Path]) -> Stamps:
    names = list(map(str, paths))
    return dict(zip(names, map(list, file_stamps(names)), strict=True))


def is_edited(stamps: Stamps) -> bool:
    return take_stamps(stamps) != stamps
