"""Groups a study's jobs by search, and finds which are still to be made or ran on other code."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeAlias

from app.database.engine import Row
from app.jobs import job_rows
from app.ranking.summary import SUMMARY, Summary
from app.studies.plan import EntryPlan, StudyPlan
from app.studies.rounds import Outcome, Space, Values
from app.studies.thorough import ThoroughSpace
from optbench.schema.job_results import ACTIVE

Code: TypeAlias = dict[str, str]  # a job's fingerprints


@dataclass
class Search:
    """Holds one search of one entry: its trials, and its winner's runs on fresh seeds."""

    plan: StudyPlan
    index: int  # the entry's place in the plan
    number: int
    jobs: list[Row] = field(default_factory=list)

    @property
    def entry(self) -> EntryPlan:
        return self.plan.entries[self.index]

    @property
    def space(self) -> Space:
        entry = self.entry
        if entry.start:
            return ThoroughSpace(entry.ranges, entry.domains, entry.start)
        return Space(entry.ranges, entry.domains)

    @cached_property
    def runs(self) -> dict[int, Summary]:
        """Map its finished jobs to their summaries."""
        return {job.id: SUMMARY.validate_json(job.summary) for job in self.jobs if job.summary}

    def at(self, rung: int | None) -> list[Row]:
        """List the trials at one rung or, for None, the runs on fresh seeds."""
        return [job for job in self.jobs if job.rung == rung]

    def ranked(self, trials: Iterable[Row]) -> list[tuple[Row, Outcome]]:
        """Order the trials that showed anything, the best first.

        Validation loss decides between equal ones, and then the lower rate.
        """
        metric = self.plan.problems[self.entry.problem].tuned_for
        found, space = [], self.space
        for job in trials:
            costs, flags = (math.inf, math.inf), (False, True)
            if job.status == "succeeded":
                run = self.runs[job.id]
                score, flags = run.score(metric.name), (run.has_learnt, run.overshot)
                costs = math.inf if score is None else -metric.sign * score, run.val_loss or 0
            if job.status == "succeeded" or is_lost(job):
                order = costs, space.rate(job.searched), job.trial
                found.append((order, job, Outcome(job.searched, costs, *flags, costs[0])))
        return [(job, outcome) for _, job, outcome in sorted(found, key=lambda each: each[0])]

    def next_jobs(self, *, even_if_lost: bool = False) -> list[dict[str, Any]]:
        """Make the rows of the jobs that this search can queue now.

        With `even_if_lost`, it runs its seed even if every trial diverged or failed.
        """
        rungs = self.plan.rungs(self.entry)
        if self.entry.version or not self.plan.seeds_of(self.entry, self.number):
            return []
        if (seeds := self.at(None)) or not rungs:
            return self._seed_jobs(seeds[0] if seeds else None)
        rung = max((job.rung for job in self.jobs), default=0)
        if missing := (self._survivors(rung) if rung else self._next_round()):
            return self._trial_jobs(rung, missing)
        if not _are_comparable(self.jobs):
            return []
        best = [job for job, _ in self.ranked(self.at(rung))]
        if not best or (is_lost(best[0]) and not even_if_lost):
            return []
        if rung + 1 < len(rungs) and not is_lost(best[0]):
            return self._trial_jobs(rung + 1, self._survivors(rung + 1))
        return self._seed_jobs(best[0])

    def outdated(self, code: Code) -> list[Row]:
        """Find the jobs that ran on other code or data, and those that followed from them."""
        others = {job.id: self._stage(job) for job in self.jobs if job.summary and job.code != code}
        first = min(others.values(), default=(math.inf, math.inf))
        return [job for job in self.jobs if job.id in others or self._stage(job) > first]

    def given_up(self) -> list[Row]:
        """Find the failed and cancelled jobs from which nothing followed, or which led nowhere."""
        ended = [job for job in self.jobs if job.status in ("failed", "cancelled")]
        if len(ended) == len(self.jobs):
            return ended
        last = max(map(self._stage, self.jobs))
        return [job for job in ended if self._stage(job) == last]

    def _stage(self, job: Row) -> tuple[float, float]:
        """Place a job in the search's order. It depends on all the jobs of lower stages."""
        if job.rung is None:
            return math.inf, 0
        return job.rung, 0 if job.rung else self.plan.round_of(job.trial).start

    def _next_round(self) -> dict[int, Values]:
        """Choose the trials that the first unfinished round lacks, once it can begin."""
        budget, made = self.plan.rungs(self.entry)[0].trials, {job.trial for job in self.jobs}
        if (first := next((n for n in range(budget) if n not in made), None)) is None:
            return {}
        trials, seed = self.plan.round_of(first), self.plan.tuning_seed(self.entry, self.number)
        if not trials.start:
            values = self.space.first_round(len(trials), seed)
        else:
            earlier = [job for job in self.jobs if job.trial < trials.start]
            never_starts = all(job.own_fault and not job.code for job in earlier)
            if never_starts or not _are_comparable(earlier):
                return {}
            outcomes = [outcome for _, outcome in self.ranked(earlier)]
            values = self.space.next_round(outcomes, len(trials), f"{seed} {trials.start}")
        return {
            n: own for n, own in zip(trials, values, strict=True) if n < budget and n not in made
        }

    def _survivors(self, rung: int) -> dict[int, Values]:
        """Choose the best trials of the rung before, less those that this one has already."""
        best = [job for job, _ in self.ranked(self.at(rung - 1)) if not is_lost(job)]
        kept, made = self.plan.rungs(self.entry)[rung].trials, {j.trial for j in self.at(rung)}
        return {job.trial: job.searched for job in best[:kept] if job.trial not in made}

    def _trial_jobs(self, rung: int, trials: Mapping[int, Values]) -> list[dict[str, Any]]:
        epochs = self.plan.rungs(self.entry)[rung].epochs
        seed = self.plan.tuning_seed(self.entry, self.number)
        place = {"rung": rung, "stop_after": epochs if epochs < self.entry.spec.epochs else None}
        plain: dict[str, Any] = {"keep_weights": False, "trace_every": None}
        return [self._job(*each, seed=seed, **plain) | place for each in trials.items()]

    def _seed_jobs(self, winner: Row | None) -> list[dict[str, Any]]:
        made = {job.seed for job in self.at(None)}
        won = (winner.trial, winner.searched) if winner else (None, None)
        tuning = {
            "tuning_trials": sum(bool(job.summary or job.own_fault) for job in self.at(0)),
            "search_key": self.plan.search_key(self.entry),
        }
        seeds = self.plan.seeds_of(self.entry, self.number)
        return [self._job(*won, seed=seed) | tuning for seed in seeds if seed not in made]

    def _job(self, trial: int | None, values: Values | None, **changes: Any) -> dict[str, Any]:
        spec = self.entry.spec_with(values or {}, **changes)
        unset = dict.fromkeys(("rung", "stop_after", "search_key"))
        place = {"entry": self.index, "search": self.number, "trial": trial, "searched": values}
        return job_rows.new_row(spec, **place, tuning_trials=0, **unset)


