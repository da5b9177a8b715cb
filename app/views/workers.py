"""Who is working."""

from datetime import datetime
from typing import Literal

import sqlalchemy as sa
from pydantic import BaseModel, Field

from app.lifecycle.backend import Backend
from app.store import jobs, tables, workers
from app.views.common import Id


class Worker(BaseModel):
    id: str
    host: str
    pid: int
    device: str
    threads: int
    state: Literal["starting", "idle", "busy", "paused", "silent"]
    live: bool
    problem: str | None = Field(description="Why it is paused.")
    job_id: Id | None
    started_at: datetime
    heartbeat_at: datetime


class WorkerList(BaseModel):
    workers: list[Worker]
    queued_jobs: int


def list_workers(backend: Backend) -> WorkerList:
    running = sa.select(tables.jobs.c.worker_id, tables.jobs.c.id).filter_by(status="running")
    with backend.database.read() as connection:
        rows = workers.every(connection, backend.settings.worker_timeout_seconds)
        job_of = {job.worker_id: job.id for job in connection.execute(running)}
        queued = jobs.count_queued(connection)
    described = []
    for row in rows:
        state = "silent" if not row.live else "busy" if row.id in job_of else row.state
        described.append(Worker(**row._asdict() | {"state": state}, job_id=job_of.get(row.id)))
    return WorkerList(workers=described, queued_jobs=queued)
