"""Ranks a study's entries on each of its problems, and a suite's over all of them."""

from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from itertools import combinations
from typing import Any

from app.boards.leaderboard import describe_entry, rank
from app.ranking.comparisons import Comparisons, Matrix
from app.ranking.entrants import Entrants
from app.ranking.order import shared_ranks, told_apart
from app.ranking.overall import Gains, overall_scores
from app.ranking.scores import Conditions, Race
from app.ranking.statistics import Sample
from app.ranking.summary import Problem
from app.studies.plan import ProblemPlan
from app.studies.results.entries import EntryJobs, add_up
from optbench.schema.job import JobSpec
from optbench.schema.leaderboard import Entry, Scoring
from optbench.schema.measures import (
    METRICS,
    Interval,
    MetricName,
    metric_of,
    metrics_of,
    why_not_ranking,
)
from optbench.schema.names import CHOICES
from optbench.schema.study_results import SCORES, Pair, StudyEntry, StudyTable, SuiteTable


class RankedProblem:
    """Ranks a study's entries on one problem."""

    def __init__(
        self,
        plan: ProblemPlan,
        entries: Sequence[EntryJobs],
        problem: Problem | None,
        scoring: Scoring,
        alpha: float,
    ) -> None:
        self._plan, self._entries, self._problem = plan, entries, problem
        self._owners = {entry.pool: entry for entry in entries if entry.pool}
        self._own = own = plan.own_metrics
        has_metric = scoring.rank_by and not why_not_ranking(
            scoring.rank_by, plan.own_objective, own
        )
        scoring = scoring if has_metric else scoring.model_copy(update={"rank_by": plan.objective})
        self._ranking = rank(Entrants(self._owners), scoring, plan.own_objective, alpha=alpha)
        self._standings, self.conditions = self._ranking.standings(), self._ranking.conditions

    def table(self) -> StudyTable:
        ranking, plan = self._ranking, self._plan
        described = []
        for standing in self._standings:
            owner = self._owners[standing.pool]
            described.append(
                owner.describe(describe_entry(standing, owner.settings(), ranking.conditions))
            )
        waiting = [entry.describe(None) for entry in self._entries if not entry.pool]
        unscored = dict.fromkeys(self._own.scores if self._own else (), Interval())
        return StudyTable(
            **dict(self._entries[0].plan.spec),
            **ranking.conditions._asdict(),
            steps=self._problem and self._problem.epochs * self._problem.steps_per_epoch,
            rungs=plan.rungs,
            board_key=self._problem.key if self._problem and self._owners else None,
            objective=plan.objective,
            metrics=metrics_of(plan.own_objective, self._own),
            own_metrics=self._problem.own_metrics if self._problem else self._own,
            rank_by=ranking.rank_by,
            hardware_choices=ranking.entrants.hardware_by_use(),
            entries=described + [entry.model_copy(update=unscored) for entry in waiting],
            pairs=self._pairs(),
        )

    @cached_property
    def entries(self) -> dict[str, EntryJobs]:
        return {entry.name: entry for entry in self._entries}

    @property
    def shows_learning(self) -> bool:
        """Tell whether any entry beat guessing. If none did, luck alone sets their order."""
        metric = metric_of(self._ranking.rank_by, self._own)
        if metric.needs_target:
            metric = METRICS[self._plan.own_objective]
        samples = (pool.sample(metric.name, Conditions()) for pool in self._owners)
        return metric.unit == "seconds" or any(
            self._problem.shows_learning(metric, each.mean)
            for each in samples
            if each and self._problem
        )

    @cached_property
    def gains(self) -> Gains:
        ranking = self._ranking
        return {
            entry.name: entry.pool.gains(ranking.rank_by, ranking.conditions)
            if entry.pool
            else None
            for entry in self._entries
        }

    @property
    def lacking(self) -> list[str]:
        """Name the entries that have no result here. Losing every run counts as a result."""
        return [e.name for e in self._entries if not (self.gains[e.name] or e.never_survived)]

    @property
    def left_out(self) -> str | None:
        """Say why a suite's overall ranking cannot count this problem, if it cannot."""
        if self.lacking or not self._owners:
            return "not every entry has a result there"
        if not self.shows_learning:
            return "no entry did better than guessing there"
        has_gains = any(each and each.mean for each in self.gains.values())
        return None if has_gains else "no entry reached the target there"

    def ended_too_soon(self, leader: str, rival: str) -> Race | None:
        """Return both costs if the rival's runs ended before the leader had reached the target."""
        if not {leader, rival} <= self._races.keys():
            return None
        race = Race(self._races[leader].reached, self._races[rival].stopped)
        return race if race.stopped < race.reached else None

    @cached_property
    def _races(self) -> dict[str, Race]:
        rank_by, conditions = self._ranking.rank_by, self._ranking.conditions
        owners = self._owners.items() if METRICS[rank_by].needs_target else ()
        return {entry.name: pool.race(rank_by, conditions) for pool, entry in owners}

    def _pairs(self) -> list[Pair]:
        ranking = self._ranking
        pools = [standing.pool for standing in self._standings if standing.rank]

        def samples(name: MetricName, conditions: Conditions) -> list[Sample]:
            return [sample for pool in pools if (sample := pool.sample(name, conditions))]

        every = (*SCORES, *(self._own.scores if self._own else ()))
        found = {str(name): samples(name, Conditions()) for name in every}
        scores = {name: own for name, own in found.items() if own and len(own) == len(pools)}
        scores["gap"] = samples(ranking.rank_by, ranking.conditions)
        names = [self._owners[pool].name for pool in pools]
        pairs = compare_pairs(names, scores, ranking.apart, ranking.alpha)
        for pair in pairs if self._races else ():
            pair.distinguishable &= not self.ended_too_soon(pair.first, pair.second)
        return pairs


