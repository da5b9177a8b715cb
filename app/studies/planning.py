"""Turns a study's request into its plan, and checks every range before anything is queued."""

import math
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

from app.catalog import Catalog
from app.catalog.plugins import Key
from app.errors import FieldError
from app.jobs.resolving import find_recipe, names_in, resolve
from app.studies.domains import choose_ranges, find_domains
from app.studies.plan import EntryPlan, ProblemPlan, StudyPlan
from app.studies.sweeps import find_baseline, overlays_of
from app.studies.thorough import FIRST_ROUND, starting_values
from optbench.schema.job import (
    MAPPINGS,
    MAX_SEED,
    JobRequest,
    JobSpec,
    TrainingRequest,
)
from optbench.schema.measures import why_not_ranking
from optbench.schema.study import (
    MAX_STUDY_ENTRIES,
    MAX_STUDY_JOBS,
    OF_A_CONTENDER,
    Contender,
    StudyRequest,
)
from optbench.schema.study_results import Rung

SIZES = {"validation_size", "train_size", "steps_per_epoch"}  # whose defaults follow the data
HALVING_FACTOR = 3


def names_in_study(request: StudyRequest) -> list[Key]:
    """List the names that a catalog must have waited for before it can plan this request."""
    optimizers = [("optimizer", contender.name) for contender in request.optimizers]
    problems = (SimpleNamespace(**overlay) for overlay in overlays_of(request))
    return optimizers + names_in(request, *problems)


