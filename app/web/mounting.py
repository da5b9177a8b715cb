"""Adds the dashboard's pages, files and response headers to the service."""

from pathlib import Path

from fastapi import FastAPI
from starlette.datastructures import MutableHeaders
from starlette.middleware.gzip import GZipMiddleware
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from app.web.pages import board, forms, job, jobs, logs, service, studies
from app.web.rendering import PLOTLY_FOLDER

# Plotly writes style attributes, and saves a chart through a blob.
POLICY = (
    "default-src 'self'; style-src 'self' 'unsafe-inline'; img-src 'self' data: blob:; "
    "object-src 'none'; base-uri 'none'; form-action 'self'; frame-ancestors 'none'"
)
DOCS_POLICY = f"{POLICY}; script-src 'self' 'unsafe-inline'"  # Swagger UI starts inline


def add_dashboard(app: FastAPI) -> None:
    for module in (board, forms, job, jobs, logs, studies, service):
        app.include_router(module.router, include_in_schema=False)
    plotly = StaticFiles(packages=[("plotly", "package_data")])
    app.mount(PLOTLY_FOLDER, GZipMiddleware(plotly, compresslevel=3), name="plotly")
    app.mount("/static", StaticFiles(directory=Path(__file__).with_name("static")), name="static")


class BrowserHeaders:
    """Tells browsers what a response may load, who may frame it and how long to keep it."""

    def __init__(self, app: ASGIApp) -> None:
        self._app = app

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                path, headers = scope["path"], MutableHeaders(scope=message)
                headers["Content-Security-Policy"] = DOCS_POLICY if path == "/docs" else POLICY
                headers["X-Content-Type-Options"] = "nosniff"
                headers.setdefault("Cache-Control", _caching(path, message["status"]))
            await send(message)

        await self._app(scope, receive, send_with_headers)


def _caching(path: str, status: int) -> str:
    if path.startswith(PLOTLY_FOLDER) and status in (200, 304):
        return "max-age=31536000, immutable"
    # Back shows a stored page without asking, even after a sign-out or a deletion.
    return "no-cache" if path.startswith("/static") else "no-store"
