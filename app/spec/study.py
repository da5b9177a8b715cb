"""A study as it is requested."""

from typing import Annotated, Any

from pydantic import BeforeValidator, ConfigDict, Field, create_model

from app.spec.fields import IgnoreCase, Request, Text, WholeAsInteger
from app.spec.identity import without_neutral
from app.spec.job import MAX_EPOCHS, Implementation, Precision, Schedule, TrainingRequest
from app.spec.metrics import StudyObjective
from app.spec.plan import Tuning
from app.spec.search import GivenRange

MAX_STUDY_JOBS = 10_000
MAX_STUDY_ENTRIES = 200
MAX_STUDY_PROBLEMS = 20
SAME_FOR_ALL_PROBLEMS = ("seed", "device", "priority")
# Stored requests were hashed without these, so at their defaults they do not count.
LATER_FIELDS = ("tuning", "objective", "problems", "reuse", "spread")
LATER_CONTENDER_FIELDS = ("label", "schedule", "warmup_epochs", "version")


class Contender(Request):
    """An optimizer with settings of its own, which override the study's."""

    name: Text
    label: Annotated[Text, Field(min_length=1, max_length=100)] | None = Field(
        None, description="its name in the results"
    )
    hyperparameters: dict[Text, Any] = Field({}, description="fixed values")
    ranges: dict[Text, GivenRange] = Field({}, description="searched values")
    implementation: Annotated[Implementation | None, IgnoreCase] = None
    schedule: Annotated[Schedule | None, IgnoreCase] = None
    warmup_epochs: Annotated[float, WholeAsInteger] | None = Field(None, ge=0, le=MAX_EPOCHS)
    version: Annotated[Text, IgnoreCase, Field(min_length=4)] | None = Field(
        None, description="`previous`, or a fingerprint's start: a plug-in's runs before an edit"
    )


GivenContender = Annotated[
    Contender,
    BeforeValidator(
        lambda value: {"name": value} if isinstance(value, str) else value,
        json_schema_input_type=Contender | str,
    ),
]


def _optional_fields() -> dict[str, Any]:
    return {
        name: (field.rebuild_annotation() | None, None)
        for name, field in TrainingRequest.model_fields.items()
        if name not in SAME_FOR_ALL_PROBLEMS
    }


SuiteProblem: Any = create_model(
    "SuiteProblem",
    __base__=Request,
    __doc__="Job fields that are laid over the study's own. `label` names the problem.",
    **_optional_fields(),
)


class StudyRequest(TrainingRequest):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"dataset": "mnist-mini", "optimizers": ["adam", "lamb"]}]}
    )

    dataset: Text = Field("", description="required, unless each of `problems` names one")
    optimizers: list[GivenContender] = Field(min_length=1, max_length=MAX_STUDY_ENTRIES)
    precisions: list[Annotated[Precision, IgnoreCase]] | None = Field(
        None, min_length=1, max_length=6, description="only `precision` by default"
    )
    trials: int = Field(8, ge=0, le=MAX_STUDY_JOBS, description="per search; 0 skips tuning")
    spread: int | None = Field(
        None, ge=1, le=MAX_STUDY_JOBS, description="the trials of the first round; half by default"
    )
    seeds: int = Field(5, ge=1, le=MAX_STUDY_JOBS, description="fresh seeds for each entry")
    ranges: dict[Text, GivenRange] = Field({}, description="searched for every optimizer")
    halving: bool = Field(False, description="drop poor trials early, by successive halving")
    tuning: Annotated[Tuning, IgnoreCase] = Field(
        "each-seed", description="`once` searches once for all seeds, and so compares only settings"
    )
    objective: Annotated[StudyObjective | None, IgnoreCase] = Field(
        None, description="what tuning chooses by and pairs compare; the problem's by default"
    )
    problems: list[SuiteProblem] | None = Field(
        None, min_length=1, max_length=MAX_STUDY_PROBLEMS, description="makes it a suite"
    )
    reuse: bool = Field(True, description="take finished runs that are the same work")

    def stored(self) -> dict[str, Any]:
        """As JSON that can be posted again."""
        return self.model_dump(mode="json", exclude_none=True)

    def identity(self) -> dict[str, Any]:
        fields = _less_defaults(without_neutral(self.model_dump()), StudyRequest, LATER_FIELDS)
        contenders = fields["optimizers"]
        fields["optimizers"] = [
            _less_defaults(each, Contender, LATER_CONTENDER_FIELDS) for each in contenders
        ]
        return _less_closedness(fields)


class Extension(Request):
    """With no field, a study takes up what was cancelled or failed."""

    seeds: int | None = Field(None, ge=1, le=MAX_STUDY_JOBS, description="the new total")
    optimizers: list[GivenContender] = Field([], max_length=MAX_STUDY_ENTRIES, description="more")
    trials: int | None = Field(None, ge=1, le=MAX_STUDY_JOBS, description="a search's new total")
    retune: list[Text] = Field(
        [],
        max_length=MAX_STUDY_ENTRIES,
        description="entries to search afresh, with open ranges and a rate that is not fixed",
    )
    ranges: dict[Text, GivenRange] = Field({}, description="what else to search in those entries")

    def identity(self) -> dict[str, Any]:
        fields = _less_defaults(self.model_dump(), Extension, ("trials", "retune", "ranges"))
        return _less_closedness(fields)


def _less_closedness(fields: dict[str, Any]) -> dict[str, Any]:
    for part in fields, *fields["optimizers"]:
        for searched in part.get("ranges", {}).values():
            if not searched["open"]:
                del searched["open"]
    return fields


def _less_defaults(
    fields: dict[str, Any], model: type[Request], names: tuple[str, ...]
) -> dict[str, Any]:
    defaults = {name: model.model_fields[name].default for name in names}
    return {name: v for name, v in fields.items() if name not in names or v != defaults[name]}
