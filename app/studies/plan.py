"""Defines a study's plan, which is stored with it and from which its jobs are made."""

import math
from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from pydantic import BaseModel

from app.digest import digest
from app.identity import work
from optbench.schema.job import MAX_SEED, SEARCHABLE, JobSpec
from optbench.schema.measures import Metric, Objective, OwnMetrics, StudyObjective, metric_of
from optbench.schema.names import distinct_names, traits, version_of
from optbench.schema.ranges import LARGEST, Range
from optbench.schema.study import Tuning
from optbench.schema.study_results import Rung
from optim import registry

# A seed's search runs on that seed plus this. It is a constant, so that all studies agree on it.
TUNING_SEED_OFFSET = 1_000_000
# Without a limit, workers that disagree on the code or data would make a study repeat for ever.
MAX_REPEATS = 2
MULTIPLIER = "lr_multipliers."  # begins the path of a role's or a pattern's factor


class Domain(BaseModel):
    """Holds the values that an optimizer accepts for one setting, which planning asks it for."""

    least: float = -LARGEST
    most: float = LARGEST
    choices: list[Any] | None = None  # the range's choices, as the optimizer spells them
    is_float: bool = False  # so that an integer scale's 3 is stored as 3.0


def with_values(hyperparameters: Mapping[str, Any], values: Mapping[str, Any]) -> dict[str, Any]:
    """Copy `hyperparameters` with `values` put in; `betas.0` names the first item of `betas`."""
    merged = dict(hyperparameters)
    for path, value in values.items():
        name, _, item = path.partition(".")
        merged[name] = (
            [value if str(i) == item else old for i, old in enumerate(merged[name])]
            if item
            else value
        )
    return merged


class ProblemPlan(BaseModel):
    label: str | None = None
    rungs: list[Rung]
    objective: StudyObjective  # of the tuning
    own_objective: Objective
    own_metrics: OwnMetrics | None = None

    @property
    def tuned_for(self) -> Metric:
        return metric_of(self.objective, self.own_metrics)


class Version(BaseModel):
    """Names an earlier version of a plug-in, which has been edited and so cannot run again."""

    fingerprint: str
    ran_at: float


class EntryPlan(BaseModel):
    """Plans one optimizer at one precision, on one problem."""

    problem: int
    contender: int  # its place in the request's `optimizers`
    variant: int  # its place in the request's `precisions`
    label: str | None = None
    spec: JobSpec
    ranges: dict[str, Range]
    domains: dict[str, Domain] = {}
    start: list[tuple[str, Any]] = []  # a thorough search's settings in order, with first values
    version: Version | None = None
    schedule_free: bool = False
    # The studies whose runs of a user's code it may reuse, since a check has repeated one.
    trusted: list[int] = []

    @property
    def is_schedule_free_on_a_schedule(self) -> bool:
        searched = self.ranges.get("schedule")
        schedules = searched.extremes() if searched else [self.spec.schedule]
        return self.schedule_free and any(schedule != "constant" for schedule in schedules)

    def spec_with(self, values: Mapping[str, Any], **changes: Any) -> JobSpec:
        """Return the entry's spec with searched `values` and other `changes` put in."""
        fixed = self.spec.hyperparameters
        # A plug-in's own keyword of the same name comes first.
        fields = {n: v for n, v in values.items() if n in SEARCHABLE and n not in fixed}
        factors = {n: v for n, v in values.items() if n.startswith(MULTIPLIER)}
        keywords = with_values(
            fixed, {n: v for n, v in values.items() if n not in fields | factors}
        )
        if factors:
            own = {name.removeprefix(MULTIPLIER): factor for name, factor in factors.items()}
            merged = sorted((self.spec.lr_multipliers | own).items())
            fields["lr_multipliers"] = {name: factor for name, factor in merged if factor != 1}
        return self.spec.model_copy(update=fields | changes | {"hyperparameters": keywords})


class Shards(BaseModel):
    """Divides a study's seeds, in turns, among shards that are numbered from 1."""

    count: int
    own: int | None = None  # the only one that runs, if this study is a shard
    missing: list[int] = []  # those that have not been imported whole


