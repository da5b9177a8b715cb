from typing import Annotated, Literal

from fastapi import APIRouter, Response

from app.api.downloads import declared, download
from app.database.lookups import parse_id
from app.jobs.reading import read_job, read_results
from app.logs.posted import LoggedEpochs
from app.service import CurrentService, JobId
from optbench.schema.fields import IgnoreCase
from optbench.schema.findings import Diagnosis
from optbench.schema.job_results import Results
from optbench.views.sheets import epochs_sheet, to_csv

router = APIRouter(tags=["results"])


@router.get("/jobs/{job_id}/results", response_model=Results, responses=declared("csv"))
def results(
    job_id: JobId,
    service: CurrentService,
    baseline: str | None = None,
    format: Annotated[Literal["json", "csv"], IgnoreCase] = "json",
) -> Results | Response:
    """Every epoch so far, and what got worse. `baseline` is a job to compare with.

    CSV holds the epochs alone.
    """
    found = read_results(service, job_id, parse_id("job", baseline) if baseline else None)
    if format == "json":
        return found
    spec = read_job(service, job_id).spec.model_dump(mode="json")
    sheet = epochs_sheet(found.model_dump(mode="json"), spec)
    return download(to_csv(sheet), f"job-{job_id}", format)


@router.post("/diagnose")
def diagnose(log: LoggedEpochs) -> Diagnosis:
    """Findings for epochs that were logged anywhere."""
    return log.diagnose()
