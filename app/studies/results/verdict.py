"""Says what a study shows, what keeps it from naming a winner, and what would settle that."""

import shlex
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from app.database.engine import Row
from app.studies.plan import StudyPlan
from app.studies.results.rankings import Problems
from optbench.schema.measures import FEW_SEEDS, METRICS
from optbench.schema.study import StudyRequest
from optbench.schema.study_results import Pair, StudyEntry, StudyTable, SuiteTable
from optbench.views.claims import times, what_was_tuned
from optbench.views.wording import listed

# If more of the leader's seeds than this share did not finish, those that did may be its best.
MOST_UNFINISHED = 0.2
COSTLIER = 2  # a verdict mentions a winner's steps that take this many times as long
MOST_REASONS = 3


class Doubt(NamedTuple):
    """Says why a lead may not be real, and how to settle that."""

    reason: str
    options: list[str] | None = None  # for the `optbench extend` that settles it, if one can
    advice: str = ""


class Doubts:
    """Finds what keeps a study from naming a winner, whatever its scores say."""

    def __init__(self, study: Row, plan: StudyPlan, problems: Problems) -> None:
        self._request, self._plan, self._problems = StudyRequest(**study.request), plan, problems
        self._command = f"optbench extend {study.id}"
        self._can_gain_trials = not any(entry.version for entry in plan.entries)
        self._is_suite = isinstance(problems[0][0], SuiteTable)
        self.counted = [(t, p) for t, p in problems if not (self._is_suite and p.left_out)]

    def of_rival(self, leader: StudyEntry, rival: StudyEntry) -> Doubt | None:
        """Find a reason why the leader's win over this rival would not be fair."""
        for table, problem in self.counted:
            if race := problem.ended_too_soon(leader.name, rival.name):
                unit = "s" if METRICS[table.rank_by].unit == "seconds" else "steps"
                return Doubt(
                    f"{rival.name}'s runs ended too soon{where(table)}: after "
                    f"{_rounded(race.stopped)} {unit}, where {leader.name} took "
                    f"{_rounded(race.reached)}",
                    advice="Run the study with more epochs, or choose an easier target.",
                )
        if doubt := self.of_tuning(rival):
            return doubt
        if rival.rank or self.always_failed(rival.name):
            return None
        lacks_runs = any(p.entries[rival.name].unfinished_seeds for _, p in self.counted)
        return Doubt(f"{rival.name} is not ranked: {rival.unranked}", [] if lacks_runs else None)

    def of_tuning(self, rival: StudyEntry) -> Doubt | None:
        """Doubt a rival that more tuning might improve, unless entries rank by time per epoch."""
        counted = (p for table, p in self.counted if table.rank_by != "seconds_per_epoch")
        parts = [entry for p in counted if (entry := p.entries[rival.name]).untuned]
        if not parts:
            return None
        reason, retune = f"{rival.name} is not tuned: {rival.untuned}", _retune(rival.name)
        if parts[0].plan.version:
            return Doubt(reason, advice="An earlier version cannot be tuned further.")
        if any(part.unsearched and "lr" not in part.plan.spec.hyperparameters for part in parts):
            command = f"{self._command} {retune} --range NAME=LOW..HIGH"
            return Doubt(reason, advice=f"To give it a value to search, run `{command}`.")
        closed = (not part.plan.ranges[path].open for part in parts for path in part.edges)
        options = [retune] if any(closed) or any(part.unsearched for part in parts) else []
        if options and self._request.trials > self._plan.spread:
            return Doubt(reason, options)
        two_rounds = 2 * len(self._plan.round_of(self._plan.spread))
        trials = f"--trials {self._request.trials + two_rounds}"
        if self._can_gain_trials:
            return Doubt(reason, [*options, trials])
        return Doubt(reason, advice=f"Run it again with `{trials}`, without the earlier version.")

    def of_missing_runs(self, leader: str) -> Iterator[Doubt]:
        """Doubt a lead that the missing results may have flattered."""
        seeds = len(self._plan.seeds)
        for table, problem in self._problems:
            lacking = problem.lacking if self._is_suite else []
            for name in lacking:
                if problem.entries[name].unfinished_seeds:
                    yield Doubt(f"{name} has no result{where(table)}", [])
            count = problem.entries[leader].unfinished_seeds
            if count > MOST_UNFINISHED * seeds and leader not in lacking:
                yield Doubt(f"{count} of its {seeds} seeds did not finish{where(table)}", [])

    def always_failed(self, name: str) -> bool:
        return all(problem.entries[name].always_failed for _, problem in self.counted)

    def remedies(self, doubts: Iterable[Doubt]) -> list[str]:
        """Write one command for all the doubts that an extension settles, then any other advice."""
        doubts = list(doubts)
        sentences = list(dict.fromkeys(doubt.advice for doubt in doubts if doubt.advice))
        if extensions := [doubt.options for doubt in doubts if doubt.options is not None]:
            options = dict.fromkeys(option for each in extensions for option in each)
            sentences.insert(0, f"To mend that, run `{' '.join([self._command, *options])}`.")
        return sentences

    def tuning_command(self) -> str | None:
        """Give the command that tunes a study in which nothing was searched, if one can."""
        request, entries = self._request, self._problems[0][1].entries
        names = [name for name, each in entries.items() if "lr" in each.plan.spec.hyperparameters]
        parts = request, *(request.problems or ()), *request.optimizers
        is_fixed = any("lr" in map(str.lower, part.hyperparameters or ()) for part in parts)
        options = [_retune(name) for name in names if is_fixed]
        if not request.trials:
            options.append(f"--trials {StudyRequest.model_fields['trials'].default}")
        can_tune = names and options and self._can_gain_trials
        return " ".join([self._command, *options]) if can_tune else None


