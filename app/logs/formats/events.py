"""Reads the scalars of TensorBoard and of MLflow, in the order in which they were written."""

import heapq
import struct
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from app.logs.table import LogError, Table, TableBuilder, Wanted

HEADER, FOOTER = 12, 4  # around each record: its length and two checksums
TENSOR_TYPES = {1: "<f", 2: "<d", 3: "<i", 9: "<q"}  # TensorFlow 2 writes scalars as tensors

Scalar = tuple[float, int, str, float, str]  # when, the step, the tag, the value and its file


def is_event_file(content: bytes) -> bool:
    return b"brain.Event:" in content[HEADER : HEADER + 64]


def read(files: Mapping[str, bytes], wanted: Wanted) -> Table:
    """Merge event files into one table.

    Each key of `files` is a path within the run's folder. Its folders become a prefix of its tags.
    """
    notes: list[str] = []
    streams = [_scalars(content, path, notes) for path, content in files.items()]
    table = _tabulate(streams, wanted, "TensorBoard")
    table.notes += notes
    return table


def read_mlflow(files: Mapping[str, bytes], wanted: Wanted) -> Table:
    """Merge the files of a run's `metrics` folder, whose lines are a time, a value and a step."""
    streams = []
    for path, content in files.items():
        tag, lines = (
            path.removeprefix("metrics/"),
            filter(None, map(bytes.split, content.splitlines())),
        )
        try:
            streams.append([(int(t) / 1e3, int(n), tag, float(v), "") for t, v, n, *_ in lines])
        except (OverflowError, ValueError):
            raise LogError(f"{path} is not a metric of MLflow") from None
    return _tabulate(streams, wanted, "MLflow")


def _tabulate(streams: Iterable[Iterable[Scalar]], wanted: Wanted, format: str) -> Table:
    builder, count = TableBuilder(wanted), 0
    row: dict[str, float] = {}
    writers: dict[str, list[str]] = defaultdict(list)  # each tag's files, earliest first
    for time, step, tag, value, path in heapq.merge(*streams, key=lambda scalar: scalar[:2]):
        if path in (earlier := writers[tag]) and path != earlier[-1]:
            continue  # two processes log side by side, and the later one is followed
        if row and (step != row["step"] or tag in row):
            builder.add(builder.shape(tuple(row)), list(row.values()), count := count + 1)
            row = {}
        if path not in earlier:
            row |= {"evidence/resumed": True} if earlier else {}
            earlier.append(path)
        row[tag], row["step"], row["wall time"] = value, step, time
    if not row:
        raise LogError(f"it is a log of {format} with no scalars")
    builder.add(builder.shape(tuple(row)), list(row.values()), count + 1)
    return builder.table(format)


def _scalars(content: bytes, path: str, notes: list[str]) -> Iterator[Scalar]:
    """Yield a file's scalars. TensorBoard's own loader is far slower, as it verifies checksums."""
    try:
        from google.protobuf.message import DecodeError  # type: ignore[import-untyped]
        from tensorboard.compat.proto.event_pb2 import Event  # type: ignore[import-untyped]
    except ImportError:
        raise LogError(
            "event files need TensorBoard: pip install 'optbench[tensorboard]'"
        ) from None
    start, folder = 0, path[: path.rfind("/") + 1]
    while start + HEADER <= len(content):
        end = start + HEADER + struct.unpack_from("<Q", content, start)[0]
        if not start + HEADER < end <= len(content):  # a crash can leave zeros
            break
        try:
            event = Event.FromString(content[start + HEADER : end])
        except DecodeError:
            raise LogError(f"the event file is damaged at byte {start:,}") from None
        for value in event.summary.value:
            if (number := _number(value)) is not None:
                yield event.wall_time, event.step, folder + value.tag, number, path
        start = end + FOOTER
    if start < len(content):
        notes.append(
            f"The last {len(content) - start:,} bytes of {path or 'the file'} were left out: "
            "it is still being written, or damaged."
        )


def _number(value: Any) -> float | None:
    kind = value.WhichOneof("value")
    if kind == "simple_value":
        return float(value.simple_value)
    tensor = value.tensor
    if kind != "tensor" or tensor.tensor_shape.dim or tensor.dtype not in TENSOR_TYPES:
        return None
    layout = TENSOR_TYPES[tensor.dtype]
    if len(tensor.tensor_content) == struct.calcsize(layout):
        return float(struct.unpack(layout, tensor.tensor_content)[0])
    return next(
        iter((*tensor.float_val, *tensor.double_val, *tensor.int_val, *tensor.int64_val)), None
    )
