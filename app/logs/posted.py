"""Validates and diagnoses a list of epochs, whether it was posted or read from a file."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Self, TypeVar

import numpy as np
from pydantic import BaseModel, Field, model_validator

from app.findings import LogFacts, diagnose
from app.findings.series import ENOUGH_EPOCHS, column
from app.logs import cleaning
from app.logs.epochs import MAX_EPOCHS, LoggedEpoch, ReadEpoch
from app.logs.runs import MAX_RUNS, starts_of
from app.logs.times import Times, time_groups
from optbench.schema.findings import Diagnosis

Verdict = TypeVar("Verdict", bound=Diagnosis)


class LoggedEpochs(BaseModel):
    """A training log from anywhere, oldest epoch first."""

    epochs: list[LoggedEpoch] = Field(
        default=[],
        max_length=MAX_EPOCHS,
        examples=[[{"seconds": seconds} for seconds in (7, 7, 9, 19, 34)]],
    )
    times: Times = Field(
        "auto", description="Whether `seconds` are each epoch's, totals or a step's."
    )

    @model_validator(mode="after")
    def _number_epochs(self) -> Self:
        numbers: list[int] = []
        for entry in self.epochs:
            if entry.epoch is None:
                entry.epoch = numbers[-1] + 1 if numbers else 1
            numbers.append(entry.epoch)
        if len(numbers) > 2 and all(later < earlier for earlier, later in pairwise(numbers)):
            raise ValueError(f"epoch numbers must increase, but {numbers[1]} follows {numbers[0]}")
        if len(starts_of(column(numbers))) > MAX_RUNS:
            raise ValueError(f"the epochs hold over {MAX_RUNS} runs, which is the limit")
        return self

    def diagnose(self) -> Diagnosis:
        """Judge each run. Another begins wherever the epochs go back to their start."""
        starts = starts_of(column(entry.epoch for entry in self.epochs))
        parts = [self.epochs[start:end] for start, end in pairwise([*starts, None])]
        verdicts = [self.model_copy(update={"epochs": part}).judge()[0] for part in parts]
        return combined(
            [f"from row {start + 1:,}" for start in starts], verdicts, list(map(len, parts))
        )

    def judge(self) -> tuple[Diagnosis, list[ReadEpoch]]:
        """Return the diagnosis of one run, and its epochs as they were read."""
        notes: list[str] = []
        entries = cleaning.without_repeats(self.epochs, notes)
        is_job = any(e.phases or (e.evidence and e.evidence.cpu_seconds) for e in entries)
        seconds, steps, numbers = (
            column(getattr(entry, name) for entry in entries)
            for name in ("seconds", "step", "epoch")
        )
        kind = "each" if is_job and self.times == "auto" else self.times
        with np.errstate(all="ignore"):
            timed = time_groups(seconds, steps, numbers, np.arange(len(entries)), kind)
        for entry, took, count in zip(entries, timed.seconds, timed.steps, strict=True):
            entry.seconds = float(took) if 0 <= took < np.inf else None
            entry.steps = entry.steps or (round(count) if count >= 1 and not is_job else None)
        why = timed.doubt and timed.doubt.replace("--times", "`times`")
        facts = LogFacts(time_resolution=timed.resolution, doubts={"speed": why} if why else {})
        diagnosis, epochs = judge(entries, facts)
        diagnosis.notes[:0] = notes + [note.replace("--times", "`times`") for note in timed.notes]
        # A misspelt field must not pass for a healthy one.
        given = {name for entry in self.epochs for name in entry.model_extra or ()}
        if unknown := sorted(given - ReadEpoch.model_fields.keys()):
            diagnosis.notes.append(
                f"Ignored fields: {', '.join(repr(name[:40]) for name in unknown[:10])}. "
                f"The known ones are {', '.join(LoggedEpoch.model_fields)}."
            )
        return diagnosis, epochs


def judge(entries: Sequence[LoggedEpoch], facts: LogFacts) -> tuple[Diagnosis, list[ReadEpoch]]:
    """Diagnose epochs that are in order, each with its own time."""
    notes: list[str] = []
    cleaning.clear_placeholders(entries, notes)
    diverged = cleaning.has_diverged(entries, notes)
    if not diverged and (lost := cleaning.lost_validation(entries)):
        facts = replace(facts, doubts={"learning": lost, **facts.doubts})
    epochs = [cleaning.as_epoch(entry) for entry in entries]
    # A log of every tenth epoch begins with the tenth.
    stride = np.diff([epoch.epoch for epoch in epochs[:4]]).max(initial=1)
    facts = replace(
        facts,
        rates={epoch.epoch: epoch.lr for epoch in epochs if epoch.lr is not None},
        from_start=facts.from_start and (not epochs or epochs[0].epoch <= int(stride)),
    )
    diagnosis = diagnose(epochs, diverged=diverged, log=facts)
    diagnosis.notes[:0] = notes
    return diagnosis, epochs


def combined(runs: list[str], verdicts: list[Verdict], lengths: list[int]) -> Verdict:
    """Join the verdicts on named runs. One of too few epochs counts only if it is the last."""
    if len(runs) == 1:
        return verdicts[0]
    titles = [f"Run {number} of {len(runs)} ({run})" for number, run in enumerate(runs, 1)]
    silent = [n for n, v in enumerate(verdicts[:-1]) if not (v.findings or any(v.checked.values()))]
    short = [n for n in silent if lengths[n] < ENOUGH_EPOCHS]
    counted = [n for n in range(len(runs)) if n not in short]
    counted.sort(key=lambda n: (verdicts[n].regression, verdicts[n].judged, n), reverse=True)
    found = verdicts[counted[0]].model_copy(update={"findings": [], "unchecked": {}})
    found.notes = [f"Each run was judged. {titles[counted[0]]} is shown.", *found.notes]
    found.notes += [f"{titles[n]} is too short to judge." for n in short[:5]]
    for n in counted:
        for finding in verdicts[n].findings:
            finding.message = f"{titles[n]}: {finding.message}"
            finding.evidence |= {"run": n + 1} | ({} if n == counted[0] else {"shown": False})
            found.findings.append(finding)
        for aspect, why in verdicts[n].unchecked.items():
            found.unchecked.setdefault(aspect, f"{titles[n]}: {why}")
    found.notes = [n for n in found.notes if n not in verdicts[counted[0]].unchecked.values()]
    found.checked = {aspect: aspect not in found.unchecked for aspect in found.checked}
    found.judged = found.regression or all(verdicts[n].judged for n in counted)
    return found
