"""A study as it is requested and extended."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

from pydantic import BeforeValidator, ConfigDict, Field, create_model

from optbench.schema.fields import IgnoreCase, Request, Text, optional, setting
from optbench.schema.job import SEARCHABLE, Precision, TrainingRequest
from optbench.schema.measures import StudyObjective
from optbench.schema.ranges import GivenRange

Tuning = Literal["each-seed", "once"]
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
    trials: int = setting(
        8, "Tuning trials", "Tuning runs in a search, or 0 for none", ge=0, le=MAX_STUDY_JOBS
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
    objective: Annotated[StudyObjective | None, IgnoreCase] = setting(
        None, "Objective", "What to tune for", usual="the problem's"
    )
    problems: list[SuiteProblem] | None = setting(
        None, "Problems", "Makes it a suite", min_length=1, max_length=MAX_STUDY_PROBLEMS
    )
    reuse: bool = setting(True, "Reuse runs", "Take finished runs of the same work")

    def stored(self) -> dict[str, Any]:
        """Give the request as JSON that can be posted again."""
        return self.model_dump(mode="json", exclude_none=True)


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
