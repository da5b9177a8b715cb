"""Defines an epoch of another tool's log."""

from typing import Annotated

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, field_validator

from optbench.schema.measures import Epoch, Evidence, Phases

MAX_EPOCHS = 10_000
LARGEST_COUNT = 2**53  # JSON readers round larger integers

Amount = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Count = Annotated[int, Field(ge=0, le=LARGEST_COUNT)]


class LoggedEpoch(BaseModel):
    """One epoch of a log. Every field is optional, and unknown ones are named in the notes."""

    model_config = ConfigDict(extra="allow")

    epoch: Count | None = None
    seconds: Amount | None = None
    train_loss: float | None = None
    val_loss: float | None = None
    val_accuracy: float | None = None
    test_accuracy: float | None = None
    test_loss: float | None = None
    lr: Amount | None = Field(None, validation_alias=AliasChoices("lr", "learning_rate"))
    step: Count | None = Field(None, description="The steps so far.")
    steps: Count | None = Field(None, description="The steps of this epoch.")
    phases: Phases | None = None
    evidence: Evidence | None = None

    @field_validator("val_accuracy", "test_accuracy")
    @classmethod
    def _fraction(cls, accuracy: float | None) -> float | None:
        if accuracy is not None and (accuracy < 0 or accuracy > 1):
            raise ValueError("an accuracy is a fraction from 0 to 1; divide percentages by 100")
        return accuracy

    @field_validator("phases", "evidence")
    @classmethod
    def _in_range(cls, readings: Phases | Evidence | None) -> Phases | Evidence | None:
        for name, value in vars(readings).items() if readings else ():
            if isinstance(value, int | float) and not 0 <= value <= LARGEST_COUNT:
                raise ValueError(f"{name} must be from 0 to {LARGEST_COUNT}")
        return readings


class ReadEpoch(Epoch):
    """An epoch as it was judged: with its own time, and without placeholders."""

    step: int | None = None
