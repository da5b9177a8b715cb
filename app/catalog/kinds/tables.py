"""Tables: each NAME.csv or NAME.tsv of the data folder."""

import functools
import json
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Self

from app.catalog.info import ProblemError, legible
from app.catalog.kinds import DataKind, Tick
from app.catalog.listing import file_stamps
from optbench.schema.catalog import TableInfo

if TYPE_CHECKING:
    from app.catalog.tables.columns import Columns

MAX_BYTES = 256 << 20

_locks: dict[Path, threading.Lock] = {}  # so that requests that arrive together read a file once


class TableFile(DataKind):
    @classmethod
    def find(cls, data_dir: Path) -> list[Self]:
        files = [file for file in sorted(data_dir.glob("[!.]*.[cCtT][sS][vV]")) if file.is_file()]
        return [cls(name, file) for file in files if (name := legible(file.stem)).isprintable()]

    def describe(self) -> TableInfo:
        with _locks.setdefault(self.path, threading.Lock()):
            found = _describe_file(self.name, self.path, *file_stamps([self.path]))
        if isinstance(found, str):
            raise ProblemError(found)
        return found

    def load(self, tick: Tick) -> "Columns":
        from app.catalog.tables.cells import split
        from app.catalog.tables.columns import read_columns

        try:
            return read_columns(self.name, split(_read_text(self.path), tick))
        except ProblemError as error:
            raise ProblemError(f"{self.path} cannot be used as a table: {error}.") from None


def _read_text(path: Path) -> str:
    """Read a file's text. Bytes that are not Unicode are spelled out, so categories stay apart."""
    try:
        if path.stat().st_size > MAX_BYTES:
            raise ProblemError(f"it is larger than the limit of {MAX_BYTES >> 20} MiB")
        content = path.read_bytes()
    except OSError as error:
        raise ProblemError(error.strerror) from None
    text = content.decode(json.detect_encoding(content), errors="backslashreplace")
    if "\0" in text:
        raise ProblemError("it is not text. Save a workbook as CSV, and unpack an archive")
    return text.replace("\r\n", "\n").replace("\r", "\n")


@functools.lru_cache(maxsize=256)
def _describe_file(name: str, path: Path, _stamp: object) -> TableInfo | str:
    """Describe a file, or give its error, which is kept too."""
    try:
        return TableFile(name, path).load(lambda: None).info
    except ProblemError as error:
        return str(error)
