"""Diagnoses a log as its tool saved it: a file, a run's folder or a Python object."""

import functools
import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError, field_validator

from app.logs import layouts
from app.logs.account import Account, account_for
from app.logs.columns import MEASURES, NO_COLUMN, ROLES, Columns, parts_of
from app.logs.entries import OWN_READINGS, entries_of
from app.logs.epochs import ReadEpoch
from app.logs.folders import read_path
from app.logs.formats import read_table, records
from app.logs.gathering import Gathering, Unit
from app.logs.names import Role, is_label, meaning_of
from app.logs.posted import LoggedEpochs, combined, judge
from app.logs.runs import Run, runs_in
from app.logs.table import LogError, Table, Wanted
from app.logs.times import Times
from app.logs.writers import NAMED_COLUMNS
from optbench.schema.findings import Aspect, Diagnosis

MAX_UPLOAD_BYTES = 64 << 20  # on the dashboard, where the service reads it
TimeUnit = Literal["ms", "s", "min", "h"]


class LogOptions(BaseModel):
    """Says how to read a log. Each role takes a column's name, several joined by +, or `none`."""

    model_config = ConfigDict(extra="forbid")

    pattern: list[str] = []
    epoch: str | None = None
    step: str | None = None
    seconds: str | None = None
    train_loss: str | None = None
    val_loss: str | None = None
    val_accuracy: str | None = None
    test_loss: str | None = None
    test_accuracy: str | None = None
    lr: str | None = None
    times: Times = "auto"
    time_unit: TimeUnit | None = None

    @field_validator("pattern", mode="before")
    @classmethod
    def _one_to_a_line(cls, given: Any) -> list[str]:
        texts = given if isinstance(given, list | tuple) else [given or ""]
        return [line.strip() for text in texts for line in str(text).splitlines() if line.strip()]

    @property
    def named(self) -> dict[Role, str]:
        return {role: choice for role in ROLES if (choice := getattr(self, role))}

    def wanted(self) -> Wanted:
        """Make the test of whether a column may be of use, and so must be kept."""
        named = {name for choice in self.named.values() for name in (choice, *parts_of(choice))}
        known = {*named, *OWN_READINGS, *NAMED_COLUMNS, "value", "Value", "VALUE"}
        return functools.cache(
            lambda name: name in known or is_label(name) or bool(meaning_of(name))
        )


class RunDiagnosis(Diagnosis):
    unit: Unit = Field(description="What each of `epochs` is.")
    epochs: list[ReadEpoch]


class LogDiagnosis(RunDiagnosis):
    """The verdict on a log's runs, and how it was read. `epochs` are those of the worst run."""

    format: str
    columns: dict[str, str] = Field(description="The column that was used for each role.")
    input: Account
    available: list[str] = Field([], exclude=True, repr=False)  # every column, to choose from


def diagnose_log(log: Any, **options: Any) -> LogDiagnosis:
    """Diagnose a log: a path, a file's bytes, a list of records, or a mapping of names to lists."""
    try:
        chosen = LogOptions(**options)
    except ValidationError as error:
        problem = error.errors()[0]
        raise LogError(f"{problem['loc'][0]}: {problem['msg']}") from None
    if isinstance(log, bytes):
        return _diagnose(read_table(log, chosen.wanted(), chosen.pattern), chosen)
    if not isinstance(log, str | os.PathLike):
        return _diagnose(records.from_object(log, chosen.wanted()), chosen)
    try:
        return _diagnose(read_path(Path(log), chosen.wanted(), chosen.pattern), chosen)
    except OSError as error:
        raise LogError(f"{error.filename or log}: {error.strerror}") from None
    except LogError as error:
        raise LogError(f"{log}: {error}") from None


def _diagnose(table: Table, options: LogOptions) -> LogDiagnosis:
    try:
        with np.errstate(all="ignore"):  # a log may hold any number
            return _judge(table, options)
    except LogError as error:
        if table.is_printed and (hint := _hint(account_for(table, np.zeros(len(table), bool)))):
            error = LogError(f"{error}. {hint}")
        error.columns = table.names
        raise error from None
    except ValidationError as error:
        problem = error.errors()[0]
        raise LogError(f"{problem['loc'][-1]}: {problem['msg']}") from None


def _hint(account: Account) -> str:
    if not account.pattern:
        return ""
    first = account.unused[0]
    return f"Line {first.line:,} is {first.text!r}; start from --pattern {account.pattern!r}"


def _judge(table: Table, options: LogOptions) -> LogDiagnosis:
    if options.pattern and table.is_printed and not len(table):
        raise LogError("no line matches the pattern")
    layouts.straighten(table)
    columns = Columns(table, options.named)
    values = {role: v for role in ROLES if (v := columns.values(role)) is not None}
    account = account_for(table, np.any([values[r] > -np.inf for r in MEASURES if r in values], 0))
    doubts: dict[Aspect, str] = {}
    if columns.unsupervised:
        doubts["learning"] = (
            f"This looks like {columns.unsupervised}, whose loss need not fall. To judge one "
            "that should, name it with --train-loss."
        )
    elif account.alarm:
        doubts["learning"] = account.alarm
    elif not columns.has_loss and options.train_loss != NO_COLUMN:
        doubts["learning"] = f"{columns.why_no_loss()} {_hint(account)}".strip()
    runs = runs_in(table, values)
    verdicts = [_judge_run(run, columns, options, doubts) for run in runs]
    found = combined([run.name for run in runs], verdicts, [len(v.epochs) for v in verdicts])
    found.notes[:0] = [*table.notes, *columns.notes]
    writer = f" of {columns.writer.name}" if columns.writer.name else ""
    return LogDiagnosis(
        **dict(found),
        format=table.format + ("" if " of " in table.format else writer),
        columns=columns.used(),
        input=account,
        available=table.names,
    )


def _judge_run(
    run: Run, columns: Columns, options: LogOptions, doubts: dict[Aspect, str]
) -> RunDiagnosis:
    gathering = Gathering(run)
    entries, facts = entries_of(gathering, columns, options.times, options.time_unit)
    facts = replace(facts, from_start=run.is_fresh, doubts={**doubts, **facts.doubts})
    diagnosis, epochs = judge(LoggedEpochs(epochs=entries).epochs, facts)
    if gathering.unit == "window":
        for finding in diagnosis.findings:
            finding.message = _in_windows(finding.message)
        diagnosis.notes = [_in_windows(note) for note in diagnosis.notes]
        diagnosis.unchecked = {key: _in_windows(why) for key, why in diagnosis.unchecked.items()}
    diagnosis.notes[:0] = gathering.notes
    return RunDiagnosis(**dict(diagnosis), unit=gathering.unit, epochs=epochs)


def _in_windows(text: str) -> str:
    """Reword a message for a log that was judged in windows, and not in epochs."""
    text = re.sub(r"\ban epoch", "a window", text)
    return (
        text if "--pattern" in text else text.replace("epoch", "window").replace("Epoch", "Window")
    )
