"""Templates, and routes that make the best of a wrong address."""

from collections.abc import Callable, Coroutine
from http import HTTPStatus
from importlib.metadata import version
from typing import Any
from urllib.parse import urlencode

import jinja2
from fastapi import Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import HTMLResponse
from fastapi.routing import APIRoute

from app.database.engine import UNAVAILABLE
from app.errors import QueryError, RequestError
from app.web import formats, marks, messages
from optbench.schema.findings import Diagnosis
from optbench.schema.measures import METRICS
from optbench.views import study, verdict
from optbench.views.wording import sentence

PLOTLY_FOLDER = f"/static/plotly-{version('plotly')}"


def url(path: str, **query: Any) -> str:
    given = {name: value for name, value in query.items() if value not in (None, [])}
    return f"{path}?{urlencode(given, doseq=True)}".removesuffix("?")


@jinja2.pass_context
def here(context: jinja2.runtime.Context, **changes: Any) -> str:
    """This page's address, with some parameters changed."""
    request = context["request"]
    query = {name: request.query_params.getlist(name) for name in request.query_params}
    return url(request.url.path, **query | changes)


templates = jinja2.Environment(
    loader=jinja2.PackageLoader("app.web"),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
)
templates.filters |= formats.FILTERS | {
    "zip": zip,
    "verdict_fields": lambda found: found.model_dump(include=set(Diagnosis.model_fields)),
}
templates.globals |= {
    "url": url,
    "here": here,
    "mark_of": marks.mark_of,
    "verdicts": verdict,
    "METRICS": METRICS,
    "UNDECIDED": study.UNDECIDED,
    "PLOTLY_FOLDER": PLOTLY_FOLDER,
}


def render(request: Request, template: str, status: int = 200, **context: Any) -> Response:
    context |= {"request": request, "ignored": request.scope.get("ignored", [])}
    return HTMLResponse(templates.get_template(template).render(**context), status)


Handler = Callable[[Request], Coroutine[Any, Any, Response]]


class PageRoute(APIRoute):
    def get_route_handler(self) -> Handler:
        handle = super().get_route_handler()

        async def handle_or_explain(request: Request) -> Response:
            try:
                return await _forgiving(handle, request)
            except RequestError as error:
                status, title = error.status, HTTPStatus(error.status).phrase.capitalize()
                reason = f"{sentence(messages.in_page_words(str(error)))}."
            except UNAVAILABLE:
                status, title = 503, "The database is unavailable"
                reason = "This page will come back by itself when the database does."
            return render(request, "error.html", status, title=title, reason=reason, code=status)

        return handle_or_explain


async def _forgiving(handle: Handler, request: Request) -> Response:
    """The page without the wrong parameters, which it then names. Others' are passed over."""
    try:
        return await handle(request)
    except RequestValidationError as error:
        wrong = {
            each["loc"][1]: None if each["type"] == "extra_forbidden" else messages.complaint(each)
            for each in error.errors()
        }
    except QueryError as error:
        wrong = {error.path[0]: messages.as_sentence(str(error))}
    given = request.query_params
    if not wrong.keys() <= given.keys():
        raise RequestError(" ".join(filter(None, wrong.values())).rstrip("."))
    notices = [(name, given[name], why) for name, why in wrong.items() if why]
    kept = urlencode([(name, text) for name, text in given.multi_items() if name not in wrong])
    changes = {"query_string": kept.encode(), "ignored": request.scope.get("ignored", []) + notices}
    return await _forgiving(handle, Request(dict(request.scope) | changes, request.receive))