Problems = Sequence[tuple[StudyTable, RankedProblem]]


def overall(
    tables: Sequence[SuiteTable], problems: Sequence[Gains], alpha: float
) -> dict[str, Any]:
    """Make a suite's `entries` and `pairs`, ranked by the mean score over `problems`."""
    scores = overall_scores(problems)
    names = sorted(scores, key=lambda name: -scores[name].mean)
    samples = [scores[name] for name in names]

    def apart(positions: list[int]) -> Any:
        return told_apart([samples[position] for position in positions], alpha=alpha)

    tested = [position for position, sample in enumerate(samples) if len(sample.values) > 1]
    ranks = dict(zip(names, shared_ranks(len(names), len(names), tested, apart), strict=True))
    by_name = [{entry.name: entry for entry in table.entries} for table in tables]
    untuned = {
        entry.name: f"on {table.name}, {entry.untuned}"
        for table in reversed(tables)
        for entry in table.entries
        if table.counted and entry.untuned
    }
    entries = [
        _overall_entry([table[name] for table in by_name], ranks.get(name), scores.get(name))
        for name in dict.fromkeys([*names, *by_name[0]])
    ]
    for entry in entries:
        entry.untuned = untuned.get(entry.name)
    return {"entries": entries, "pairs": compare_pairs(names, {"gap": samples}, apart, alpha)}


def _overall_entry(
    parts: Sequence[StudyEntry], rank: int | None, score: Sample | None
) -> StudyEntry:
    """Merge an entry's rows on all problems, without searched values, which differ among them."""
    first = parts[0]
    searched = {path.partition(".")[0] for part in parts for path in part.ranges}
    required = {name for name, field in Entry.model_fields.items() if field.is_required()}
    fields = first.model_dump(
        include={*required, "name", "fingerprint", "tuning", "ranges", "ran_at"}
    )
    fields["hyperparameters"] = {
        name: value
        for name, value in first.hyperparameters.items()
        if name not in searched and all(part.hyperparameters.get(name) == value for part in parts)
    }
    for name in CHOICES:
        if name in searched or any(getattr(part, name) != getattr(first, name) for part in parts):
            fields[name] = JobSpec.model_fields[name].get_default(call_default_factory=True)
    if score:
        seeds = len(score.values)
        fields |= {"score": score.interval(), "seeds": seeds, "provisional": seeds < 2}
    stages = {part.stage for part in parts}
    return StudyEntry(
        **fields,
        rank=rank,
        unranked=None if score else "no seed has finished on a problem that all the entries have",
        tuned=list(dict.fromkeys(path for part in parts for path in part.tuned)),
        tuning_trials=min(part.tuning_trials for part in parts),
        stage="tuning" if "tuning" in stages else "seeds" if "seeds" in stages else "ended",
        progress=add_up([part.progress for part in parts]),
    )


def compare_pairs(
    names: Sequence[str],
    samples: Mapping[str, Sequence[Sample]],
    apart: Callable[[list[int]], Matrix],
    alpha: float,
) -> list[Pair]:
    """Compare every pair of entries.

    `samples` maps each field of `Pair` to fill, `gap` among them, to samples in the order of
    `names`.
    """
    places, tested = list(combinations(range(len(names)), 2)), _tested(samples["gap"])
    differ = apart(list(tested)) if len(tested) > 1 else None
    ranked = _gaps(samples["gap"], places, alpha)
    # Share one empty interval, as pydantic would copy a default for each of up to 19,900 pairs.
    gaps: dict[str, list[Interval]] = dict.fromkeys(SCORES, [Interval()] * len(places))
    gaps |= {
        f: ranked if own == samples["gap"] else _gaps(own, places, alpha)
        for f, own in samples.items()
    }
    return [
        Pair(
            first=names[a],
            second=names[b],
            distinguishable=differ is not None
            and {a, b} <= tested.keys()
            and bool(differ[tested[a], tested[b]]),
            **dict(zip(gaps, own, strict=True)),
        )
        for (a, b), *own in zip(places, *gaps.values(), strict=True)
    ]


def _gaps(
    samples: Sequence[Sample], places: Sequence[tuple[int, int]], alpha: float
) -> list[Interval]:
    tested = _tested(samples)
    comparisons = (
        Comparisons([samples[index] for index in tested], alpha=alpha) if len(tested) > 1 else None
    )
    return [
        comparisons.interval(tested[a], tested[b])
        if comparisons and a in tested and b in tested
        else Interval(mean=samples[a].mean - samples[b].mean)
        for a, b in places
    ]


def _tested(samples: Sequence[Sample]) -> dict[int, int]:
    """Map the index of each sample that has several seeds to its place among those."""
    indices = [index for index, sample in enumerate(samples) if len(sample.values) > 1]
    return {index: place for place, index in enumerate(indices)}
