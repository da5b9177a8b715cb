"""Diagnoses a log as its tool saved it: a file, a run's folder or a Python object."""

import os
import re
from collections import defaultdict
from pathlib import Path
from typing import Any, Literal

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from app.logs import layouts
from app.logs.columns import ROLES, Columns, listed, parts_of
from app.logs.entries import OWN_READINGS, entries_of
from app.logs.epochs import ReadEpoch, Times
from app.logs.formats import events, read_table, records
from app.logs.gathering import Gathering, Unit
from app.logs.names import Role, meaning_of, split_of, words_of
from app.logs.posted import LoggedEpochs
from app.logs.table import LogError, Table
from optbench.schema.findings import Diagnosis

MAX_BYTES = 256 << 20
MAX_UPLOAD_BYTES = 64 << 20  # on the dashboard, where the service reads it
EVENTS = "events.out.tfevents*"
DEPTH = 3  # levels of subfolders that are searched for a log
TimeUnit = Literal["ms", "s", "min", "h"]


class LogOptions(BaseModel):
    """Says how to read a log. Each role takes a column's name, several joined by +, or `none`."""

    model_config = ConfigDict(extra="forbid")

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

    @property
    def named(self) -> dict[Role, str]:
        return {role: choice for role in ROLES if (choice := getattr(self, role))}

    def wants(self, name: str) -> bool:
        """Tell whether a column may be of use, and so must be kept."""
        is_named = any(name in (choice, *parts_of(choice)) for choice in self.named.values())
        is_known = name in OWN_READINGS or layouts.shapes_the_table(name) or meaning_of(name)
        return is_named or bool(is_known)


class LogDiagnosis(Diagnosis):
    """The verdict on a log, and how it was read."""

    format: str
    columns: dict[str, str] = Field(description="The column that was used for each role.")
    unit: Unit = Field(description="What each of `epochs` is.")
    epochs: list[ReadEpoch]
    available: list[str] = Field(exclude=True, repr=False)  # every column, to choose from


def diagnose_log(log: Any, **options: Any) -> LogDiagnosis:
    """Diagnose a log: a path, a file's bytes, a list of records, or a mapping of names to lists."""
    try:
        chosen = LogOptions(**options)
    except ValidationError as error:
        problem = error.errors()[0]
        raise LogError(f"{problem['loc'][0]}: {problem['msg']}") from None
    if not isinstance(log, str | os.PathLike):
        read = read_table if isinstance(log, bytes) else records.from_object
        return _diagnose(read(log, chosen.wants), chosen)
    try:
        return _diagnose(_read_path(Path(log), chosen), chosen)
    except OSError as error:
        raise LogError(f"{error.filename or log}: {error.strerror}") from None
    except LogError as error:
        raise LogError(f"{log}: {error}") from None


def _read_path(path: Path, options: LogOptions) -> Table:
    if not path.is_dir():
        return read_table(_contents([path])[0], options.wants)
    run, files, note = log_in(path)
    contents = _contents(files)
    if files[0].match(EVENTS):
        names = (file.relative_to(run).as_posix() for file in files)
        table = events.read(dict(zip(names, contents, strict=True)), options.wants)
    else:
        table = read_table(contents[0], options.wants)
    table.notes.append(note)
    return table


def _contents(files: list[Path]) -> list[bytes]:
    too_large = LogError(f"it is over {MAX_BYTES >> 20} MiB, which is the limit")
    if sum(file.stat().st_size for file in files) > MAX_BYTES:
        raise too_large
    contents = []
    for file in files:
        with file.open("rb") as stream:  # a pipe has no size
            contents.append(stream.read(MAX_BYTES + 1))
    if sum(map(len, contents)) > MAX_BYTES:
        raise too_large
    return contents


def _diagnose(table: Table, options: LogOptions) -> LogDiagnosis:
    try:
        return _judge(table, options)
    except LogError as error:
        error.columns = table.names
        raise


def _judge(table: Table, options: LogOptions) -> LogDiagnosis:
    layouts.straighten(table)
    columns = Columns(table, options.named)
    with np.errstate(all="ignore"):  # a log may hold any number
        values = {role: v for role in ROLES if (v := columns.values(role)) is not None}
        gathering = Gathering(values)
        entries, times, unit = entries_of(gathering, columns, options.times, options.time_unit)
    try:
        diagnosis, epochs = LoggedEpochs(epochs=entries, times=times).judge(unit)
    except ValidationError as error:
        problem = error.errors()[0]
        raise LogError(f"{problem['loc'][-1]}: {problem['msg']}") from None
    if gathering.unit == "window":
        for finding in diagnosis.findings:
            finding.message = _in_windows(finding.message)
        diagnosis.notes = [_in_windows(note) for note in diagnosis.notes]
    diagnosis.notes[:0] = [*table.notes, *columns.notes, *gathering.notes]
    return LogDiagnosis(
        **dict(diagnosis),
        format=table.format,
        columns=columns.used(),
        unit=gathering.unit,
        epochs=epochs,
        available=table.names,
    )


def _in_windows(text: str) -> str:
    """Reword a message for a log that was judged in windows, and not in epochs."""
    text = re.sub(r"\ban epoch", "a window", text)
    return text.replace("epoch", "window").replace("Epoch", "Window")


# What tools call their logs. Of a run that has several, the first is read.
USUAL_NAMES = (
    *("metrics.csv", "results.csv", "summary.csv", "eval_measurements.csv", "trainer_state.json"),
    *(EVENTS, "log.txt"),
)


def log_in(folder: Path) -> tuple[Path, list[Path], str]:
    """Find the log in a run's folder, or that of the newest run in a folder of runs.

    Returns the run's folder, its log or its event files, and a note on which was chosen.
    """
    runs: dict[Path, list[Path]] = {}
    for name in USUAL_NAMES:
        found = defaultdict(list)
        for depth in range(DEPTH + 1):
            for file in sorted(filter(Path.is_file, folder.glob("*/" * depth + name))):
                is_apart = name != EVENTS or file.parent == folder or file.parent in runs
                is_part = not is_apart and _holds_part_of_a_run(file.parent)
                found[file.parents[is_part]].append(file)
        runs = found | runs
    if not runs:
        raise LogError(f"this folder has none of {listed(list(USUAL_NAMES), len(USUAL_NAMES))}")
    run = folder if folder in runs else max(runs, key=lambda run: (_changed(runs[run]), run))
    files = runs[run]
    what = files[0].name if not files[0].match(EVENTS) else "the event files"
    where = "" if run == folder else f" in {run.relative_to(folder).as_posix()}"
    newest = f", the newest of {len(runs):,} runs" if where and len(runs) > 1 else ""
    return run, files, f"Read from this folder: {what}{where}{newest}."


def _holds_part_of_a_run(folder: Path) -> bool:
    """Tell whether a folder holds only a part of a run's event files.

    Keras writes to `validation`, for example, and `add_scalars` to folders such as `loss_val`.
    """
    ending = re.split(r"[\W_]", folder.name)[-1]
    return bool(split_of(words_of(ending)) or any(folder.parent.glob(EVENTS)))


def _changed(files: list[Path]) -> float:
    return max(file.stat().st_mtime for file in files)
