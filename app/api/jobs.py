"""Serves the routes that submit, read, cancel and delete jobs."""

from typing import Annotated

from fastapi import APIRouter, Query, Response

from app.jobs import ending, reading, submitting
from app.service import CurrentService, IdempotencyKey, JobId
from optbench.schema.job import JobRequest
from optbench.schema.job_results import Job, JobFilter, JobList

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
    headers = {"Content-Disposition": f'attachment; filename="job-{job_id}.safetensors"'}
    return Response(reading.read_weights(service, job_id), headers=headers, media_type=BINARY)


@router.post("/{job_id}/cancel")
def cancel_job(job_id: JobId, service: CurrentService) -> Job:
    """Stop a queued or running job. Its epochs are kept."""
    ending.cancel_job(service, job_id)
    return reading.read_job(service, job_id)


@router.delete("/{job_id}", status_code=204)
def delete_job(job_id: JobId, service: CurrentService) -> None:
    """Delete a job that has ended, with its epochs and its place on the leaderboard."""
    ending.delete_job(service, job_id)
