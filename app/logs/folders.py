"""Finds the log in a run's folder, or the newest run in a folder of them."""

import re
from collections import defaultdict
from pathlib import Path

from app.logs.columns import listed
from app.logs.names import split_of, words_of
from app.logs.table import LogError

EVENTS = "events.out.tfevents*"
# What tools call their logs. Of a run that has several, the first is read.
USUAL_NAMES = (
    *("metrics.csv", "results.csv", "summary.csv", "eval_measurements.csv", "trainer_state.json"),
    *(EVENTS, "log.txt"),
)
DEPTH = 3


def log_in(folder: Path) -> tuple[Path, list[Path], str]:
    """A run's folder, its log or its event files, and a note on which was chosen."""
    runs: dict[Path, list[Path]] = {}
    for name in USUAL_NAMES:
        found = defaultdict(list)
        for depth in range(DEPTH + 1):
            for file in sorted(filter(Path.is_file, folder.glob("*/" * depth + name))):
                is_apart = name != EVENTS or file.parent == folder or file.parent in runs
                is_part = not is_apart and _is_one_writer(file.parent)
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


def _is_one_writer(folder: Path) -> bool:
    """Whether it holds a part of a run: Keras's `validation`, or `loss_val` from `add_scalars`."""
    ending = re.split(r"[\W_]", folder.name)[-1]
    return bool(split_of(words_of(ending)) or any(folder.parent.glob(EVENTS)))


def _changed(files: list[Path]) -> float:
    return max(file.stat().st_mtime for file in files)
