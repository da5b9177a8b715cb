"""Finds the stored study that a file belongs to: an earlier copy of it, or its fellow shards."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from typing import Any

import sqlalchemy as sa

from app.boards import board_rows
from app.database.engine import Row
from app.database.tables import jobs, studies
from app.digest import digest
from app.identity import request_key, work
from app.studies import study_rows
from app.studies.plan import StudyPlan
from app.studies.searches import by_search
from app.transfer.staging import Mark, Staged, Stamp, as_text
from optbench.schema.study import StudyRequest

IMPORTED = "imported "  # begins the `request_digest` of a study that came from files
Marks = dict[Stamp, Mark]


class Held:
    """A stored study, with the marks of its jobs."""

    def __init__(self, connection: sa.Connection, study: Row) -> None:
        self.study, self.plan = study, StudyPlan(**study.plan)
        self.marks: Marks = dict(_read_marks(connection, study.id))

    def share_of(self, staged: Staged) -> Marks:
        """Pick the jobs that the file speaks for: all of them, or those of its shard's seeds."""
        plan = staged.plan
        if not shard_of(plan):
            return self.marks

        @cache
        def seeds(entry: int, search: int) -> set[int]:
            return set(plan.seeds_of(plan.entries[entry], search))

        return {
            stamp: mark
            for stamp, mark in self.marks.items()
            if mark.search is not None
            and (own := seeds(stamp.entry, mark.search))
            and (stamp.rung is not None or stamp.seed in own)
        }

    def has_finished(self, shard: int | None) -> bool:
        return bool(shard and self.plan.shards and shard not in self.plan.shards.missing)

    def has(self, staged: Staged) -> bool:
        """Tell whether the file has nothing to add."""
        if staged.marks.keys() <= self.marks.keys():
            return True
        share = self.share_of(staged)
        if share.keys() <= staged.marks.keys():
            return False
        # The shard was started twice, and the start that came further counts.
        is_further = staged.header.status == "succeeded" or len(staged.marks) > len(share)
        return self.has_finished(shard_of(staged.plan)) or not is_further


def shard_of(plan: StudyPlan) -> int | None:
    return plan.shards.own if plan.shards else None


def wanted_of(request: StudyRequest) -> str:
    """Hash a request without the fields in which the shards of one study may differ."""
    alike = {"device": "any", "priority": 0, "reuse": True}
    return request_key(StudyRequest.model_validate(request.stored() | alike))


def planned_of(plan: StudyPlan) -> str:
    """Hash what a plan takes from the catalog and the data's size, as well as from its request."""
    entries = [
        (work(entry.spec), entry.model_dump(exclude={"spec", "trusted"})) for entry in plan.entries
    ]
    return digest(entries, plan.model_dump(exclude={"entries", "shards", "repeats", "restarted"}))


def key_of(staged: Staged) -> str:
    shards = staged.plan.shards
    return IMPORTED + digest(wanted_of(staged.request), shards and shards.count)


def find_study(connection: sa.Connection, staged: Staged) -> tuple[Held | None, str | None]:
    """Find the study that has the file's jobs, or can take them. Else say why a like one cannot."""
    is_copy = studies.c.created_at == staged.header.created_at
    query = studies.select().where(is_copy | (studies.c.request_digest == key_of(staged)))
    rows = connection.execute(query.order_by(studies.c.id.desc()).with_for_update(key_share=True))
    fitting, note = None, None
    for study in rows.all():
        held = Held(connection, study)
        is_same = study.created_at == staged.header.created_at
        if (staged.marks or is_same) and staged.marks.keys() <= held.marks.keys():
            return held, None
        if not (study.request_digest or "").startswith(IMPORTED):
            continue
        if not shard_of(staged.plan):
            is_earlier = is_same and held.marks.keys() <= staged.marks.keys()
            fitting = fitting or (held if is_earlier else None)
        elif study.request_digest == key_of(staged):
            if obstacle := _obstacle(held, staged):
                note = note or f"It cannot join study {study.id}, {obstacle}."
            fitting = fitting or (None if obstacle else held)
    return fitting, None if fitting else note


def _obstacle(held: Held, staged: Staged) -> str | None:
    """Say why a shard cannot join a study of the same request, if it cannot."""
    if not held.plan.shards:
        return "which has been extended"
    if planned_of(held.plan) != planned_of(staged.plan):
        return "which was planned with other defaults or for data of another size"
    ours, theirs = _code_by_entry(held.marks), _code_by_entry(staged.marks)
    if any(ours[entry].isdisjoint(theirs[entry]) for entry in ours.keys() & theirs.keys()):
        return "which ran on other code or data"
    if held.has_finished(shard_of(staged.plan)):
        before = {mark.hardware for mark in held.share_of(staged).values()} | {None}
        if not {mark.hardware for mark in staged.marks.values()} <= before:
            return "which has this shard already, from other hardware"
    return None


def _code_by_entry(marks: Marks) -> dict[int, set[str]]:
    found = defaultdict(set)
    for stamp, mark in marks.items():
        if mark.code and mark.search is not None:
            found[stamp.entry].add(mark.code)
    return found


def _read_marks(connection: sa.Connection, study_id: int) -> Iterator[tuple[Stamp, Mark]]:
    def of_json(part: sa.ColumnElement[Any]) -> sa.Cast[Any]:
        return sa.cast(part, study_rows.QuickJson)

    query = sa.select(
        *jobs.c["id", "search", "board_key", "entry", "rung", "trial"],
        of_json(jobs.c.spec["seed"]),
        *jobs.c["created_at", "finished_at"],
        jobs.c.summary.is_not(None),
        of_json(jobs.c.environment["fingerprints"]),
        of_json(jobs.c.environment["hardware"]),
    )
    rows = connection.execute(query.where(jobs.c.study_id == study_id))
    for job_id, search, board_key, *stamp, has_run, code, hardware in rows:
        where = (as_text(each if has_run else None) for each in (code, hardware))
        yield Stamp(*stamp), Mark(job_id, search, board_key, *where)


def drop_needless_seeds(connection: sa.Connection, study_id: int, plan: StudyPlan) -> None:
    """Set aside the seeds of each entry that had no winner in any shard.

    A whole study does not run them. A shard does, since it cannot know of the others' winners.
    """
    for searches in by_search(plan, study_rows.jobs_of(connection, study_id)):
        if not (rungs := plan.rungs(searches[0].entry)):
            continue
        last = (job for search in searches for job in search.at(len(rungs) - 1))
        if not any(job.status == "succeeded" for job in last):
            seeds = [job for search in searches for job in search.at(None)]
            board_rows.take_off(connection, seeds)
            study_rows.set_aside(connection, [job.id for job in seeds])
