"""Serves the training curves of a board's entries."""

from typing import Annotated

from fastapi import APIRouter, Query

from app.boards.curves import read_curves
from app.service import CurrentService
from optbench.schema.leaderboard import CurveFilter, Curves

router = APIRouter(tags=["leaderboard"])


@router.get("/curves")
def curves(wanted: Annotated[CurveFilter, Query()], service: CurrentService) -> Curves:
    """Chosen entries of one board, epoch by epoch: the mean over seeds and its 95% interval.

    Seeds count as they do on the board, and the times of different hardware never mix.
    """
    return read_curves(service, wanted)
