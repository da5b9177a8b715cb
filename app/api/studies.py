from typing import Annotated

from fastapi import APIRouter, Query, Response

from app.lifecycle import ending, submitting
from app.queries import studies
from app.queries.leaderboard import Scoring
from app.queries.studies import Study, StudyFilter, StudyList, TrialList
from app.service import CurrentService, IdempotencyKey, StudyId
from app.spec.study import StudyRequest

router = APIRouter(prefix="/studies", tags=["studies"])


@router.post("", status_code=202)
def submit_study(
    request: StudyRequest,
    service: CurrentService,
    response: Response,
    idempotency_key: IdempotencyKey = None,
) -> Study:
    """Tune each optimizer with the same budget, then repeat the winners on fresh seeds."""
    study_id = submitting.submit_study(service, service.plugins, request, idempotency_key)
    response.headers["Location"] = f"/studies/{study_id}"
    return studies.read_study(service, study_id, Scoring())


@router.get("")
def list_studies(wanted: Annotated[StudyFilter, Query()], service: CurrentService) -> StudyList:
    """Newest first."""
    return studies.list_studies(service, wanted)


@router.get("/{study_id}")
def read_study(
    study_id: StudyId, scoring: Annotated[Scoring, Query()], service: CurrentService
) -> Study:
    """Progress, the ranked entries, and each pair's difference."""
    return studies.read_study(service, study_id, scoring)


@router.get("/{study_id}/trials")
def read_trials(study_id: StudyId, service: CurrentService) -> TrialList:
    return studies.read_trials(service, study_id)


@router.post("/{study_id}/cancel")
def cancel_study(study_id: StudyId, service: CurrentService) -> Study:
    """Cancel its unfinished jobs. Finished ones are kept."""
    ending.cancel_study(service, study_id)
    return studies.read_study(service, study_id, Scoring())


@router.delete("/{study_id}", status_code=204)
def delete_study(study_id: StudyId, service: CurrentService) -> None:
    """Delete a study that has ended, with all its jobs."""
    ending.delete_study(service, study_id)
