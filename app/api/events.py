"""Streams a job's epochs and status as server-sent events."""

import asyncio
from collections.abc import AsyncIterator
from typing import Annotated

from fastapi import APIRouter, Header
from fastapi.concurrency import run_in_threadpool
from sse_starlette import EventSourceResponse, ServerSentEvent

from app.database.engine import UNAVAILABLE
from app.errors import NotFoundError
from app.jobs import job_rows
from app.jobs.reading import describe
from app.service import CurrentService, JobId, Service
from optbench.schema.job import MAX_EPOCHS
from optbench.schema.job_results import ACTIVE, Job

POLL_SECONDS = 0.25
router = APIRouter(tags=["results"])


class Follower:
    """Remembers what one client has been sent."""

    def __init__(self, service: Service, job_id: int, last_epoch: int) -> None:
        self._service, self._job_id, self._last_epoch = service, job_id, last_epoch
        self._job: Job | None = None
        self._resumed_after = 0
        self.ended = False

    def news(self) -> list[ServerSentEvent]:
        """Read the job, and return the events that the client has not had yet."""
        with self._service.database.read() as connection:
            row = job_rows.get(connection, self._job_id)
            if self._job and (row.attempt, row.resumed_after) != (
                self._job.attempt,
                self._resumed_after,
            ):
                self._last_epoch = min(self._last_epoch, row.resumed_after)  # later ones are rerun
            has_more = row.epochs_done > self._last_epoch
            epochs = job_rows.read_epochs(connection, row.id, self._last_epoch) if has_more else []
            [job] = describe(self._service, connection, [row])
        events = [
            ServerSentEvent(epoch.model_dump_json(), event="epoch", id=str(epoch.epoch))
            for epoch in epochs
        ]
        self.ended = job.status not in ACTIVE
        if job != self._job:
            events.append(ServerSentEvent(job.model_dump_json(), event="status"))
        if self.ended:
            events.append(ServerSentEvent(job.model_dump_json(), event="end"))
        self._last_epoch = max(self._last_epoch, row.epochs_done)
        self._job, self._resumed_after = job, row.resumed_after
        return events


@router.get(
    "/jobs/{job_id}/events",
    response_class=EventSourceResponse,
    responses={200: {"content": {"text/event-stream": {}}}},
)
def events(
    job_id: JobId,
    service: CurrentService,
    last_event_id: Annotated[int, Header(ge=0, le=MAX_EPOCHS)] = 0,
) -> EventSourceResponse:
    """`epoch` events, whose id is the epoch's number; `status` on any change; `end` at the end."""
    follower = Follower(service, job_id, last_event_id)

    async def stream(news: list[ServerSentEvent]) -> AsyncIterator[ServerSentEvent]:
        while True:
            for event in news:
                yield event
            if follower.ended:
                return
            await asyncio.sleep(POLL_SECONDS)
            try:
                news = await run_in_threadpool(follower.news)
            except UNAVAILABLE:
                news = []
            except NotFoundError:  # it ended and was deleted between two looks
                return

    return EventSourceResponse(stream(follower.news()))
