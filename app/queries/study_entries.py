"""How far each entry of a study has come, and how the entries compare."""

import math
from collections import Counter
from collections.abc import Sequence
from itertools import combinations
from typing import Any, Literal

from pydantic import BaseModel, Field

from app.analysis.ranking.order import Ranking
from app.analysis.ranking.scores import Conditions, Pool
from app.analysis.ranking.statistics import Interval, difference
from app.analysis.summary import SUMMARY, Summary
from app.queries.entries import Entry
from app.spec.metrics import ON_TEST, EpochMetric
from app.spec.search import Range, with_values
from app.spec.study import StudyPlan
from app.store.database import Row
from app.store.jobs import ACTIVE


class Progress(BaseModel):
    total: int = Field(description="Jobs, those still to be queued included.")
    ended: int
    by_status: dict[str, int]


class StudyEntry(Entry):
    name: str = Field(description="Unique within the study.")
    stage: Literal["tuning", "seeds", "ended"]
    progress: Progress
    ranges: dict[str, Range]
    chosen: dict[str, Any] = Field(description="The winning trial's values.")
    warnings: list[str]


class Pair(BaseModel):
    """`first` minus `second`, seed by seed. The intervals hold for all pairs at once."""

    first: str
    second: str
    val_accuracy: Interval
    test_accuracy: Interval
    val_loss: Interval
    test_loss: Interval
    distinguishable: bool = Field(description="On the study's objective.")


def entry_names(plan: StudyPlan) -> list[str]:
    specs = [entry.spec for entry in plan.entries]
    one_precision = len({spec.precision for spec in specs}) == 1
    names = [s.optimizer if one_precision else f"{s.optimizer} {s.precision}" for s in specs]
    uses = Counter(names)
    return [
        name if uses[name] == 1 else f"{name} #{names[: index + 1].count(name)}"
        for index, name in enumerate(names)
    ]


class EntryJobs:
    """One entry of a study, with the jobs that it has so far."""

    def __init__(self, plan: StudyPlan, index: int, name: str, jobs: Sequence[Row]) -> None:
        self.name, self._study, self._plan, self._jobs = name, plan, plan.entries[index], jobs
        self._runs = {job.id: SUMMARY.validate_json(job.summary) for job in jobs if job.summary}
        self._seed_jobs = [job for job in jobs if job.rung is None]
        winner = self._seed_jobs[0].trial if self._seed_jobs else None
        self._chosen = {} if winner is None else self._plan.trials[winner]
        hyperparameters = with_values(self._plan.spec.hyperparameters, self._chosen)
        self.spec = self._plan.spec.model_copy(update={"hyperparameters": hyperparameters})

    def runs_on(self, board_key: str | None) -> list[Summary]:
        """The fresh seeds that ran on the board's data with the latest code."""
        runs = [self._runs[j.id] for j in self._seed_jobs if board_key and j.board_key == board_key]
        return [run for run in runs if run.entry == runs[-1].entry]

    def describe(self, scored: Entry | None) -> StudyEntry:
        statuses = Counter(job.status for job in self._jobs)
        active = sum(statuses[status] for status in ACTIVE)
        tuning = sum(rung.trials for rung in self._study.rungs) if self._plan.trials else 0
        total = tuning + len(self._study.seeds) if active else len(self._jobs)
        entry = scored or Entry(
            **dict(self.spec),
            tuning_trials=len(self._plan.trials),
            unranked="no seed has finished" + (" yet" if active else ""),
        )
        return StudyEntry(
            **dict(entry),
            name=self.name,
            stage="ended" if not active else "seeds" if self._seed_jobs else "tuning",
            progress=Progress(total=total, ended=len(self._jobs) - active, by_status=statuses),
            ranges=self._plan.ranges,
            chosen=self._chosen,
            warnings=self._warnings(entry, statuses, ended=not active),
        )

    def _warnings(self, entry: Entry, statuses: Counter[str], ended: bool) -> list[str]:
        warnings = []
        for name, value in self._chosen.items():
            tried = [trial[name] for trial in self._plan.trials]
            if edge := self._plan.ranges[name].edge(value, tried):
                warnings.append(
                    f"{name} = {value:g} lies at the {edge} edge of its range, so a better value "
                    "may lie beyond it. Widen the range or add trials."
                )
        if ended and not self._seed_jobs and not statuses["cancelled"]:
            warnings.append("every trial diverged or failed, so there is no winner to repeat.")
        if failed := [job for job in self._jobs if job.status == "failed"]:
            warnings.append(
                f"{len(failed)} of its jobs failed. Job {failed[0].id}: {failed[0].error}"
            )
        finished_seeds = sum(job.id in self._runs for job in self._seed_jobs)
        if len({run.algorithm for run in self._runs.values()}) > 1 or finished_seeds > entry.seeds:
            warnings.append("its code or data changed during the study; only the latest is scored.")
        return warnings


def compare_pairs(ranking: Ranking, names: dict[Pool, str]) -> list[Pair]:
    def gap(first: Pool, second: Pool, name: EpochMetric) -> Interval:
        ours, theirs = first.sample(name, Conditions()), second.sample(name, Conditions())
        return difference(ours, theirs, comparisons) if ours and theirs else Interval()

    pools = [standing.pool for standing in ranking.standings()]
    comparisons = math.comb(sum(len(pool.by_seed) > 1 for pool in pools), 2)
    pairs = []
    for first, second in combinations(pools, 2):
        gaps = {name: gap(first, second, name) for pair in ON_TEST.items() for name in pair}
        differ = gaps[first.problem.objective].excludes_zero()
        pairs.append(Pair(first=names[first], second=names[second], distinguishable=differ, **gaps))
    return pairs
