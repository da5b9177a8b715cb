"""What can go wrong between a client and the service. Each message says what to do."""

from collections.abc import Sequence
from typing import Any, Self


class OptbenchError(Exception):
    pass


class UnsendableError(OptbenchError):
    """The address, the token, the proxy or the request itself is malformed."""


class UnreachableError(OptbenchError):
    """The service may yet come back."""


class WrongServiceError(OptbenchError):
    """Something answered, but not as optbench does."""


class StartError(OptbenchError):
    """A client could not start a service or workers of its own."""


class FileError(OptbenchError):
    """A study file cannot be read, or a report cannot be written."""


class BuildError(OptbenchError):
    """An entry's optimizer cannot be made in this process."""


class StillRunningError(OptbenchError, TimeoutError):
    """A wait ran out of time. The work carries on."""


class RefusedError(OptbenchError):
    """The service answered with an error.

    `problems` has each wrong field's `loc` and `msg`, and `where` if it came from a study file.
    """

    def __init__(self, status: int, message: str, problems: Sequence[dict[str, Any]] = ()) -> None:
        super().__init__(message)
        self.status, self.problems = status, problems

    def __reduce__(self) -> tuple[Any, ...]:
        """A process pool pickles the errors that it passes on."""
        return type(self), (self.status, str(self), self.problems)

    @classmethod
    def of_fields(cls, status: int, problems: Sequence[dict[str, Any]]) -> Self:
        return cls(status, "; ".join(map(describe_problem, problems)), problems)


def describe_problem(problem: dict[str, Any]) -> str:
    field = ".".join(map(str, problem["loc"][1:]))
    return ": ".join(filter(None, [problem.get("where"), field, problem["msg"]]))
