"""A study as it is requested, and the plan that it resolves to."""

import math
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from app import problems
from app.errors import FieldError
from app.spec.fields import IgnoreCase, Request, Text, unknown
from app.spec.job import (
    MAX_SEED,
    Implementation,
    JobRequest,
    JobSpec,
    Precision,
    TrainingRequest,
    find_recipe,
    resolve_keywords,
)
from app.spec.metrics import Objective, objective_of
from app.spec.search import GivenRange, Range, sample, with_values

MAX_STUDY_JOBS = 10_000
MAX_STUDY_ENTRIES = 200
HALVING_FACTOR = 3


class Rung(BaseModel):
    """One round of tuning: this many trials per entry, each trained this far."""

    trials: int
    epochs: int


class EntryPlan(BaseModel):
    """One optimizer at one precision."""

    spec: JobSpec
    ranges: dict[str, Range]
    trials: list[dict[str, Any]]  # the searched values of each; none if nothing is searched


class StudyPlan(BaseModel):
    entries: list[EntryPlan]
    rungs: list[Rung]
    seeds: list[int]
    objective: Objective = "val_accuracy"


class Contender(Request):
    """An optimizer with settings of its own, which override the study's."""

    name: Text
    hyperparameters: dict[Text, Any] = Field({}, description="fixed values")
    ranges: dict[Text, GivenRange] = Field({}, description="searched values")
    implementation: Annotated[Implementation | None, IgnoreCase] = None


GivenContender = Annotated[
    Contender,
    BeforeValidator(
        lambda value: {"name": value} if isinstance(value, str) else value,
        json_schema_input_type=Contender | str,
    ),
]


