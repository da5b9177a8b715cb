"""Turns a new study into one of its shards, which carries on from that shard's file."""

from contextlib import nullcontext
from typing import IO

from app.database import tables
from app.database.backend import Backend
from app.errors import ConflictError, RequestError
from app.jobs import job_rows
from app.jobs.repeats import Fingerprints
from app.jobs.routing import Router
from app.studies import study_rows
from app.studies.advancing import carry_on, missing_jobs
from app.studies.plan import Shards, StudyPlan
from app.studies.searches import by_search, present_code
from app.transfer.checking import is_divisible
from app.transfer.importing import add_jobs
from app.transfer.joining import planned_of, wanted_of
from app.transfer.staging import Staged, stage
from optbench.schema.study import StudyRequest
from optbench.schema.transfer import Shard


def become_shard(
    backend: Backend, study_id: int, shard: Shard, present: Fingerprints, saved: IO[bytes] | None
) -> None:
    """Replace the jobs of a study that no worker has begun by those of one shard."""
    with stage(saved) if saved else nullcontext() as staged, backend.database.write() as connection:
        study = study_rows.get(connection, study_id)
        plan = StudyPlan(**study.plan)
        if shard.total > len(plan.seeds):
            raise RequestError(f"{len(plan.seeds)} seeds make at most {len(plan.seeds)} shards")
        if shard.total > 1 and not is_divisible(plan):
            raise RequestError(
                "with `--tuning once` all seeds share one search, which cannot be divided. "
                "Leave that option out, or run the whole study as shard 1/1"
            )
        plan.shards = Shards(count=shard.total, own=shard.number)
        connection.execute(tables.jobs.delete().filter_by(study_id=study_id))
        if staged:
            _check_same(staged, StudyRequest(**study.request), plan)
            add_jobs(connection, study_id, staged, known=())
            plan.repeats = staged.plan.repeats
            study_rows.update(connection, study_id, created_at=staged.header.created_at)
            rows = study_rows.jobs_of(connection, study_id)
            _check_code(plan, present_code(plan, rows), present)
            searches = (search for own in by_search(plan, rows) for search in own)
            failed = [job.id for search in searches for job in search.given_up()]
            study_rows.set_aside(connection, failed)
        study_rows.update(connection, study_id, plan=plan.model_dump())
        job_rows.insert_many(connection, missing_jobs(connection, study_id, plan))
        carry_on(Router(backend, connection), study_id)


def _check_same(staged: Staged, request: StudyRequest, plan: StudyPlan) -> None:
    if wanted_of(staged.request) != wanted_of(request):
        raise ConflictError("it holds another study")
    if (shards := staged.plan.shards) != plan.shards:
        part = f"shard {shards.own}/{shards.count}" if shards and shards.own else "all"
        raise ConflictError(f"it holds {part} of this study")
    if planned_of(staged.plan) != planned_of(plan):
        raise ConflictError("it was planned with other defaults, or for data of another size")


def _check_code(plan: StudyPlan, codes: list[dict[str, str]], present: Fingerprints) -> None:
    for entry, code in zip(plan.entries, codes, strict=True):
        for part in ("optimizer", "model"):
            name = getattr(entry.spec, part)
            if part in code and present.get((part, name), code[part]) != code[part]:
                raise ConflictError(f"it holds runs from before {name} was edited")
