"""Turns every refusal into the same two JSON shapes."""

import json
import logging
from collections.abc import Mapping, Sequence
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel

from app.database.engine import UNAVAILABLE, Database
from app.errors import FieldError, QueryError, RequestError

log = logging.getLogger("optbench")
MAX_REPORTED_ERRORS = 20
SHAPES = ("list_type", "dict_type", "model_type", "model_attributes_type")
# An example of each field, and then of one of its items. They are valid as JSON and as YAML.
EXAMPLES = {
    "optimizers": ('["adam", "sgd"]', '"adam" or {"name": "adam", "label": "mine"}'),
    "problems": ('[{"dataset": "mnist"}]', '{"dataset": "mnist"}'),
    "ranges": ('{"lr": [0.0001, 0.1]}', '[0.0001, 0.1] or {"choices": [0, 0.01]}'),
    "hyperparameters": ('{"lr": 0.01}',),
    "precisions": ('["fp32", "bf16"]',),
}


class Refusal(BaseModel):
    detail: str


class FieldProblem(BaseModel):
    loc: list[str | int]
    msg: str
    type: str


class InvalidRequest(BaseModel):
    detail: list[FieldProblem]


RESPONSES: dict[int | str, dict[str, Any]] = {
    400: {"model": Refusal, "description": "The body is not JSON text."},
    401: {"model": Refusal, "description": "The token is missing or wrong."},
    403: {"model": Refusal, "description": "The Host or Origin is not this service's."},
    404: {"model": Refusal, "description": "There is no such job or study."},
    409: {"model": Refusal, "description": "It conflicts with the present state."},
    413: {"model": Refusal, "description": "The body is too large."},
    422: {"model": InvalidRequest, "description": "A field is wrong."},
    429: {"model": Refusal, "description": "The queue is full."},
    503: {"model": Refusal, "description": "The database is unavailable."},
}


def refusal(status: int, detail: object, headers: Mapping[str, str] | None = None) -> Response:
    # Escape to ASCII, because a message may quote a lone surrogate, which UTF-8 cannot encode.
    return Response(json.dumps({"detail": detail}), status, headers, "application/json")


def invalid(message: str, *loc: str | int) -> Response:
    return refusal(422, [{"loc": loc, "msg": message, "type": "value_error"}])


def unavailable(database: Database, error: Exception) -> Response:
    log.warning("the database is unavailable: %s", database.explain(error))
    return refusal(503, "the database is unavailable; try again shortly", {"Retry-After": "2"})


def add_error_handlers(app: FastAPI) -> None:
    @app.exception_handler(RequestValidationError)
    async def malformed(request: Request, error: RequestValidationError) -> Response:
        # The input is left out: it may be huge, or NaN.
        return refusal(422, [_problem(each) for each in error.errors()[:MAX_REPORTED_ERRORS]])

    @app.exception_handler(RequestError)
    async def refused(request: Request, error: RequestError) -> Response:
        if isinstance(error, FieldError):
            place = "query" if isinstance(error, QueryError) else "body"
            return invalid(str(error), place, *error.path)
        return refusal(
            error.status, str(error), {"Retry-After": "10"} if error.status == 429 else {}
        )

    async def out_of_reach(request: Request, error: Exception) -> Response:
        return unavailable(app.state.service.database, error)

    for kind in UNAVAILABLE:
        app.add_exception_handler(kind, out_of_reach)


def _problem(error: Mapping[str, Any]) -> dict[str, Any]:
    message = error["msg"].removeprefix("Value error, ")
    if error["type"] == "json_invalid":
        message = f"the body is not valid JSON: {error['ctx']['error']}"
    elif error["type"] == "missing" and tuple(error["loc"]) == ("body",):
        message = "the body is empty; send a JSON object"
    elif error["type"] == "string_pattern_mismatch":
        message = "text may not contain a NUL character"
    elif error["type"] in SHAPES:
        message = _shape(error["type"], error["loc"][1:])
    return {"loc": error["loc"], "msg": message, "type": error["type"]}


def _shape(kind: str, path: Sequence[str | int]) -> str:
    """Explain a value of the wrong shape, with an example if its field has one."""
    for depth, field in enumerate(reversed(path)):
        if depth < len(examples := EXAMPLES.get(str(field), ())):
            return f"write it as in {examples[depth]}"
    return "must be a list" if kind == "list_type" else "must be a JSON object"