def is_lost(job: Row) -> bool:
    """Tell whether a job diverged or failed in its own code, either of which counts against it."""
    return bool(job.status == "diverged" or job.own_fault)


def _are_comparable(rows: Sequence[Row]) -> bool:
    """Tell whether these jobs have all ended, on the same code and data."""
    codes = [job.code for job in rows if job.summary]
    return codes[1:] == codes[:-1] and not any(job.status in ACTIVE for job in rows)


def by_search(plan: StudyPlan, rows: Iterable[Row]) -> list[list[Search]]:
    """Group a study's jobs into searches, with a list of those for each entry."""
    searches = [
        [Search(plan, index, number) for number in plan.searches(entry)]
        for index, entry in enumerate(plan.entries)
    ]
    for job in rows:
        searches[job.entry][job.search].jobs.append(job)
    return searches


def latest_runs(plan: StudyPlan, rows: Sequence[Row]) -> dict[int, Row]:
    """Find each problem's finished job that began last, whose data and model are current."""
    return {plan.entries[job.entry].problem: job for job in _in_order_of_starting(plan, rows)}


def present_code(plan: StudyPlan, rows: Sequence[Row]) -> list[Code]:
    """Return, for each entry, the fingerprints that its jobs must have to be compared."""
    shared: dict[int, Code] = defaultdict(dict)
    own: dict[tuple[int, str], str | None] = {}
    for job in _in_order_of_starting(plan, rows):
        entry = plan.entries[job.entry]
        shared[entry.problem] = job.code
        if not entry.version:
            own[entry.problem, entry.spec.optimizer] = job.code.get("optimizer")
    codes = []
    for entry in plan.entries:
        source = own.get((entry.problem, entry.spec.optimizer))
        source = entry.version.fingerprint if entry.version else source
        parts = shared[entry.problem] | {"optimizer": source or ""}
        codes.append({part: code for part, code in parts.items() if code})
    return codes


def _in_order_of_starting(plan: StudyPlan, rows: Sequence[Row]) -> list[Row]:
    """Sort the finished jobs by their start. The copied jobs of an earlier version come first."""

    def order(job: Row) -> tuple[bool, float, int]:
        return not plan.entries[job.entry].version, job.started_at, job.id

    return sorted((job for job in rows if job.summary), key=order)
