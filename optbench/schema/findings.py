"""What was found in a run, whether it is a job or another tool's log."""

from typing import Any, Literal, get_args

from pydantic import BaseModel, Field, JsonValue, model_validator

Kind = Literal[
    "slowdown",
    "memory_growth",
    "divergence",
    "loss_regression",
    "stalled",
    "overfitting",
    "overflow",
    "slower_than_baseline",
    "worse_than_baseline",
]
Aspect = Literal["learning", "speed"]
Blame = Literal["run", "machine"]
Phase = Literal["data", "forward", "backward", "optimizer"]
Cause = Literal["subnormals", "memory_growth", "contention", "throttling", "pause", "unknown"]


class Finding(BaseModel):
    """Something that got worse."""

    kind: Kind
    blame: Blame = "run"
    first_epoch: int
    message: str = Field(description="What happened, by how much, and what to do.")
    evidence: dict[str, JsonValue]
    phase: Phase | None = Field(None, description="The phase that took most of the extra time.")
    cause: Cause | None = Field(None, description="Set for a slowdown.")


class Diagnosis(BaseModel):
    """The verdict on a run."""

    findings: list[Finding]
    regression: bool = Field(description="Something got worse, and the run is to blame.")
    judged: bool = Field(
        description="False if there is no regression, but losses or times went unchecked."
    )
    checked: dict[Aspect, bool] = Field(description="Whether learning and speed were looked at.")
    unchecked: dict[Aspect, str] = Field(description="The reason for each that was not.")
    notes: list[str] = Field(description="What could not be judged, and why.")

    @model_validator(mode="before")
    @classmethod
    def _from_notes(cls, fields: Any) -> Any:
        """Work out `checked` for a stored diagnosis that says it only in its notes."""
        if not isinstance(fields, dict) or "checked" in fields:
            return fields
        unchecked = {
            aspect: note
            for aspect in get_args(Aspect)
            for note in fields["notes"]
            if note.lower().startswith((f"{aspect} takes", f"{aspect} was not judged"))
        }
        checked = {aspect: aspect not in unchecked for aspect in get_args(Aspect)}
        return fields | {"checked": checked, "unchecked": unchecked}
