"""Validates and diagnoses a list of epochs, whether it was posted or read from a file."""

from itertools import pairwise
from typing import Self

from pydantic import BaseModel, Field, model_validator

from app.findings import LogFacts, diagnose
from app.logs import cleaning
from app.logs.epochs import (
    MAX_EPOCHS,
    LoggedEpoch,
    ReadEpoch,
    Times,
    separate_totals,
    time_resolution,
)
from optbench.schema.findings import Diagnosis


class LoggedEpochs(BaseModel):
    """A training log from anywhere, oldest epoch first."""

    epochs: list[LoggedEpoch] = Field(
        default=[],
        max_length=MAX_EPOCHS,
        examples=[[{"seconds": seconds} for seconds in (7, 7, 9, 19, 34)]],
    )
    times: Times = Field("auto", description="Whether `seconds` are each epoch's, or totals.")

    @model_validator(mode="after")
    def _number_epochs(self) -> Self:
        numbers: list[int] = []
        for entry in self.epochs:
            if entry.epoch is None:
                entry.epoch = numbers[-1] + 1 if numbers else 1
            numbers.append(entry.epoch)
        if len(numbers) > 2 and all(later < earlier for earlier, later in pairwise(numbers)):
            raise ValueError(f"epoch numbers must increase, but {numbers[1]} follows {numbers[0]}")
        return self

    def diagnose(self) -> Diagnosis:
        return self.judge()[0]

    def judge(self, time_unit: float = 1.0) -> tuple[Diagnosis, list[ReadEpoch]]:
        """Return the diagnosis, and the epochs as they were read.

        `time_unit` is the length of the log's own unit of time, in seconds.
        """
        notes: list[str] = []
        entries = cleaning.without_repeats(self.epochs, notes)
        cleaning.clear_placeholders(entries, notes)
        diverged = cleaning.has_diverged(entries, notes)
        epochs = [cleaning.as_epoch(entry) for entry in entries]
        resolution = time_resolution(epochs, time_unit)
        separate_totals(epochs, self.times, notes)
        facts = LogFacts(
            rates={epoch.epoch: epoch.lr for epoch in epochs if epoch.lr is not None},
            from_start=not epochs or epochs[0].epoch <= 1,
            time_resolution=resolution,
        )
        diagnosis = diagnose(epochs, diverged=diverged, log=facts)
        diagnosis.notes[:0] = notes
        # A misspelt field must not pass for a healthy one.
        if unknown := sorted({name for entry in self.epochs for name in entry.model_extra or ()}):
            diagnosis.notes.append(
                f"Ignored fields: {', '.join(repr(name[:40]) for name in unknown[:10])}. "
                f"The known ones are {', '.join(LoggedEpoch.model_fields)}."
            )
        return diagnosis, epochs
