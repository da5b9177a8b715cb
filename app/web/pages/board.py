"""The leaderboard, one board at a time."""

from typing import Annotated

import sqlalchemy as sa
from fastapi import APIRouter, Query, Request, Response
from pydantic import Field

from app.database.tables import jobs
from app.errors import NotFoundError
from app.jobs.reading import list_jobs, list_workers
from app.service import CurrentService, Service
from app.web import messages
from app.web.pages.comparison import ComparisonView, compare
from app.web.rendering import PageRoute, render
from optbench.schema.fields import MAX_OFFSET, Text
from optbench.schema.job_results import JobFilter
from optbench.schema.leaderboard import Board, BoardFilter, EntryFilter
from optbench.views.ranking import profile_note

router = APIRouter(route_class=PageRoute)


class BoardView(ComparisonView, EntryFilter):
    board: Text | None = None  # the latest by default
    optimizer: messages.Name = None
    entry_limit: int = Field(10, ge=1, le=200)
    offset: int = Field(0, ge=0, le=MAX_OFFSET)  # into the list of boards


@router.get("/")
def board_page(
    request: Request, view: Annotated[BoardView, Query()], service: CurrentService
) -> Response:
    # The list needs it only for the profile score, and other boards may lack this one's metric.
    cost = view.rank_by if view.rank_by == "steps_to_target" else None
    listing = BoardFilter(offset=view.offset, rank_by=cost, entry_limit=1)
    overview = service.leaderboards.read(listing)
    if not overview.boards and not view.board:
        if view.offset:
            raise NotFoundError("there are not that many boards")
        active = list_jobs(service, JobFilter(status=["queued", "running"], limit=1)).jobs
        return render(request, "welcome.html", active=active, workers=list_workers(service).workers)
    key = view.board or overview.boards[0].key
    wanted = BoardFilter(
        board=key, **{name: getattr(view, name) for name in EntryFilter.model_fields}
    )
    board = _read_board(service, wanted)
    return render(
        request,
        "board.html",
        board=board,
        overview=overview,
        listing=listing,
        studies=_studies_of(service, board),
        profile_note=profile_note(overview.model_dump(mode="json")),
        export=wanted.model_dump(exclude_defaults=True, exclude={"entry_limit", "entry_offset"}),
        **compare(service, board, view, board=key),
    )


def _read_board(service: Service, wanted: BoardFilter) -> Board:
    """A board stays on show, without entries, when none passes the filters."""
    filters = {"optimizer": wanted.optimizer, "precision": wanted.precision}
    probe = BoardFilter.model_validate(filters | {"board": wanted.board, "entry_limit": 1})
    is_empty = any(filters.values()) and not service.leaderboards.read(probe).boards
    if is_empty:
        wanted = wanted.model_copy(update=dict.fromkeys(filters))
    if not (boards := service.leaderboards.read(wanted).boards):
        key = str(wanted.board)[:70]
        raise NotFoundError(f"there is no board {key!r}; its jobs may have been deleted")
    nothing = {"entries": [], "entry_count": 0, "next_entry_offset": None}
    return boards[0].model_copy(update=nothing if is_empty else {})


def _studies_of(service: Service, board: Board) -> dict[str, int]:
    """For entries' latest jobs, the studies that ran them."""
    ids = [int(entry.jobs[-1]) for entry in board.entries]
    query = sa.select(jobs.c.id, jobs.c.study_id).where(jobs.c.id.in_(ids))
    with service.database.read() as connection:
        return {str(job): study for job, study in connection.execute(query) if study}
