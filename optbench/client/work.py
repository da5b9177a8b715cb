"""What jobs and studies have in common."""

from contextlib import nullcontext
from typing import Any, Self

from optbench.client.connection import Connection
from optbench.client.records import Record
from optbench.client.session import Session
from optbench.client.showing import Shown
from optbench.errors import UnsendableError
from optbench.views.wording import Json


def path_of(collection: str, id: str | int) -> str:
    if not str(id).isdecimal():
        raise UnsendableError(f"an id is a whole number, and {id!r} is not")
    return f"/{collection}/{id}"


class Work(Shown, Record):
    """A job or a study as it was last read. `dict(work)` is its JSON."""

    _session: Session
    _path: str

    def refresh(self) -> Self:
        with self._session.connected() as connection:
            self._read(connection)
        return self

    def wait(self, timeout: float | None = None) -> Self:
        """Wait until it has ended, well or badly: see its `status`.

        Ctrl-C stops the client's own workers, if it has any, and another `wait` carries on.
        """
        with self._session.opened() as session:
            progress = None
            if session.shows_progress:
                from optbench.client.progress import progress_for_here

                progress = progress_for_here()
            with progress or nullcontext():
                session.follow(self._path, self, self._read, progress, timeout)
        return self

    def cancel(self) -> Self:
        """Stop it. What has finished is kept."""
        with self._session.opened() as session:
            session.connection.post(f"{self._path}/cancel")
            session.run(self._path, self._read(session.connection))
        return self

    def delete(self) -> None:
        """Delete it for good. It must have ended."""
        with self._session.opened() as session:
            session.connection.delete(self._path)
            if session.own:
                session.own.release(self._path)

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle or copy the JSON alone, since a connection cannot be copied."""
        return dict, (dict(self),)

    def _read(self, connection: Connection) -> Json:
        raise NotImplementedError
