"""Finds a log in a folder, and reads a file or a folder as a table."""

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from app.logs.columns import listed
from app.logs.formats import events, read_table
from app.logs.names import split_of, words_of
from app.logs.table import LogError, Table, Wanted

MAX_BYTES = 256 << 20
DEPTH = 3  # levels of subfolders that are searched for a log
EVENTS, MLFLOW = "events.out.tfevents*", "metrics/*"
# What tools call their logs. Of a run that has several, the first is read.
USUAL_NAMES = (
    *("metrics.csv", "results.csv", "summary.csv", "eval_measurements.csv", "trainer_state.json"),
    *(EVENTS, "metrics.json", "scalars.json", "history.csv", "progress.csv", "log.txt"),
    *("train*log*.txt", "*.log", MLFLOW),
)


def read_path(path: Path, wanted: Wanted, patterns: Sequence[str]) -> Table:
    if not path.is_dir():
        return read_table(_contents([path])[0], wanted, patterns)
    runs = _runs_in(path)
    if not runs:
        raise LogError(f"this folder has none of {listed(list(USUAL_NAMES), len(USUAL_NAMES))}")
    run = min(runs, key=lambda run: _preference(path, run, *runs[run]))
    kind, files = runs[run]
    if kind in (EVENTS, MLFLOW):
        names = (file.relative_to(run).as_posix() for file in files)
        read = events.read if kind == EVENTS else events.read_mlflow
        table = read(dict(zip(names, _contents(files), strict=True)), wanted)
        what = "the event files" if kind == EVENTS else "the metrics"
    else:
        newest = max(files, key=lambda file: (file.stat().st_mtime, file))
        table, what = read_table(_contents([newest])[0], wanted, patterns), newest.name
    where = "" if run == path else f" in {run.relative_to(path).as_posix()}"
    others = [other.relative_to(path).as_posix() for other in runs if other != run]
    if others:
        where += f", the newest of {len(runs):,} runs" if where else ""
        where += f". Not read: {listed(others)}"
    table.notes.append(f"Read from this folder: {what}{where}.")
    return table


def _preference(folder: Path, run: Path, kind: str, files: list[Path]) -> tuple[float, ...]:
    """Rank the folder's own log first, and then the newest. A mere `*.log` may be anything."""
    return kind == "*.log", run != folder, -max(file.stat().st_mtime for file in files)


def _runs_in(folder: Path) -> dict[Path, tuple[str, list[Path]]]:
    """Map each run's folder to the kind of its log, and to the files of that kind."""
    found: dict[Path, dict[str, list[Path]]] = defaultdict(lambda: defaultdict(list))
    for name, folders, files in os.walk(folder):
        here = Path(name)
        parts = here.relative_to(folder).parts
        is_metric = "metrics" in parts
        folders[:] = (
            sorted(folders) if len(parts) < DEPTH or is_metric else {"metrics"} & {*folders}
        )
        for file in sorted(files):
            kind = next((kind for kind in USUAL_NAMES if fnmatchcase(file, kind)), None)
            if kind == EVENTS and parts and _holds_part_of_a_run(here, found):
                found[here.parent][kind].append(here / file)
            elif kind:
                found[here][kind].append(here / file)
            elif is_metric and not re.search(r"^\.|\.[a-z]{2,5}$", file):
                found[folder.joinpath(*parts[: parts.index("metrics")])][MLFLOW].append(here / file)
    return {
        run: min(kinds.items(), key=lambda item: USUAL_NAMES.index(item[0]))
        for run, kinds in found.items()
    }


def _holds_part_of_a_run(folder: Path, found: dict[Path, dict[str, list[Path]]]) -> bool:
    """Tell whether a folder holds only a part of a run's event files.

    Keras writes to `validation`, for example, and `add_scalars` to folders such as `loss_val`.
    """
    ending = re.split(r"[\W_]", folder.name)[-1]
    beside = found.get(folder.parent, {}).get(EVENTS)
    is_split = ending in ("te", "va") or split_of(words_of(ending))
    return bool(is_split or (beside and beside[0].parent == folder.parent))


def _contents(files: list[Path]) -> list[bytes]:
    too_large = LogError(f"it is over {MAX_BYTES >> 20} MiB, which is the limit")
    if sum(file.stat().st_size for file in files) > MAX_BYTES:
        raise too_large
    contents = []
    for file in files:
        with file.open("rb") as stream:  # a pipe has no size
            contents.append(stream.read(file.stat().st_size or MAX_BYTES + 1))
    if sum(map(len, contents)) > MAX_BYTES:
        raise too_large
    return contents
