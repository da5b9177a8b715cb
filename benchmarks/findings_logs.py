"""How long `optbench diagnose` takes, as a whole process, on each format and size of log.

python -m benchmarks.findings_logs [--rows N ...]
"""

import argparse
import json
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event

COMMAND = [
    sys.executable,
    "-c",
    "import sys, optbench.cli; sys.exit(optbench.cli.main())",
    "diagnose",
]


def rows(count: int) -> Iterator[dict[str, float]]:
    for step in range(count):
        loss = 0.3 + 2 / (1 + 50 * step / count) + step * 7919 % 101 / 2000
        yield {"epoch": 50 * step // count, "step": step, "time": 0.25 * (step + 1), "loss": loss}


def as_csv(count: int) -> bytes:
    lines = (",".join(map(str, row.values())) for row in rows(count))
    return "\n".join(["epoch,step,time,loss", *lines, ""]).encode()


def as_json_lines(count: int) -> bytes:
    return "\n".join(map(json.dumps, rows(count))).encode()


def as_printed(count: int) -> bytes:
    line = "epoch {epoch} | step {step} | time {time}s | loss {loss:.4f}\n"
    return "".join(map(line.format_map, rows(count))).encode()


def as_events(count: int) -> bytes:
    """With blank checksums, which TensorBoard's writer would take a minute over."""
    events = [Event(file_version="brain.Event:2").SerializeToString()]
    for row in rows(count):
        event = Event(wall_time=1.7e9 + row["time"], step=row["step"])
        event.summary.value.add(tag="loss", simple_value=row["loss"])
        events.append(event.SerializeToString())
    return b"".join(struct.pack("<QI", len(event), 0) + event + bytes(4) for event in events)


def seconds_for(content: bytes) -> float:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "log"
        path.write_bytes(content)
        start = time.perf_counter()
        subprocess.run([*COMMAND, path], check=True, capture_output=True)
        return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1000, 100_000, 1_000_000])
    counts = parser.parse_args().rows
    print("| seconds |", *(f"{count:,} rows |" for count in counts))
    print("|---" * (len(counts) + 1) + "|")
    writers = {"CSV": as_csv, "JSON lines": as_json_lines, "TensorBoard": as_events}
    for name, write in (writers | {"printed lines": as_printed}).items():
        print(f"| {name} |", *(f"{seconds_for(write(count)):.2f} |" for count in counts))


if __name__ == "__main__":
    main()
