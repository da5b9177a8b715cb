from typing import Annotated, Any, Literal

from fastapi import APIRouter, Query, Response
from pydantic import Field

from app.api.downloads import Format, declared, download, typeset
from app.catalog.reading import read_catalog
from app.jobs import ending
from app.service import CurrentService, IdempotencyKey, StudyId
from app.studies import extending, repeating, starting
from app.studies.results import reading
from optbench.schema.fields import IgnoreCase
from optbench.schema.leaderboard import Scoring
from optbench.schema.study import Extension, StudyRequest
from optbench.schema.study_results import EnvironmentList, Study, StudyFilter, StudyList, TrialList
from optbench.views.names import defaults_in
from optbench.views.sheets import pairs_sheet, ranking_sheet, to_csv
from optbench.views.study import concluded_tables

router = APIRouter(prefix="/studies", tags=["studies"])


class StudyQuery(Scoring):
    format: Annotated[Format, IgnoreCase] = "json"
    table: Annotated[Literal["ranking", "pairs"], IgnoreCase] = Field(
        "ranking", description="Which one a CSV holds. The other formats hold both."
    )


@router.post("", status_code=202)
def submit_study(
    request: StudyRequest,
    service: CurrentService,
    response: Response,
    idempotency_key: IdempotencyKey = None,
) -> Study:
    """Tune each optimizer with the same budget, then run the winners on fresh seeds."""
    study_id = starting.submit_study(service, service.plugins, request, idempotency_key)
    response.headers["Location"] = f"/studies/{study_id}"
    return reading.read_study(service, study_id, Scoring())


@router.get("")
def list_studies(wanted: Annotated[StudyFilter, Query()], service: CurrentService) -> StudyList:
    """Newest first."""
    return reading.list_studies(service, wanted)


@router.get("/{study_id}", response_model=Study, responses=declared("csv", "markdown", "latex"))
def read_study(
    study_id: StudyId, wanted: Annotated[StudyQuery, Query()], service: CurrentService
) -> Study | Response:
    """Progress, the ranked entries, and each pair's difference."""
    study, name = reading.read_study(service, study_id, wanted), f"study-{study_id}"
    if wanted.format == "json":
        return study
    plain = study.model_dump(mode="json")
    if wanted.format == "csv":
        sheet = pairs_sheet(plain) if wanted.table == "pairs" else ranking_sheet(plain)
        return download(to_csv(sheet), f"{name}-{wanted.table}", "csv")
    defaults = defaults_in(read_catalog(service.settings, service.plugins).model_dump(mode="json"))
    tables = concluded_tables(plain, defaults)
    return download(typeset(tables, wanted.format), name, wanted.format)


@router.get("/{study_id}/request")
def read_request(study_id: StudyId, service: CurrentService) -> dict[str, Any]:
    """The request that repeats it: its own, with any default that has changed since."""
    return repeating.request_to_repeat(service, service.plugins, study_id)


@router.get("/{study_id}/trials")
def read_trials(study_id: StudyId, service: CurrentService) -> TrialList:
    return reading.read_trials(service, study_id)


@router.get("/{study_id}/environments")
def read_environments(study_id: StudyId, service: CurrentService) -> EnvironmentList:
    """The different hardware, versions and code on which its jobs ran."""
    return reading.read_environments(service, study_id)


@router.post("/{study_id}/extend", status_code=202)
def extend_study(
    study_id: StudyId,
    extension: Extension,
    service: CurrentService,
    idempotency_key: IdempotencyKey = None,
) -> Study:
    """Add seeds, trials or optimizers, or retune entries, and take up what was cancelled."""
    extending.extend_study(service, service.plugins, study_id, extension, idempotency_key)
    return reading.read_study(service, study_id, Scoring())


@router.post("/{study_id}/cancel")
def cancel_study(study_id: StudyId, service: CurrentService) -> Study:
    """Cancel its unfinished jobs. Finished ones are kept."""
    ending.cancel_study(service, study_id)
    return reading.read_study(service, study_id, Scoring())


@router.delete("/{study_id}", status_code=204)
def delete_study(study_id: StudyId, service: CurrentService) -> None:
    """Delete a study that has ended, with all its jobs."""
    ending.delete_study(service, study_id)
