"""What can go wrong between a client and the service. Each message says what to do."""

from collections.abc import Sequence
from typing import Any


class OptbenchError(Exception):
    pass


class UnsendableError(OptbenchError):
    """The address, the token, the proxy or the request itself is malformed."""


class UnreachableError(OptbenchError):
    """The service may yet come back."""


class WrongServiceError(OptbenchError):
    """Something answered, but not as optbench does."""


class RefusedError(OptbenchError):
    """The service answered with an error. `problems` has each wrong field's `loc` and `msg`."""

    def __init__(self, status: int, message: str, problems: Sequence[dict[str, Any]] = ()) -> None:
        super().__init__(message)
        self.status, self.problems = status, problems
