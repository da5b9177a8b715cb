"""Describes one entry of a study: how far it has come, and which of its seeds count."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from functools import cached_property
from typing import Any

from app.database.engine import Row
from app.ranking.scores import Pool
from app.ranking.summary import SUMMARY, Problem, Summary
from app.studies.results.searched import Searched
from app.studies.searches import Code, Search, is_lost
from optbench.schema.job_results import ACTIVE
from optbench.schema.leaderboard import Entry
from optbench.schema.study_results import Progress, StudyEntry


def add_up(parts: Sequence[Progress]) -> Progress:
    counts = {n: sum(getattr(part, n) for part in parts) for n in ("total", "ended", "reused")}
    return Progress(**counts, by_status=sum((Counter(p.by_status) for p in parts), Counter()))


class EntryJobs:
    def __init__(
        self,
        name: str,
        searches: Sequence[Search],
        checks: Sequence[Row],
        code: Code,
        problem: Problem | None,
        is_running: bool,
    ) -> None:
        """Collect the jobs of an entry's `searches`.

        `code` is what they must have run on, and `problem` is known once any has ended.
        `checks` are all of the study's, since every entry waits for them.
        """
        self.name, self._study, self.plan = name, searches[0].plan, searches[0].entry
        self.jobs = [job for search in searches for job in search.jobs]
        self._checks = [job for job in checks if job.entry == searches[0].index]
        self._is_running = is_running
        self._is_waiting = any(job.status in ACTIVE for job in checks) and not self.plan.version
        outdated = [{job.id for job in search.outdated(code)} for search in searches]
        self._outdated = set[int]().union(*outdated)
        key = problem and problem.key
        self._outdated |= {job.id for job in self.jobs if job.board_key not in (None, key)}
        self.seeds = [job for job in self.jobs if job.rung is None and job.id not in self._outdated]
        runs = _runs(self.seeds)
        self.pool = Pool(problem, runs) if problem and runs else None
        current = [search for search, old in zip(searches, outdated, strict=True) if not old]
        is_tuned = self.plan.ranges and current
        self._searched = Searched(current, problem) if problem and is_tuned else None

    @property
    def never_survived(self) -> bool:
        return bool(self.jobs) and all(map(is_lost, self.jobs)) and not self._outdated

    @property
    def always_failed(self) -> bool:
        return self.never_survived and all(job.own_fault for job in self.jobs)

    @property
    def unfinished_seeds(self) -> int:
        """Count the seeds that it lacks through no fault of its own."""
        if self.never_survived or self.plan.version:
            return 0
        return len(self._study.seeds) - (len(self.pool.by_seed) if self.pool else 0)

    @property
    def edges(self) -> dict[str, str]:
        is_tuning = any(job.rung is not None and job.status in ACTIVE for job in self.jobs)
        return self._searched.edges if self._searched and not is_tuning else {}

    @cached_property
    def unsearched(self) -> str | None:
        """Say what this entry did not search although the problem's other entries did."""
        others = [each.ranges for each in self._study.entries if each.problem == self.plan.problem]
        if not self.plan.ranges:
            return "it had nothing to search" if any(others) else None
        is_fixed = "lr" in self.plan.spec.hyperparameters and "lr" not in self.plan.ranges
        return "its lr was fixed" if is_fixed and any("lr" in each for each in others) else None

    @property
    def untuned(self) -> str | None:
        """Say why the entry does not count as tuned, if it does not."""
        study, plan = self._study, self.plan
        if study.searches_each_seed(plan) and study.rungs(plan)[0].trials == 1:
            return self.unsearched or "one trial is no search"
        return self.unsearched or next(iter(self.edges.values()), None)

    @property
    def jobs_to_make(self) -> int:
        """Count the jobs that the entry will still queue."""
        is_active = self._is_waiting or any(job.status in ACTIVE for job in self.jobs)
        return (
            self._study.count_jobs(self.plan) - len(self.jobs)
            if is_active and self._is_running
            else 0
        )

    def settings(self) -> dict[str, Any]:
        chosen = self._searched.chosen if self._searched else {}
        tuning = self._study.tuning if self.plan.ranges else None
        return dict(
            self.plan.spec_with(chosen), tuning=tuning, ranges=self.plan.ranges, chosen=chosen
        )

    def describe(self, scored: Entry | None) -> StudyEntry:
        every = [*self.jobs, *self._checks]
        statuses = Counter(job.status for job in every)
        active = [job for job in every if job.status in ACTIVE]
        is_active = bool(active) or self._is_waiting
        is_tuning = any(job.rung is not None for job in active)
        is_tuning |= self._is_waiting and bool(self.plan.ranges)
        searched, version = self._searched, self.plan.version
        return StudyEntry(
            **dict(scored or self._unscored(is_active, is_tuning), name=self.name),
            stage="tuning" if is_tuning else "seeds" if is_active else "ended",
            progress=Progress(
                total=len(every) + self.jobs_to_make,
                ended=len(every) - len(active),
                reused=sum(bool(job.reused_from) for job in self.jobs),
                by_status=statuses,
            ),
            winners=searched.winners if searched else [],
            tuned=searched.varied if searched else [],
            untuned=self.untuned,
            tuning_curves=searched.curves() if searched else None,
            ran_at=version and datetime.fromtimestamp(version.ran_at, UTC),
            warnings=list(self._warnings(statuses, has_ended=not is_active)),
        )

    def _unscored(self, is_active: bool, is_tuning: bool) -> Entry:
        finished = Counter(job.search for job in self.jobs if job.rung == 0 and job.summary)
        planned = self._study.rungs(self.plan)[0].trials if is_tuning else 0
        reason = "no seed has finished yet" if is_active else "no seed has finished"
        reason = "its code failed in every job" if self.always_failed else reason
        return Entry(
            **self.settings(),
            tuning_trials=planned or max(finished.values(), default=0),
            unranked="it ran on other code or data" if self._outdated else reason,
        )

    def _warnings(self, statuses: Counter[str], has_ended: bool) -> Iterator[str]:
        has_seeds = any(job.rung is None for job in self.jobs)
        if has_ended and not (has_seeds or statuses["cancelled"] or self._outdated):
            yield "every trial diverged or failed, so there is no winner to repeat."
        if has_ended:
            yield from (f"{edge}, so a better one may lie beyond." for edge in self.edges.values())
        if failed := [job for job in self.jobs if job.status == "failed"]:
            yield f"{len(failed)} of its jobs failed. Job {failed[0].id}: {failed[0].error}"
        if self._outdated:
            will_repeat = self._is_running and self._study.may_repeat and not self.plan.version
            yield (
                f"its code or data changed during the study, so {len(self._outdated)} of its jobs "
                + ("will be run again." if will_repeat else "are not scored.")
            )
        if self.plan.is_schedule_free_on_a_schedule:
            yield (
                "a Schedule-Free optimizer averages its weights in place of a decaying rate, so a "
                'schedule is likely to harm it. Give this entry the schedule "constant".'
            )


def _runs(seeds: Sequence[Row]) -> list[Summary]:
    """Summarise an entry's seeds. One that failed before it trained has no summary of its own."""
    runs = [SUMMARY.validate_json(job.summary) for job in seeds if job.board_key]
    return runs + [
        Summary(job.id, run.entry, run.algorithm, job.seed, diverged=True, failed=True)
        for run in runs[:1]
        for job in seeds
        if job.own_fault and not job.summary
    ]