def where(table: StudyTable) -> str:
    return f" on {table.name}" if isinstance(table, SuiteTable) else ""


def _retune(name: str) -> str:
    return f"--retune {shlex.quote(name)}"


def _rounded(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


class Verdict(NamedTuple):
    sentence: str
    winner: str | None = None


class Judge:
    """Writes a study's verdict, claiming no more than its tests support.

    `top` is the study's own ranking, which in a suite is the overall one.
    """

    def __init__(self, study: Row, plan: StudyPlan, top: StudyTable, problems: Problems) -> None:
        self._status, self._top, self._problems = study.status, top, problems
        self._doubts, self._shards = Doubts(study, plan, problems), plan.shards
        self._is_suite = isinstance(problems[0][0], SuiteTable)
        self._is_tuned = any(entry.ranges for entry in plan.entries)
        self._is_thorough = any(entry.start for entry in plan.entries)
        # A single search has luck of its own, which the seeds do not measure and which can be
        # larger than theirs. The verdict is then about the settings found.
        self._is_of_settings = self._is_tuned and plan.tuning == "once"

    def verdict(self) -> Verdict:
        if obstacle := self._why_none():
            return Verdict(f"No verdict: {obstacle}")
        sentence, winner = self._judge_leader()
        return Verdict(" ".join([sentence, *self._caveats()]), winner)

    def _why_none(self) -> str | None:
        """Say why the study can have no verdict at all, if that is so."""
        if self._shards and (missing := self._shards.missing):
            which = f"shard{'s' if missing[1:] else ''} {listed(map(str, missing))}"
            return f"it is missing {which} of {self._shards.count}."
        if self._status in ("running", "cancelled"):
            return "the study has not run to its end."
        if not self._doubts.counted:
            causes = dict.fromkeys(str(problem.left_out) for _, problem in self._problems)
            return f"no problem counts, as {' or '.join(causes)}."
        entries, ranked = self._top.entries, [each for each in self._top.entries if each.rank]
        untuned = [doubt for each in entries if (doubt := self._doubts.of_tuning(each))]
        if len(ranked) < 2:
            reason = "it takes two ranked entries to compare"
            return self._with_remedies(reason, untuned if len(entries) > 1 else [])
        if (leader := ranked[0]).diverged_seeds + leader.failed_seeds == leader.seeds:
            return (
                "every seed diverged or failed." if leader.failed_seeds else "every seed diverged."
            )
        if self._is_suite:
            return None
        if getattr(leader, self._top.rank_by).mean is None:
            return f"no entry reached {_target(self._top)}. Try an easier one."
        if not self._problems[0][1].shows_learning:
            floor = "the untrained model" if self._top.own_metrics else "guessing"
            return self._with_remedies(f"no entry did better than {floor}", untuned)
        return None

    def _with_remedies(self, reason: str, doubts: Sequence[Doubt]) -> str:
        reasons = [reason, *(doubt.reason for doubt in doubts[:MOST_REASONS])]
        return " ".join([f"{'; and '.join(reasons)}.", *self._doubts.remedies(doubts)])

    def _judge_leader(self) -> Verdict:
        leader, *others = self._top.entries
        name, on = leader.name + ("'s setting" if self._is_of_settings else ""), self._measure()
        if leader.provisional:
            return Verdict(f"{name} leads {on}, but one seed cannot rule out luck. Add seeds.")
        doubted = {e.name: doubt for e in others if (doubt := self._doubts.of_rival(leader, e))}
        missing = list(self._doubts.of_missing_runs(leader.name))[:1]
        apart = {p.second for p in self._top.pairs if p.first == leader.name and p.distinguishable}
        rivals = [each.name for each in others if each.rank and each.name not in doubted]
        beaten, level = [n for n in rivals if n in apart], [n for n in rivals if n not in apart]
        if not (level or doubted or missing):
            claim = f"it beats {self._listed(beaten, 'and')} {on}"
            claim += "" if self._is_tuned else ", at settings that were not tuned"
            return Verdict(f"{name} wins: {claim}{self._cost(leader.name, beaten)}.", leader.name)

        doubts = [*missing, *doubted.values()]
        reasons, advice = [doubt.reason for doubt in doubts], self._doubts.remedies(doubts)
        if more := reasons[MOST_REASONS:]:
            reasons[MOST_REASONS:] = [f"there is doubt about {len(more)} more"]
        if level:
            reasons.append(f"{leader.seeds} seeds cannot tell it from {self._listed(level, 'or')}")
            advice.append("More seeds would narrow the intervals.")
        wins = f" and beats {self._listed(beaten, 'and')}" if beaten and not missing else ""
        sentence = f"No clear winner. {name} leads {on}{wins}, but {'; and '.join(reasons)}."
        return Verdict(" ".join([sentence, *advice]))

    def _measure(self) -> str:
        measures = (
            METRICS[table.rank_by].label.replace("the target", _target(table))
            for table, _ in self._doubts.counted
        )
        on = f"on {listed(list(dict.fromkeys(measures)), 'and')}"
        return f"overall, {on}" if self._is_suite else on

    def _cost(self, leader: str, beaten: Sequence[str]) -> str:
        """Say how much longer the winner's steps took, unless time is what ranks."""
        ratios = []
        for table, _ in self._doubts.counted:
            times = {entry.name: entry.seconds_per_epoch.mean for entry in table.entries}
            if METRICS[table.rank_by].unit != "seconds" and (own := times[leader]):
                ratios += [(own / t, name, where(table)) for name in beaten if (t := times[name])]
        ratio, name, place = max(ratios, default=(0, "", ""))
        if ratio < COSTLIER:
            return ""
        times_as_long = f"{ratio:.1f}" if ratio < 10 else f"{ratio:,.0f}"
        return f", though its steps take {times_as_long} times as long as {name}'s{place}"

    def _caveats(self) -> Iterator[str]:
        yield from self._speedup()
        if self._is_thorough:
            yield what_was_tuned(
                [{"name": e.name, "tuned": e.tuned, "ranges": e.ranges} for e in self._top.entries]
            )
        if self._is_of_settings:
            yield "Tuned once, it compares these settings, and not the optimizers."
        if not self._is_tuned and (command := self._doubts.tuning_command()):
            yield f"To compare the optimizers themselves, tune them with `{command}`."
        for entry in self._top.entries:
            if self._doubts.always_failed(entry.name):
                yield f"{entry.name} failed in every job."

    def _speedup(self) -> Iterator[str]:
        """Give the speed-up of the baseline's best rival, unless the baseline is not tuned."""
        top = self._top
        rivals = [each for each in top.entries if each.rank and each.name != top.baseline]
        if not (top.speedup_from and rivals and any(dict(rivals[0].speedup).values())):
            return
        [baseline] = (each for each in top.entries if each.name == top.baseline)
        if baseline.untuned:
            yield f"Speed-ups over {baseline.name} may be too high, as it is not tuned."
            return
        costs = {"steps": dict(rivals[0].speedup), "seconds": dict(rivals[0].speedup_seconds)}
        figures = [f"{times(own)} in {unit}" for unit, own in costs.items() if any(own.values())]
        weaker = ", by the weaker estimate from one horizon" if top.speedup_from == "curves" else ""
        yield f"The speed-up of {rivals[0].name} over {baseline.name} is {listed(figures)}{weaker}."

    def _listed(self, names: Sequence[str], conjunction: str) -> str:
        return listed([f"{n}'s" if self._is_of_settings else n for n in names], conjunction)


def _target(table: StudyTable) -> str:
    metric = METRICS["val_accuracy" if "val_accuracy" in table.metrics else "val_loss"]
    target = table.target or 0
    value = f"{100 * target:g}%" if metric.unit == "fraction" else f"{target:g}"
    return f"the target of {value} {metric.label}"


def too_few_seeds(seeds: int, pairs: Sequence[Pair]) -> list[str]:
    """Warn if the study has so few seeds that pairs are left undecided."""
    undecided = sum(not pair.distinguishable for pair in pairs)
    if not (undecided and 1 < seeds <= FEW_SEEDS):
        return []
    which = f"{undecided} of {len(pairs)} pairs are" if len(pairs) > 1 else "the two are"
    return [
        f"{seeds} seeds are too few to show any but large gaps, so {which} undecided, which does "
        "not make them equal. Extend the study to 5 seeds or more."
    ]
