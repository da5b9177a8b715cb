"""What was found in a run, whether it is a job or another tool's log."""

from typing import Literal

from pydantic import BaseModel, Field, JsonValue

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
    judged: bool = Field(description="False if nothing was flagged, but on too few epochs.")
    notes: list[str] = Field(description="What could not be judged, and why.")
