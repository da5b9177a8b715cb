"""Saves a study as one file, or as TensorBoard's event files, and sends a file to be imported."""

import gzip
import json
import os
import tempfile
import uuid
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

from optbench.client.connection import FILE_TIMEOUT, Connection
from optbench.errors import FileError, RefusedError
from optbench.schema.transfer import FORMAT, MAX_FILE_BYTES, MAX_LINE_BYTES, MEDIA_TYPE, Header
from optbench.views.wording import Json


def read_header(path: Path) -> Header | None:
    """Read the first line of an exported study. Any other file has none."""
    try:
        if not path.is_file():  # reading a pipe would wait for ever
            return None
        with gzip.open(path) as file:
            fields = json.loads(file.readline(MAX_LINE_BYTES))
        return Header(**fields) if fields["format"] == FORMAT else None
    except (OSError, EOFError, zlib.error, ValueError, TypeError, KeyError, RecursionError):
        return None


def check_output(path: Path) -> None:
    """Refuse to replace anything but an exported study."""
    with explained("write", path):
        if path.is_dir():
            raise FileError(f"{path} is a folder; name a file")
        if path.exists() and (not path.is_file() or path.stat().st_size) and not read_header(path):
            raise FileError(f"{path} exists and is not an exported study; choose another name")


def save_study(connection: Connection, study: str, path: Path) -> None:
    def check_same(download: Path) -> None:
        old, new = read_header(path), read_header(download)
        if old and new and old.created_at != new.created_at:
            raise FileError(f"{path} holds another study; delete it, or choose another name")

    check_output(path)
    save_download(connection, f"{study}/export", path, check_same)


def save_download(
    connection: Connection, address: str, path: Path, check: Callable[[Path], None] = lambda _: None
) -> None:
    """Replace the file in one step, so that it is whole whenever this process is killed."""
    target = path.resolve()
    partial = target.with_name(f".{uuid.uuid4().hex}.partial")
    with explained("write", path):
        target.parent.mkdir(parents=True, exist_ok=True)
        try:
            with partial.open("wb") as file:
                file.writelines(connection.download(address, timeout=FILE_TIMEOUT))
                file.flush()
                os.fsync(file.fileno())
            check(partial)
            partial.replace(target)
        finally:
            partial.unlink(missing_ok=True)


def save_events(connection: Connection, study: str, folder: Path) -> None:
    try:
        from optbench.client.events import write_events
    except ImportError:
        advice = "pip install 'optbench[tensorboard]'"
        raise FileError(f"event files need TensorBoard: {advice}") from None
    with explained("write", folder), tempfile.TemporaryFile() as file:
        file.writelines(connection.download(f"{study}/export", timeout=FILE_TIMEOUT))
        file.seek(0)
        with gzip.open(file) as lines:
            write_events(map(json.loads, lines), folder / f"study-{study.rpartition('/')[2]}")


def import_file(connection: Connection, path: Path) -> Json:
    """Import one file, and return the service's `Imported`."""
    with explained("read", path), path.open("rb") as file:
        if os.fstat(file.fileno()).st_size > MAX_FILE_BYTES:
            raise FileError(f"{path} is over the limit of {MAX_FILE_BYTES >> 30} GiB")
        try:
            return connection.upload("/studies/import", file, MEDIA_TYPE)
        except RefusedError as error:
            if error.status != 400:
                raise
            raise FileError(f"{path} was not imported: {error}") from None


@contextmanager
def explained(action: str, path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FileError(f"cannot {action} {path}: {error.strerror}") from None


WRITERS = {"optbench": save_study, "tensorboard": save_events}