class Planner:
    def __init__(self, request: StudyRequest, catalog: Catalog, *, gpu_is_live: bool) -> None:
        self._request, self._catalog, self._gpu_is_live = request, catalog, gpu_is_live
        self._overlays = overlays_of(request) or [{}]
        self._precisions = list(dict.fromkeys(request.precisions or [request.precision]))

    def plan(self, earlier: StudyPlan | None = None, retuned: Collection[int] = ()) -> StudyPlan:
        """Plan the request. An `earlier` plan keeps its entries, but for those `retuned`."""
        request = self._request
        self._check_entry_count()
        if (request.spread or 0) > request.trials:
            raise FieldError(f"must be at most trials, {request.trials}", "spread")
        spread = usual_spread(request.trials)
        if request.tune == "thorough":
            spread = min(spread, FIRST_ROUND)
            if not request.trials:
                raise FieldError("must be at least 1 to tune thoroughly", "trials")
        first_seed = request.seed + 1  # `seed` is for tuning once
        plan = StudyPlan(
            problems=[],
            entries=[],
            seeds=[(first_seed + n) % (MAX_SEED + 1) for n in range(request.seeds)],
            tuning=request.tuning,
            spread=request.spread or spread,
        )
        if earlier:
            self._carry_over(earlier, plan, retuned)
        known = len({entry.contender for entry in plan.entries})
        for problem in range(len(self._overlays)):
            for contender in range(known, len(request.optimizers)):
                for variant in range(len(self._precisions)):
                    self._add_entry(plan, problem, contender, variant)
        _check_distinct_problems(plan, request)
        plan.baseline = earlier.baseline if earlier else find_baseline(request, plan)
        if (jobs := sum(map(plan.count_jobs, plan.entries))) > MAX_STUDY_JOBS:
            message = f"this study has {jobs} jobs; the limit is {MAX_STUDY_JOBS}"
            if request.tuning == "each-seed" and any(entry.ranges for entry in plan.entries):
                message += '. Each seed has its own search, unless you set "tuning": "once"'
            raise FieldError(message, "trials" if request.trials > request.seeds else "seeds")
        for entry in plan.entries:
            if entry.ranges and not (entry.domains or entry.version):
                with self._locating(entry.problem, entry.contender):
                    entry.domains = find_domains(
                        entry, find_recipe(entry.spec.optimizer, self._catalog)
                    )
        return plan

    def _carry_over(self, earlier: StudyPlan, plan: StudyPlan, retuned: Collection[int]) -> None:
        """Copy the earlier entries into `plan`, and size them for the data as it is now."""
        request, sizes = self._request, []
        # With a built-in optimizer, since an entry's plug-in may be gone.
        plain = {"optimizer": "sgd", "implementation": "fused", "hyperparameters": {}}
        for problem, overlay in zip(earlier.problems, self._overlays, strict=True):
            spec = self._resolve(self._fields(overlay, self._precisions[0]) | plain)
            sizes.append(spec.model_dump(include=SIZES))
            is_same = problem.rungs and problem.rungs[0].trials == request.trials
            rungs = (
                problem.rungs if is_same else _rungs(request.trials, spec.epochs, request.halving)
            )
            plan.problems.append(problem.model_copy(update={"rungs": rungs}))
        for old in earlier.entries:
            had_trials = earlier.problems[old.problem].rungs
            if old.contender in retuned or (request.trials and not had_trials):
                self._add_entry(plan, old.problem, old.contender, old.variant)
                continue
            entry = old.model_copy(deep=True, update={"trusted": []})
            if not entry.version:
                entry.spec = entry.spec.model_copy(update=sizes[entry.problem])
            if plan.problems[entry.problem].rungs != had_trials:
                given = request.ranges | request.optimizers[entry.contender].ranges
                for path, searched in entry.ranges.items():
                    searched.open |= not (searched.choices or path.lower() in map(str.lower, given))
                entry.domains = {}
            plan.entries.append(entry)

    def _check_entry_count(self) -> None:
        count = len(self._request.optimizers) * len(self._precisions) * len(self._overlays)
        if count > MAX_STUDY_ENTRIES:
            factors = "optimizers × precisions" + (" × problems" if any(self._overlays) else "")
            raise FieldError(f"{count} {factors}; the limit is {MAX_STUDY_ENTRIES}", "optimizers")

    def _add_entry(self, plan: StudyPlan, problem: int, contender: int, variant: int) -> None:
        with self._locating(problem, contender):
            plan.entries.append(self._entry(plan, problem, contender, variant))

    def _entry(self, plan: StudyPlan, problem: int, contender: int, variant: int) -> EntryPlan:
        given = self._request.optimizers[contender]
        spec = self._spec(self._overlays[problem], given, self._precisions[variant])
        if problem == len(plan.problems):
            plan.problems.append(self._problem(self._overlays[problem], spec))
        recipe = self._catalog.optimizers[spec.optimizer]
        overlay, is_text = self._overlays[problem], self._catalog.task_for(spec).data == "text"
        ranges = choose_ranges(self._request, overlay, given, spec, recipe, is_text=is_text)
        if ranges and not spec.validation_size and self._request.objective != "train_loss":
            message = "tuning chooses on validation data: hold some out, or set trials to 0"
            raise FieldError(message, "validation_size")
        for other in plan.entries:
            if other.problem != problem or other.contender == contender:
                continue
            theirs = self._request.optimizers[other.contender]
            if given.label and given.label == other.label and given.version == theirs.version:
                raise FieldError(f"the label {given.label!r} is taken", "label")
            is_same = (other.spec, other.ranges, other.label) == (spec, ranges, given.label)
            if is_same and given.version == theirs.version:
                raise FieldError(f"{given.name} is listed twice", "optimizer")
        return EntryPlan(
            problem=problem,
            contender=contender,
            variant=variant,
            label=given.label,
            spec=spec,
            ranges=ranges,
            start=starting_values(spec, ranges) if self._request.tune == "thorough" else [],
            schedule_free=recipe.schedule_free,
        )

    def _spec(self, overlay: dict[str, Any], contender: Contender, precision: str) -> JobSpec:
        given = contender.model_dump(include=set(OF_A_CONTENDER), exclude_none=True)
        fields = _laid_over(self._fields(overlay, precision), given)
        fixed = self._request.hyperparameters | overlay.get("hyperparameters", {})
        own = {"optimizer": contender.name, "hyperparameters": fixed | contender.hyperparameters}
        return self._resolve(fields | own)

    def _fields(self, overlay: dict[str, Any], precision: str) -> dict[str, Any]:
        request = self._request
        if "precision" in overlay and request.precisions:
            raise FieldError("cannot be set for a problem beside `precisions`", "precision")
        fields = {name: getattr(request, name) for name in TrainingRequest.model_fields}
        return _laid_over(fields | {"precision": precision}, overlay) | {"label": request.label}

    def _resolve(self, fields: dict[str, Any]) -> JobSpec:
        if not fields["dataset"]:
            raise FieldError("name a data set, for the study or for each problem", "dataset")
        spec = resolve(
            JobRequest.model_validate(fields), self._catalog, gpu_is_live=self._gpu_is_live
        )
        if spec.device == "any":
            spec.device = "cuda" if self._gpu_is_live else "cpu"
        return spec

    def _problem(self, overlay: dict[str, Any], spec: JobSpec) -> ProblemPlan:
        own = self._catalog.task_for(spec).objective
        objective = self._request.objective or own
        metrics = self._catalog.own_metrics_for(spec)
        if lacking := why_not_ranking(objective, own, metrics):
            raise FieldError(f"{spec.model} on {spec.dataset}: {lacking}", "objective")
        rungs = _rungs(self._request.trials, spec.epochs, self._request.halving)
        label = overlay.get("label")
        return ProblemPlan(
            label=label, rungs=rungs, objective=objective, own_objective=own, own_metrics=metrics
        )

    @contextmanager
    def _locating(self, problem: int, index: int) -> Iterator[None]:
        """Move an error in a job's field to the study's field that the value came from."""
        contender, overlay = self._request.optimizers[index], self._overlays[problem]
        try:
            yield
        except FieldError as error:
            message, (field, *rest) = str(error), error.path
            path: tuple[str | int, ...] = error.path
            if field == "optimizer":
                path = "optimizers", index
            elif field in ("hyperparameters", "ranges"):
                message = f"{contender.name}: {error}"
                if rest and rest[0] in getattr(contender, str(field)):
                    path = "optimizers", index, *path
                elif rest and rest[0] in overlay.get(str(field), ()):
                    path = "problems", problem, *path
            elif getattr(contender, str(field), None) is not None:
                path = "optimizers", index, *path
            elif field == "precision" and self._request.precisions and field not in overlay:
                path = ("precisions",)
            elif self._request.problems and field in TrainingRequest.model_fields:
                path = "problems", problem, *path
            if self._request.sweep and (path[0] == "problems" or field in overlay):
                message, path = f"at {overlay['label']}, {field}: {message}", ("sweep",)
            elif self._request.sweep and field in TrainingRequest.model_fields:
                message = f"at {overlay['label']}: {message}"
            raise FieldError(message, *path) from None