class StudyPlan(BaseModel):
    problems: list[ProblemPlan]
    entries: list[EntryPlan]
    seeds: list[int]
    tuning: Tuning
    spread: int  # the trials of a search's first round
    baseline: tuple[int, int] | None = None  # its entries' `contender` and `variant`
    shards: Shards | None = None
    looks: int = 1  # how often its entries have been compared, each time on more seeds or trials
    restarted: bool = False  # an entry's earlier runs were dropped, as they no longer held
    repeats: int = 0  # how often it has repeated jobs that ran on other code or data

    @property
    def may_repeat(self) -> bool:
        return self.repeats < MAX_REPEATS

    def problem_specs(self) -> list[JobSpec]:
        """Return the spec of each problem's first entry."""
        return [entry.spec for entry in self.entries if entry.contender == entry.variant == 0]

    def rungs(self, entry: EntryPlan) -> list[Rung]:
        return self.problems[entry.problem].rungs if entry.ranges else []

    def searches_each_seed(self, entry: EntryPlan) -> bool:
        return self.tuning == "each-seed" and bool(entry.ranges)

    def searches(self, entry: EntryPlan) -> range:
        """Number an entry's searches. One that is not tuned has one search, without trials."""
        return range(len(self.seeds) if self.searches_each_seed(entry) else 1)

    def round_of(self, trial: int) -> range:
        """Find the trials that are chosen together with this one, ignoring the search's budget."""
        if trial < self.spread:
            return range(self.spread)
        size = 2 * math.ceil(self.spread / 8)
        first = trial - (trial - self.spread) % size
        return range(first, first + size)

    def seeds_of(self, entry: EntryPlan, search: int) -> list[int]:
        """List the seeds on which a search's winner runs. A shard runs only its own."""
        places = [search] if self.searches_each_seed(entry) else range(len(self.seeds))
        own, count = (self.shards.own, self.shards.count) if self.shards else (None, 1)
        return [self.seeds[place] for place in places if own in (None, place % count + 1)]

    def tuning_seed(self, entry: EntryPlan, search: int) -> int:
        if self.tuning == "once":
            return entry.spec.seed
        return (self.seeds[search] + TUNING_SEED_OFFSET) % (MAX_SEED + 1)

    def count_jobs(self, entry: EntryPlan) -> int:
        trials = sum(rung.trials for rung in self.rungs(entry))
        seeds = [len(self.seeds_of(entry, search)) for search in self.searches(entry)]
        return sum(trials + count for count in seeds if count)

    def search_key(self, entry: EntryPlan) -> str | None:
        """Make the key under which entries whose seeds are tuned alike pool on a board."""
        if not self.searches_each_seed(entry):
            return None
        blank = entry.spec_with({path: each.at(0) for path, each in entry.ranges.items()}, seed=0)
        problem = self.problems[entry.problem].model_dump(include={"rungs", "objective"})
        in_rounds = self.rungs(entry)[0].trials > self.spread
        unused = set() if in_rounds else {"open"}  # one round never leaves its ranges
        ranges = {path: each.model_dump(exclude=unused) for path, each in entry.ranges.items()}
        problem |= {"spread": self.spread} if in_rounds else {}
        return digest(
            work(blank), ranges, problem | ({"start": entry.start} if entry.start else {})
        )

    def baseline_name(self) -> str | None:
        named = zip(self.entry_names(), self.entries, strict=True) if self.baseline else ()
        return next((n for n, e in named if (e.contender, e.variant) == self.baseline), None)

    def entry_names(self) -> list[str]:
        """Name each entry. It has the same name on each of a suite's problems."""
        firsts = [entry for entry in self.entries if entry.problem == 0]
        several_precisions = any(entry.variant for entry in firsts)
        described = []
        for entry in firsts:
            name = entry.label or entry.spec.optimizer
            if several_precisions:
                name += f" {entry.spec.precision}"
            if version := entry.version:
                day = datetime.fromtimestamp(version.ran_at, UTC).date()
                name += f" ({version_of(version.fingerprint)[1]} of {day})"
            recipe = registry.recipes().get(entry.spec.optimizer)
            fields = dict(entry.spec) | entry.model_dump(include={"ranges"})
            described.append((name, traits(fields, recipe.defaults if recipe else {})))
        places = [(entry.contender, entry.variant) for entry in firsts]
        names = dict(zip(places, distinct_names(described), strict=True))
        return [names[entry.contender, entry.variant] for entry in self.entries]
