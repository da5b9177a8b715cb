"""What a study shows, in a sentence that claims no more than its own tests support."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from app.database.engine import Row
from app.studies.plan import StudyPlan
from app.studies.results.doubts import Doubt, Doubts, Problems, where
from optbench.schema.measures import FEW_SEEDS, METRICS
from optbench.schema.study_results import Pair, StudyTable, SuiteTable
from optbench.views.wording import listed

COSTLIER = 2  # times as long, from which a win says what its steps cost
MOST_REASONS = 3


class Verdict(NamedTuple):
    sentence: str
    winner: str | None = None


class Judge:
    """`top` is the study's own ranking, which in a suite is the overall one."""

    def __init__(self, study: Row, plan: StudyPlan, top: StudyTable, problems: Problems) -> None:
        self._status, self._top, self._problems = study.status, top, problems
        self._doubts = Doubts(study, plan, problems)
        self._is_suite = isinstance(problems[0][0], SuiteTable)
        self._is_tuned = any(entry.ranges for entry in plan.entries)
        # One search leaves out its own luck, which can be larger than the seeds'.
        self._is_of_settings = self._is_tuned and plan.tuning == "once"

    def verdict(self) -> Verdict:
        if obstacle := self._why_none():
            return Verdict(f"No verdict: {obstacle}")
        sentence, winner = self._judge_leader()
        return Verdict(" ".join([sentence, *self._caveats()]), winner)

    def _why_none(self) -> str | None:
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
            return self._with_remedies("no entry did better than guessing", untuned)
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
        if self._is_of_settings:
            yield "Tuned once, it compares these settings, and not the optimizers."
        if not self._is_tuned and (command := self._doubts.tuning_command()):
            yield f"To compare the optimizers themselves, tune them with `{command}`."
        for entry in self._top.entries:
            if self._doubts.always_failed(entry.name):
                yield f"{entry.name} failed in every job."

    def _listed(self, names: Sequence[str], conjunction: str) -> str:
        return listed([f"{n}'s" if self._is_of_settings else n for n in names], conjunction)


def _target(table: StudyTable) -> str:
    metric = METRICS["val_accuracy" if "val_accuracy" in table.metrics else "val_loss"]
    target = table.target or 0
    value = f"{100 * target:g}%" if metric.unit == "fraction" else f"{target:g}"
    return f"the target of {value} {metric.label}"


def too_few_seeds(seeds: int, pairs: Sequence[Pair]) -> list[str]:
    """A warning, if so few leave pairs undecided."""
    undecided = sum(not pair.distinguishable for pair in pairs)
    if not (undecided and 1 < seeds <= FEW_SEEDS):
        return []
    which = f"{undecided} of {len(pairs)} pairs are" if len(pairs) > 1 else "the two are"
    return [
        f"{seeds} seeds are too few to show any but large gaps, so {which} undecided, which does "
        "not make them equal. Extend the study to 5 seeds or more."
    ]
