"""A study as it is requested and extended."""

from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    ConfigDict,
    Field,
    create_model,
    field_validator,
    model_validator,
)

from optbench.schema import typed
from optbench.schema.fields import IgnoreCase, Request, Text, optional, setting
from optbench.schema.job import SEARCHABLE, Precision, TrainingRequest
from optbench.schema.measures import WantedObjective
from optbench.schema.ranges import GivenRange

Tuning = Literal["each-seed", "once"]
Tune = Literal["rate", "thorough"]
THOROUGH_TRIALS = 30
# A thorough search leaves these alone if the request gives them, even at their defaults.
SEARCHED_UNLESS_GIVEN = {"schedule", "warmup_epochs"}
HORIZONS = ("epochs", "steps_per_epoch")  # the fields whose sweep makes the runs longer
MAX_STUDY_JOBS = 10_000
MAX_STUDY_ENTRIES = 200
MAX_STUDY_PROBLEMS = 20
# The job's fields that one optimizer, or one problem, may set for itself.
OF_A_CONTENDER = ("implementation", *SEARCHABLE)
OF_A_PROBLEM = [n for n in TrainingRequest.model_fields if n not in ("seed", "device", "priority")]

if TYPE_CHECKING:
    OwnFields = Request
else:
    OwnFields = create_model(
        "OwnFields", __base__=Request, **optional(TrainingRequest, OF_A_CONTENDER)
    )


class Contender(OwnFields):
    """An optimizer with settings of its own, which override the study's."""

    name: Text
    label: Annotated[Text, Field(min_length=1, max_length=100)] | None = Field(
        None, description="Its name in the results."
    )
    hyperparameters: dict[Text, Any] = Field({}, description="Fixed values.")
    ranges: dict[Text, GivenRange] = Field({}, description="Searched values.")
    version: Annotated[Text, IgnoreCase, Field(min_length=4)] | None = Field(
        None, description="`previous`, or a fingerprint's start: a plug-in's runs before an edit."
    )


GivenContender = Annotated[
    Contender,
    BeforeValidator(
        lambda value: {"name": value} if isinstance(value, str) else value,
        json_schema_input_type=Contender | str,
    ),
]

SuiteProblem: Any = create_model(
    "SuiteProblem",
    __base__=Request,
    __doc__="Job fields that are laid over the study's own. `label` names the problem.",
    **optional(TrainingRequest, OF_A_PROBLEM),
)


def _listed(given: Any) -> Any:
    """Read a sweep's values that were typed as `a,b` or `a|b`, or that are only one."""
    if isinstance(given, str):
        return typed.several(given)
    return [given] if isinstance(given, int | float) else given


SweptValues = Annotated[
    list[Any], Field(min_length=1, max_length=MAX_STUDY_PROBLEMS), BeforeValidator(_listed)
]


class StudyRequest(TrainingRequest):
    model_config = ConfigDict(
        json_schema_extra={"examples": [{"dataset": "mnist-mini", "optimizers": ["adam", "lamb"]}]}
    )

    dataset: Text = Field("", description="Required, unless each of `problems` names one.")
    optimizers: list[GivenContender] = setting(
        ..., "Optimizers", "Names, or with settings", min_length=1, max_length=MAX_STUDY_ENTRIES
    )
    precisions: list[Annotated[Precision, IgnoreCase]] | None = setting(
        None, "Precisions", "Each optimizer runs at each", usual="fp32", min_length=1, max_length=6
    )
    baseline: Text | None = setting(
        None, "Baseline", "The name or label of the entry to measure the others against"
    )
    sweep: dict[Text, SweptValues] | None = setting(
        None, "Sweep", "One field and its values, as in epochs=1,2,4 or model_options.width=48,96"
    )
    tune: Annotated[Tune, IgnoreCase] = setting(
        "rate", "Tune", "The rate, or also decay, warm-up, momenta and the rates by role"
    )
    trials: int = setting(
        8,
        "Tuning trials",
        f"Runs in a search ({THOROUGH_TRIALS} if it is thorough), or 0 for none",
        ge=0,
        le=MAX_STUDY_JOBS,
    )
    spread: int | None = setting(
        None,
        "First round",
        "Trials in a search's first round",
        usual="half",
        ge=1,
        le=MAX_STUDY_JOBS,
    )
    seeds: int = setting(5, "Seeds", "Fresh runs of each entry", ge=1, le=MAX_STUDY_JOBS)
    ranges: dict[Text, GivenRange] = setting({}, "Ranges", "Searched for every optimizer")
    halving: bool = setting(False, "Halving", "Drop poor trials early")
    tuning: Annotated[Tuning, IgnoreCase] = setting(
        "each-seed", "Tuning", "One search for all seeds is quicker, but compares only settings"
    )
    objective: WantedObjective = setting(
        None,
        "Objective",
        "What to tune for, which may be a Problem's own metric",
        usual="the problem's",
    )
    problems: list[SuiteProblem] | None = setting(
        None, "Problems", "Makes it a suite", min_length=1, max_length=MAX_STUDY_PROBLEMS
    )
    reuse: bool = setting(True, "Reuse runs", "Take finished runs of the same work")

    @field_validator("sweep")
    @classmethod
    def _check_sweep(cls, sweep: dict[str, Any] | None) -> dict[str, Any] | None:
        if sweep is not None and len(sweep) != 1:
            raise ValueError("give one field and its values, as in epochs=1,2,4")
        return sweep

    @model_validator(mode="after")
    def _fill_in_trials(self) -> Self:
        if self.tune == "thorough" and "trials" not in self.model_fields_set:
            self.trials = THOROUGH_TRIALS
        return self

    def stored(self) -> dict[str, Any]:
        """Give the request as JSON that can be posted again."""
        left = SEARCHED_UNLESS_GIVEN - self.model_fields_set if self.tune == "thorough" else None
        return self.model_dump(mode="json", exclude_none=True, exclude=left)


class Extension(Request):
    """With no field, a study takes up what was cancelled or failed."""

    seeds: int | None = setting(None, "Seeds in all", "The new total", ge=1, le=MAX_STUDY_JOBS)
    optimizers: list[GivenContender] = setting(
        [],
        "More optimizers",
        "More of them, by name or with settings",
        max_length=MAX_STUDY_ENTRIES,
    )
    trials: int | None = setting(
        None, "Trials in each search", "The new total for each search", ge=1, le=MAX_STUDY_JOBS
    )
    retune: list[Text] = setting(
        [],
        "Tune afresh",
        "An entry to search again, with open ranges and a rate that is not fixed",
        max_length=MAX_STUDY_ENTRIES,
    )
    ranges: dict[Text, GivenRange] = setting({}, "Ranges", "What else to search in those entries")
