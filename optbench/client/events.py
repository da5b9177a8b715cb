"""Writes the runs of an exported study as TensorBoard's event files, each in its own folder."""

import re
from collections.abc import Iterator
from contextlib import ExitStack, closing
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event  # type: ignore[import-untyped]
from tensorboard.summary.writer.record_writer import RecordWriter  # type: ignore[import-untyped]

from optbench.schema.measures import LOGGED
from optbench.views.wording import Json


def write_events(records: Iterator[Json], folder: Path) -> None:
    """Write a run for each job that counts in the study. An event's step is its epoch."""
    header, writer, clock = next(records), None, 0.0
    entries = _entry_folders(header)
    with ExitStack() as run:
        for record in records:
            if job := record.get("job"):
                run.close()
                writer = None
                if job["search"] is None or not job["environment"]:
                    continue
                own, clock = folder / entries[job["entry"]] / _run_name(job), job["started_at"] or 0
                own.mkdir(parents=True, exist_ok=True)
                for earlier in own.glob("events.out.tfevents.*.optbench"):
                    earlier.unlink()
                file = own / f"events.out.tfevents.{int(clock)}.optbench"
                writer = run.enter_context(closing(RecordWriter(file.open("wb"))))
                first = Event(wall_time=clock, file_version="brain.Event:2")
                writer.write(first.SerializeToString())
            elif writer and (epoch := record.get("epoch")):
                clock += epoch["seconds"] or 0
                writer.write(_event(epoch, clock))


def _event(epoch: Json, clock: float) -> bytes:
    event = Event(wall_time=clock, step=epoch["epoch"])
    values = epoch | {LOGGED + name: value for name, value in epoch.get("logged", {}).items()}
    if values.get("train_loss") is None:  # it was not finite, which TensorBoard marks
        values["train_loss"] = float("nan")
    for tag, value in values.items():
        if isinstance(value, int | float) and tag != "epoch":
            event.summary.value.add(tag=tag, simple_value=value)
    return bytes(event.SerializeToString())


def _run_name(job: Json) -> str:
    if job["rung"] is None:
        return f"seed-{job['spec']['seed']}"
    stage = f"-stage-{job['rung'] + 1}" if job["rung"] else ""
    return f"trials/search-{job['search'] + 1}-trial-{job['trial'] + 1}{stage}"


def _entry_folders(header: Json) -> list[str]:
    """Name a folder for each entry. In a suite it lies in one for its problem."""
    plan, folders = header["plan"], dict[str, str]()  # by their names in lower case
    for name, entry in zip(header["entry_names"], plan["entries"], strict=True):
        folder = _plain(name)
        if len(plan["problems"]) > 1:
            about = plan["problems"][entry["problem"]]["label"] or entry["spec"]["dataset"]
            folder = f"{entry['problem'] + 1}-{_plain(about)}/{folder}"
        while folder.lower() in folders:
            folder += f"-{len(folders) + 1}"
        folders[folder.lower()] = folder
    return list(folders.values())


def _plain(name: str) -> str:
    return re.sub(r"[^\w.=+-]+", "_", name)[:50].strip("._") or "entry"
