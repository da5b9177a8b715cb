from typing import Annotated

from fastapi import APIRouter, Query

from app.api.service import CurrentService
from app.views.leaderboard import BoardFilter, Leaderboard

router = APIRouter(tags=["leaderboard"])


@router.get("/leaderboard")
def leaderboard(wanted: Annotated[BoardFilter, Query()], service: CurrentService) -> Leaderboard:
    """One board for each set of jobs that can be compared fairly, the latest first."""
    return service.leaderboards.read(wanted)
