"""What keeps a study from naming a winner, whatever its scores say, and what would settle it."""

import shlex
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from app.database.engine import Row
from app.studies.plan import StudyPlan
from app.studies.results.rankings import RankedProblem
from optbench.schema.measures import METRICS
from optbench.schema.study import StudyRequest
from optbench.schema.study_results import StudyEntry, StudyTable, SuiteTable

MOST_UNFINISHED = 0.2  # of the leader's seeds, since those that are left may be its best
Problems = Sequence[tuple[StudyTable, RankedProblem]]


class Doubt(NamedTuple):
    reason: str
    options: list[str] | None = None  # of the `optbench extend` that settles it, if one does
    advice: str = ""


class Doubts:
    def __init__(self, study: Row, plan: StudyPlan, problems: Problems) -> None:
        self._request, self._plan, self._problems = StudyRequest(**study.request), plan, problems
        self._command = f"optbench extend {study.id}"
        self._can_gain_trials = not any(entry.version for entry in plan.entries)
        self.counted = [(t, p) for t, p in problems if not (self._request.problems and p.left_out)]

    def of_rival(self, leader: StudyEntry, rival: StudyEntry) -> Doubt | None:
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
        """Doubt an entry that may have more to give. That does not shorten its epochs, though."""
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
            lacking = problem.lacking if self._request.problems else []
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
