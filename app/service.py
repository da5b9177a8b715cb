"""What the routes of the API and of the dashboard depend on."""

from typing import Annotated

import sqlalchemy as sa
from fastapi import Depends, Header, Request

from app.boards.leaderboard import Leaderboards
from app.database.backend import Backend
from app.database.lookups import parse_id
from app.plugins.inspected import InspectedPlugins
from app.plugins.objects import Objects
from app.settings import Settings


class Service(Backend):
    def __init__(self, settings: Settings, objects: Objects | None = None) -> None:
        super().__init__(settings)
        self.migrate()
        self.plugins = InspectedPlugins(settings, objects)
        self.leaderboards = Leaderboards(self.database)

    def check_database(self) -> None:
        with self.database.read() as connection:
            connection.execute(sa.select(1))


# Dependencies are coroutines because FastAPI would send plain functions to a thread.
async def _service(request: Request) -> Service:
    service: Service = request.app.state.service
    return service


async def _job_id(job_id: str) -> int:
    return parse_id("job", job_id)


async def _study_id(study_id: str) -> int:
    return parse_id("study", study_id)


CurrentService = Annotated[Service, Depends(_service)]
JobId = Annotated[int, Depends(_job_id)]
StudyId = Annotated[int, Depends(_study_id)]
IdempotencyKey = Annotated[
    str | None,
    Header(min_length=1, max_length=255, description="A repeat returns the first one's result."),
]
