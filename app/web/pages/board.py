"""The leaderboard, one board at a time."""

from functools import cache
from typing import Annotated

import sqlalchemy as sa
from fastapi import APIRouter, Query, Request, Response
from pydantic import Field

from app.database.tables import boards, jobs
from app.errors import NotFoundError
from app.jobs.reading import list_jobs, list_workers
from app.service import CurrentService, Service
from app.studies import study_rows
from app.web import messages
from app.web.marks import Mark, marks_of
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
    is_emptied = bool(view.board and _is_emptied(service, view.board))
    if is_emptied and overview.boards:
        reason = "Its jobs have been deleted. It returns here if more such jobs finish."
        return render(request, "error.html", title="This board is empty", reason=reason, code=200)
    if not overview.boards and (is_emptied or not view.board):
        if view.offset and not is_emptied:
            raise NotFoundError("there are not that many boards")
        active = list_jobs(service, JobFilter(status=["queued", "running"], limit=1)).jobs
        return render(request, "welcome.html", active=active, workers=list_workers(service).workers)
    key = view.board or overview.boards[0].key
    wanted = BoardFilter(
        board=key, **{name: getattr(view, name) for name in EntryFilter.model_fields}
    )
    board = _read_board(service, wanted)
    studies, marks = _in_studies(service, board)
    return render(
        request,
        "board.html",
        board=board,
        overview=overview,
        listing=listing,
        studies=studies,
        profile_note=profile_note(overview.model_dump(mode="json")),
        export=wanted.model_dump(exclude_defaults=True, exclude={"entry_limit", "entry_offset"}),
        **compare(service, board, view, marks, board=key),
    )


def _read_board(service: Service, wanted: BoardFilter) -> Board:
    """Read a board, which stays on show without entries when none passes the filters."""
    filters = {"optimizer": wanted.optimizer, "precision": wanted.precision}
    probe = BoardFilter.model_validate(filters | {"board": wanted.board, "entry_limit": 1})
    is_empty = any(filters.values()) and not service.leaderboards.read(probe).boards
    if is_empty:
        wanted = wanted.model_copy(update=dict.fromkeys(filters))
    if not (found := service.leaderboards.read(wanted).boards):
        key = str(wanted.board)[:70]
        raise NotFoundError(f"there is no board {key!r}")
    nothing = {"entries": [], "entry_count": 0, "next_entry_offset": None}
    return found[0].model_copy(update=nothing if is_empty else {})


def _is_emptied(service: Service, key: str) -> bool:
    with service.database.read() as connection:
        return bool(
            connection.scalar(sa.select(boards.c.job_count == 0).where(boards.c.key == key))
        )


def _in_studies(service: Service, board: Board) -> tuple[dict[str, int], dict[str, Mark]]:
    """Find the studies that ran the entries' latest jobs, and the entries' marks on their pages.

    The studies are by job, and the marks by the entry's key.
    """
    keys = {int(entry.jobs[-1]): str(entry.key) for entry in board.entries}
    query = sa.select(jobs.c.id, jobs.c.study_id, jobs.c.entry).where(jobs.c.id.in_(keys))
    with service.database.read() as connection:

        @cache
        def marks_in(study_id: int) -> list[Mark]:
            plan = study_rows.plan_of(connection, study_id)
            names, optimizers = plan.entry_names(), (e.spec.optimizer for e in plan.entries)
            marks = marks_of(dict(zip(names, optimizers, strict=True)))
            return [marks[name] for name in names]

        rows = [job for job in connection.execute(query) if job.study_id]
        marks = {keys[job.id]: marks_in(job.study_id)[job.entry] for job in rows}
    return {str(job.id): job.study_id for job in rows}, marks
