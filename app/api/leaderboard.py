"""Serves the training curves of a board's entries."""

from typing import Annotated

from fastapi import APIRouter, Query, Request, Response
from pydantic import Field

from app.api.downloads import Format, declared, download, typeset
from app.boards.curves import read_curves
from app.catalog.reading import read_catalog
from app.errors import ConflictError
from app.service import CurrentService, Service
from optbench.schema.fields import IgnoreCase
from optbench.schema.leaderboard import BoardFilter, CurveFilter, Curves, Leaderboard
from optbench.views.ranking import board_tables
from optbench.views.sheets import boards_sheet, to_csv

MAX_EXPORTED = 20_000  # boards, and entries on each
router = APIRouter(tags=["leaderboard"])


class BoardQuery(BoardFilter):
    format: Annotated[Format, IgnoreCase] = Field(
        "json", description="An export is whole, unless `limit` or `entry_limit` is given."
    )


@router.get(
    "/leaderboard", response_model=Leaderboard, responses=declared("csv", "markdown", "latex")
)
def leaderboard(
    wanted: Annotated[BoardQuery, Query()], service: CurrentService, request: Request
) -> Leaderboard | Response:
    """One board for each set of jobs that can be compared fairly, the latest first."""
    if wanted.format == "json":
        return service.leaderboards.read(wanted)
    found = _read_whole(service, wanted, {"limit", "entry_limit"} - set(request.query_params))
    plain = found.model_dump(mode="json")
    if wanted.format == "csv":
        text = to_csv(boards_sheet(plain["boards"]))
    else:
        catalog = read_catalog(service.settings, service.plugins)
        tables = board_tables(plain, catalog.model_dump(mode="json"))
        text = typeset(tables, wanted.format)
    return download(text, "leaderboard", wanted.format)


def _read_whole(service: Service, wanted: BoardQuery, lifted: set[str]) -> Leaderboard:
    """Read one large page, because pages read in turn could miss or repeat entries as jobs end."""
    found = service.leaderboards.read(wanted.model_copy(update=dict.fromkeys(lifted, MAX_EXPORTED)))
    is_cut = {
        "limit": found.next_offset,
        "entry_limit": any(board.next_entry_offset for board in found.boards),
    }
    if any(is_cut[name] for name in lifted):
        raise ConflictError(
            f"an export holds at most {MAX_EXPORTED} boards of {MAX_EXPORTED} entries; "
            "add filters, or page it with limit and entry_limit"
        )
    return found


@router.get("/curves")
def curves(wanted: Annotated[CurveFilter, Query()], service: CurrentService) -> Curves:
    """Chosen entries of one board, epoch by epoch: the mean over seeds and its 95% interval.

    Seeds count as they do on the board, and the times of different hardware never mix.
    """
    return read_curves(service, wanted)
