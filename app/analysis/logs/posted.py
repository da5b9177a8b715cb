"""Epochs logged anywhere: what is accepted, and how it maps to our own records."""

import math
from itertools import groupby
from typing import Annotated, Self

from pydantic import BaseModel, ConfigDict, Field, field_validator, model_validator

from app.analysis.findings.diagnosis import diagnose
from app.analysis.findings.finding import Diagnosis
from app.spec.epoch import Epoch, Evidence, Phases

MAX_EPOCHS = 10_000
LARGEST_COUNT = 2**53  # JSON readers round larger integers

Seconds = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class LoggedEpoch(BaseModel):
    """One epoch of a log. Every field is optional, and unknown ones are named in the notes."""

    model_config = ConfigDict(extra="allow")

    epoch: int | None = Field(None, ge=0, le=LARGEST_COUNT)
    seconds: Seconds | None = None
    train_loss: float | None = None
    val_loss: float | None = None
    val_accuracy: float | None = None
    test_accuracy: float | None = None
    test_loss: float | None = None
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


class LoggedEpochs(BaseModel):
    """A training log from anywhere, oldest epoch first."""

    epochs: list[LoggedEpoch] = Field(
        default=[],
        max_length=MAX_EPOCHS,
        examples=[[{"seconds": seconds} for seconds in (7, 7, 9, 19, 34)]],
    )

    @model_validator(mode="after")
    def _number_epochs(self) -> Self:
        previous = None
        for entry in self.epochs:
            if entry.epoch is None:
                entry.epoch = 1 if previous is None else previous + 1
            elif previous is not None and entry.epoch <= previous:
                raise ValueError(
                    f"epoch numbers must increase, but {entry.epoch} follows {previous}"
                )
            previous = entry.epoch
        return self

    def diagnose(self) -> Diagnosis:
        absent = Evidence()
        epochs = [
            Epoch.model_validate(vars(entry) | {"evidence": entry.evidence or absent})
            for entry in self.epochs
        ]
        diagnosis = diagnose(epochs, diverged=self._diverged())
        # A misspelt field must not pass for a healthy one.
        if unknown := sorted({name for entry in self.epochs for name in entry.model_extra or ()}):
            diagnosis.notes.append(
                f"Ignored fields: {', '.join(repr(name[:40]) for name in unknown[:10])}. "
                f"The known ones are {', '.join(LoggedEpoch.model_fields)}."
            )
        return diagnosis

    def _diverged(self) -> bool:
        """Whether the log ends in losses that are not finite, which JSON writes as null."""
        trained = any(entry.train_loss is not None for entry in self.epochs)
        field = "train_loss" if trained else "val_loss"
        losses = [getattr(e, field) for e in self.epochs if field in e.model_fields_set]
        stretches = [
            list(stretch)
            for _, stretch in groupby(losses, lambda x: x is not None and math.isfinite(x))
        ]
        gaps = [s for s in stretches if s[0] is None or not math.isfinite(s[0])]
        if not gaps or gaps[-1] is not stretches[-1]:
            return False
        if any(loss is not None for loss in gaps[-1]):
            return True
        # A loss that is logged only every few epochs also ends in nulls.
        return len(stretches) > 1 and all(len(gaps[-1]) > len(gap) for gap in gaps[:-1])