def _laid_over(fields: dict[str, Any], overlay: dict[str, Any]) -> dict[str, Any]:
    """Lay some fields over others. Model options and rate multipliers go one by one."""
    return fields | overlay | {n: fields[n] | overlay[n] for n in overlay.keys() & MAPPINGS}


def usual_spread(trials: int) -> int:
    """Count the first round's trials: half of all, but at least two, to show a direction."""
    return max(math.ceil(trials / 2), min(trials, 2))


def _rungs(trials: int, epochs: int, halving: bool) -> list[Rung]:
    rungs = [Rung(trials=trials, epochs=epochs)] if trials else []
    while halving and rungs and rungs[-1].trials > HALVING_FACTOR and rungs[0].epochs > 1:
        survivors = math.ceil(rungs[-1].trials / HALVING_FACTOR)
        for rung in rungs:
            rung.epochs = max(1, rung.epochs // HALVING_FACTOR)
        rungs.append(Rung(trials=survivors, epochs=epochs))
    return rungs


def _check_distinct_problems(plan: StudyPlan, request: StudyRequest) -> None:
    """Refuse a problem that is listed twice, since it would count twice in the overall ranking."""
    specs: list[Any] = plan.problem_specs()
    if request.sweep:  # an entry may set the swept field for itself, as long as some do not
        specs = [[e.spec for e in plan.entries if e.problem == n] for n in range(len(specs))]
    for index, spec in enumerate(specs):
        if spec in specs[:index] and request.sweep:
            first, second = (plan.problems[n].label for n in (specs.index(spec), index))
            raise FieldError(f"{first} and {second} give the same jobs", "sweep")
        if spec in specs[:index]:
            message = f"is the same as problem {specs.index(spec) + 1}"
            raise FieldError(message, "problems", index)
