from fastapi import APIRouter

from app.analysis.findings import Diagnosis, LoggedEpochs
from app.api.service import CurrentService, JobId
from app.views.common import parse_id
from app.views.jobs import Results, read_results

router = APIRouter(tags=["results"])


@router.get("/jobs/{job_id}/results")
def results(job_id: JobId, service: CurrentService, baseline: str | None = None) -> Results:
    """Every epoch so far, and what got worse. `baseline` is a job to compare with."""
    return read_results(service, job_id, parse_id("job", baseline) if baseline else None)


@router.post("/diagnose")
def diagnose(log: LoggedEpochs) -> Diagnosis:
    """Findings for epochs that were logged anywhere."""
    return log.diagnose()