class StudyRequest(TrainingRequest):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"dataset": "mnist-mini", "optimizers": ["adam", "lamb"]}]}
    )

    optimizers: list[GivenContender] = Field(min_length=1, max_length=MAX_STUDY_ENTRIES)
    precisions: list[Annotated[Precision, IgnoreCase]] | None = Field(
        None, min_length=1, max_length=6, description="only `precision` by default"
    )
    trials: int = Field(8, ge=0, le=MAX_STUDY_JOBS, description="per entry; 0 skips tuning")
    seeds: int = Field(5, ge=1, le=MAX_STUDY_JOBS, description="fresh seeds for each winner")
    ranges: dict[Text, GivenRange] = Field({}, description="searched for every optimizer")
    halving: bool = Field(False, description="drop poor trials early, by successive halving")

    def resolve(self, data_dir: Path, *, gpu_is_live: bool) -> StudyPlan:
        precisions = list(dict.fromkeys(self.precisions or [self.precision]))
        rungs = self._rungs()
        self._check_size(len(self.optimizers) * len(precisions), rungs)
        entries: list[EntryPlan] = []
        for index, contender in enumerate(self.optimizers):
            for precision in precisions:
                try:
                    entry = self._entry(contender, precision, data_dir, gpu_is_live)
                except FieldError as error:
                    raise self._locate(error, index) from None
                if entry in entries:
                    raise FieldError(f"{contender.name} is listed twice", "optimizers", index)
                entries.append(entry)
        first_seed = self.seed + 1  # tuning has used `seed`
        seeds = [seed % (MAX_SEED + 1) for seed in range(first_seed, first_seed + self.seeds)]
        task = problems.tasks()[problems.models()[entries[0].spec.model].task]
        objective = objective_of(task.has_accuracy)
        return StudyPlan(entries=entries, rungs=rungs, seeds=seeds, objective=objective)

    def _rungs(self) -> list[Rung]:
        rungs = [Rung(trials=self.trials, epochs=self.epochs)] if self.trials else []
        while self.halving and rungs and rungs[-1].trials > HALVING_FACTOR and rungs[0].epochs > 1:
            survivors = math.ceil(rungs[-1].trials / HALVING_FACTOR)
            for rung in rungs:
                rung.epochs = math.ceil(rung.epochs / HALVING_FACTOR)
            rungs.append(Rung(trials=survivors, epochs=self.epochs))
        return rungs

    def _check_size(self, entries: int, rungs: list[Rung]) -> None:
        if entries > MAX_STUDY_ENTRIES:
            message = f"{entries} optimizers × precisions; the limit is {MAX_STUDY_ENTRIES}"
            raise FieldError(message, "optimizers")
        jobs = entries * (sum(rung.trials for rung in rungs) + self.seeds)
        if jobs > MAX_STUDY_JOBS:
            message = f"this study has {jobs} jobs; the limit is {MAX_STUDY_JOBS}"
            raise FieldError(message, "trials" if self.trials > self.seeds else "seeds")

    def _entry(
        self, contender: Contender, precision: str, data_dir: Path, gpu_is_live: bool
    ) -> EntryPlan:
        fixed = self.hyperparameters | contender.hyperparameters
        shared = {name: getattr(self, name) for name in TrainingRequest.model_fields}
        own = {
            "optimizer": contender.name,
            "precision": precision,
            "hyperparameters": fixed,
            "implementation": contender.implementation or self.implementation,
        }
        spec = JobRequest.model_validate(shared | own).resolve(data_dir, gpu_is_live=gpu_is_live)
        if spec.device == "any":
            spec.device = "cuda" if gpu_is_live else "cpu"
        ranges = self._ranges(contender, spec)
        if not ranges:
            return EntryPlan(spec=spec, ranges={}, trials=[])
        if not spec.validation_size:
            message = "tuning chooses on validation data: hold some out, or set trials to 0"
            raise FieldError(message, "validation_size")
        trials = sample(ranges, self.trials, self.seed)
        extremes = [trials[0] | {name: end} for name, r in ranges.items() for end in r.extremes()]
        recipe = find_recipe(spec.optimizer)
        for values in [*extremes, *trials]:
            try:
                trial = with_values(spec.hyperparameters, values)
                canonical = resolve_keywords(recipe, trial, spec.implementation)
            except FieldError as error:
                raise FieldError(str(error), "ranges", *error.path[1:]) from None
            values.update({name: canonical[name] for name in values.keys() & canonical})
        return EntryPlan(spec=spec, ranges=ranges, trials=trials)

    def _ranges(self, contender: Contender, spec: JobSpec) -> dict[str, Range]:
        """The optimizer's default ranges, overridden by the study's, then the contender's."""
        recipe = find_recipe(spec.optimizer)
        ranges = {name: Range(low=low, high=high) for name, (low, high) in recipe.ranges.items()}
        paths = {name.lower(): name for name in (*spec.hyperparameters, *recipe.optional_keywords)}
        for name, value in spec.hyperparameters.items():
            if isinstance(value, list):
                paths |= {f"{name.lower()}.{i}": f"{name}.{i}" for i in range(len(value))}
        for layer in (self, contender):
            fixed = {name.lower() for name in layer.hyperparameters}
            ranges = {p: r for p, r in ranges.items() if p.lower().split(".")[0] not in fixed}
            for path, given in layer.ranges.items():
                if path.lower() not in paths:
                    raise FieldError(
                        unknown("hyperparameter", path, paths.values()), "ranges", path
                    )
                if path.lower() in fixed:
                    raise FieldError("is also fixed in hyperparameters", "ranges", path)
                if not self.trials:
                    raise FieldError("must be at least 1 to search ranges", "trials")
                ranges[paths[path.lower()]] = given
        for path in ranges:
            if "." in path and path.partition(".")[0] in ranges:
                raise FieldError("search either the whole list or its items", "ranges", path)
        return ranges if self.trials else {}

    def _locate(self, error: FieldError, index: int) -> FieldError:
        """The same error, at the field of the study where the job's field came from."""
        contender = self.optimizers[index]
        field, *rest = error.path
        if field == "optimizer":
            return FieldError(str(error), "optimizers", index)
        if field == "precision" and self.precisions:
            return FieldError(str(error), "precisions")
        if field in ("hyperparameters", "ranges"):
            is_own = rest and rest[0] in getattr(contender, str(field))
            path = ("optimizers", index, *error.path) if is_own else error.path
            return FieldError(f"{contender.name}: {error}", *path)
        return error
