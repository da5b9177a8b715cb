"""Studies that have ended, kept in memory, since every control on their page reads them again."""

import json
from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import sqlalchemy as sa

from app.database.tables import studies
from app.service import Service
from app.studies.results.reading import (
    count_untaken,
    describe_study,
    describe_trials,
    load_study,
    seconds_at_work,
)
from optbench.schema.leaderboard import Scoring
from optbench.schema.study_results import Study, Trial


class Version(NamedTuple):
    """A study's version, which changes when it ends or is extended."""

    study_id: int
    finished_at: float | None
    request: int


class WholeStudy(NamedTuple):
    """All that a study's page shows."""

    study: Study
    trials: Sequence[Trial]
    seconds: float | None  # how long it took, once it has ended
    has_rest: bool  # it was cut short, and extending it would run more jobs


def versions_of(service: Service, study_ids: Sequence[int]) -> list[Version]:
    query = sa.select(studies.c.id, studies.c.finished_at, sa.cast(studies.c.request, sa.Text))
    with service.database.read() as connection:
        rows = connection.execute(query.where(studies.c.id.in_(study_ids)))
        return [Version(study_id, end, hash(request)) for study_id, end, request in rows]


def read_whole(service: Service, study_id: int, scoring: Scoring) -> WholeStudy:
    match versions_of(service, [study_id]):
        case [version] if version.finished_at:
            given = {name: getattr(scoring, name) for name in Scoring.model_fields}
            how = json.dumps({name: str(value) for name, value in given.items() if value})
            return _remembered(service, version, how)
    return _read(service, study_id, scoring)


@lru_cache(maxsize=8)
def _remembered(service: Service, version: Version, scoring: str) -> WholeStudy:
    return _read(service, version.study_id, Scoring.model_validate_json(scoring))


def _read(service: Service, study_id: int, scoring: Scoring) -> WholeStudy:
    stored = load_study(service, study_id)
    study, plan, jobs = describe_study(stored, scoring), stored.plan, stored.jobs
    return WholeStudy(
        study,
        describe_trials(plan, jobs),
        seconds=seconds_at_work(service, study_id) if study.finished_at else None,
        has_rest=study.status in ("cancelled", "failed") and count_untaken(plan, jobs) > 0,
    )
