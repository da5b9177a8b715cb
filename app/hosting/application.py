"""Puts the API, the dashboard and their guards together."""

import threading
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib.metadata import version

from fastapi import FastAPI
from fastapi_offline import FastAPIOffline

from app.api import events, guard, jobs, leaderboard, results, status, studies, transfer
from app.api.errors import RESPONSES, add_error_handlers
from app.jobs.janitor import Janitor
from app.service import Service
from app.web.mounting import BrowserHeaders, add_dashboard


def create_app(service: Service) -> FastAPI:
    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        stop = threading.Event()
        threading.Thread(target=Janitor(service).run, args=(stop,), daemon=True).start()
        yield
        stop.set()
        service.plugins.close()

    app: FastAPI = FastAPIOffline(
        title="optbench",
        summary="Queue training jobs, rank optimizers and flag regressions.",
        version=version("optbench"),
        lifespan=lifespan,
        redoc_url=None,
        swagger_ui_parameters={"validatorUrl": None},
    )
    app.state.service = service
    for module in (jobs, results, events, studies, transfer, leaderboard, status, guard):
        app.include_router(module.router, responses=RESPONSES)
    add_dashboard(app)
    add_error_handlers(app)
    app.add_middleware(guard.Guard, service=service)
    app.add_middleware(BrowserHeaders)
    app.add_middleware(status.RequestTimer)
    return app
