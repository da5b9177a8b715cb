"""Defines the errors whose messages are meant for the user."""

from optbench.errors import StartError


class SetupError(StartError):
    """The service cannot start as it is configured."""


class RequestError(Exception):
    """A request is refused, and nothing has changed."""

    status = 400


class NotFoundError(RequestError):
    status = 404


class ConflictError(RequestError):
    status = 409


class QueueFullError(RequestError):
    status = 429


class FieldError(RequestError):
    """One field of a request is wrong. `path` leads to it, as in ("hyperparameters", "lr")."""

    status = 422

    def __init__(self, message: str, *path: str | int) -> None:
        super().__init__(message)
        self.path = path


class QueryError(FieldError):
    """A parameter of the query string is wrong."""
