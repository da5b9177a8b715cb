"""Serves the routes that submit, read, cancel and delete jobs."""

from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response
from fastapi.responses import StreamingResponse

from app.api.downloads import declared, download
from app.jobs import ending, inside, reading, submitting
from app.service import CurrentService, IdempotencyKey, JobId
from optbench.schema.fields import IgnoreCase
from optbench.schema.inside import Log, Trace
from optbench.schema.job import JobRequest
from optbench.schema.job_results import Job, JobFilter, JobList
from optbench.views.inside import trace_sheet
from optbench.views.sheets import to_csv

BINARY = "application/octet-stream"
router = APIRouter(prefix="/jobs", tags=["jobs"])


@router.post("", status_code=202)
def submit_job(
    request: JobRequest,
    service: CurrentService,
    response: Response,
    idempotency_key: IdempotencyKey = None,
) -> Job:
    """Queue one training run."""
    job_id = submitting.submit_job(service, service.plugins, request, idempotency_key)
    response.headers["Location"] = f"/jobs/{job_id}"
    return reading.read_job(service, job_id)


@router.get("")
def list_jobs(wanted: Annotated[JobFilter, Query()], service: CurrentService) -> JobList:
    """Newest first."""
    return reading.list_jobs(service, wanted)


@router.get("/{job_id}")
def read_job(job_id: JobId, service: CurrentService) -> Job:
    return reading.read_job(service, job_id)


@router.get(
    "/{job_id}/weights", response_class=Response, responses={200: {"content": {BINARY: {}}}}
)
def read_weights(job_id: JobId, service: CurrentService) -> Response:
    """The final weights of a job that set `keep_weights`, as a safetensors file."""
    size, parts = reading.read_weights(service, job_id)
    headers = {
        "Content-Disposition": f'attachment; filename="job-{job_id}.safetensors"',
        "Content-Length": str(size),
    }
    return StreamingResponse(parts, headers=headers, media_type=BINARY)


@router.get("/{job_id}/trace", response_model=Trace, responses=declared("csv"))
def read_trace(
    job_id: JobId,
    service: CurrentService,
    format: Annotated[Literal["json", "csv"], IgnoreCase] = "json",
) -> Trace | Response:
    """The loss and each tensor's norms at every `trace_every`th step of the finished epochs."""
    trace = inside.read_trace(service, job_id)
    if format == "json":
        return trace
    return download(to_csv(trace_sheet(trace.model_dump())), f"job-{job_id}-trace", format)


@router.get("/{job_id}/log")
def read_log(job_id: JobId, service: CurrentService) -> Log:
    """What the job has printed so far, with the traceback of any error."""
    return inside.read_log(service, job_id)


@router.post("/{job_id}/cancel")
def cancel_job(job_id: JobId, service: CurrentService) -> Job:
    """Stop a queued or running job. Its epochs are kept."""
    ending.cancel_job(service, job_id)
    return reading.read_job(service, job_id)


@router.delete("/{job_id}", status_code=204)
def delete_job(job_id: JobId, service: CurrentService) -> None:
    """Delete a job that has ended, with its epochs and its place on the leaderboard."""
    ending.delete_job(service, job_id)
