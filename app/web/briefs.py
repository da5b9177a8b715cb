"""A study in a line: what it compares, on what, and what won."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import sqlalchemy as sa

from app.database.tables import jobs
from app.errors import NotFoundError
from app.service import Service
from app.studies.results.reading import read_study
from app.web.marks import Mark, marks_of
from app.web.remembered import Version, versions_of
from optbench.schema.job_results import ACTIVE
from optbench.schema.leaderboard import Scoring
from optbench.schema.measures import METRICS
from optbench.schema.study_results import Study
from optbench.views import names, numbers
from optbench.views.study import budget
from optbench.views.wording import count


class Entrant(NamedTuple):
    name: str
    optimizer: str
    mark: Mark


class Brief(NamedTuple):
    id: str
    problems: list[str]
    details: str
    budget: str
    seeds: int
    trials: int
    jobs: int
    entries: list[Entrant]
    score: str  # the leader's, if it has one
    standing: str  # what may be said of the leader


def read_briefs(service: Service, study_ids: Sequence[int]) -> dict[str, Brief]:
    """By id, less any that are gone. Those of running studies say only what was planned."""
    briefs = (_brief(service, version) for version in versions_of(service, study_ids))
    return {brief.id: brief for brief in briefs if brief}


def count_finished(service: Service, study_ids: Sequence[int]) -> dict[str, int]:
    query = sa.select(jobs.c.study_id, sa.func.count()).group_by(jobs.c.study_id)
    query = query.where(
        jobs.c.study_id.in_(study_ids), jobs.c.status.not_in((*ACTIVE, "cancelled"))
    )
    with service.database.read() as connection:
        return {str(study_id): ended for study_id, ended in connection.execute(query)}


@lru_cache(maxsize=2000)  # a winner takes all of a study's jobs to find, and the list is polled
def _brief(service: Service, version: Version) -> Brief | None:
    try:
        study = read_study(service, version.study_id, Scoring())
    except NotFoundError:
        return None
    plain = study.model_dump(mode="json", exclude={"pairs"})
    marks = marks_of({entry.name: entry.optimizer for entry in study.entries})
    return Brief(
        id=study.id,
        problems=[each.name for each in study.problems] or [f"{study.dataset} / {study.model}"],
        details="" if study.problems else " · ".join(names.problem_details(plain)),
        budget=budget(plain),
        seeds=study.seeds,
        trials=study.trials,
        jobs=study.progress.total,
        entries=[Entrant(e.name, e.optimizer, marks[e.name]) for e in study.entries],
        score=_score(study),
        standing=_standing(study),
    )


def _standing(study: Study) -> str:
    """It claims no more than the verdict."""
    leader, *others = study.entries
    level = [p for p in study.pairs if p.first == leader.name and not p.distinguishable]
    if not any(entry.rank for entry in others):
        return ""
    if leader.provisional:
        return "Leads, on one seed"
    if level:
        return f"Leads, level with {count(len(level), 'other')}"
    if not study.winner:
        return "Leads, with no clear winner"
    return "Best setting" if any(e.tuning == "once" for e in study.entries) else "Winner"


def _score(study: Study) -> str:
    leader = study.entries[0]
    is_lost = leader.diverged_seeds + leader.failed_seeds == leader.seeds
    if study.status != "succeeded" or not leader.rank or is_lost:
        return ""
    if study.problems:
        return f"score {numbers.number(leader.score.mean, numbers.SUITE_SCORE)}"
    metric = METRICS[study.rank_by]
    return f"{numbers.reading(getattr(leader, metric.name).mean, metric)} {metric.label}"
