"""The time and memory of `optbench diagnose`, as a whole process, on each format and size of log.

python -m benchmarks.findings_logs [--rows N ...]
"""

import argparse
import json
import struct
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from tensorboard.compat.proto.event_pb2 import Event

Log = bytes | dict[str, bytes]  # a file, or the files of a folder
COMMAND = [
    sys.executable,
    "-c",
    "import sys, optbench.cli; code = optbench.cli.main(); "
    "print(open('/proc/self/status').read()); sys.exit(code)",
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


def filling(write: Callable[[int], bytes], size: int = 60_000_000) -> bytes:
    return write(size * 100_000 // len(write(100_000)) * 97 // 100)


AT_THE_LIMITS: dict[str, Callable[[], Log]] = {
    "two cells of 20,000 digits": lambda: b"epoch,loss\n" + (b"1," + b"1" * 20_000 + b"x\n") * 2,
    "20,000 columns": lambda: b"loss" + b",c" * 20_000 + (b"\n1" + b",1" * 20_000) * 3,
    "3,000,000 rows": lambda: b"loss\n" + b"1\n" * 3_000_000,
    "60 MB of CSV": lambda: filling(as_csv),
    "60 MB of JSON lines": lambda: filling(as_json_lines),
    "60 MB of printed lines": lambda: filling(as_printed),
    "500 run folders": lambda: {f"{n}/metrics.csv": as_csv(100) for n in range(500)},
    "5,000 run folders": lambda: {f"{n}/metrics.csv": as_csv(100) for n in range(5000)},
}


def measure(log: Log) -> tuple[float, float, str]:
    """Return the command's seconds, its peak memory in MB, and whether it read the log."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "log"
        for name, content in (log if isinstance(log, dict) else {"": log}).items():
            (path / name).parent.mkdir(parents=True, exist_ok=True)
            (path / name).write_bytes(content)
        start = time.perf_counter()
        ended = subprocess.run([*COMMAND, path], capture_output=True, text=True, check=False)
        seconds = time.perf_counter() - start
    peak = int(ended.stdout.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
    return seconds, peak, {0: "read", 2: "refused"}[ended.returncode]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[1000, 100_000, 1_000_000])
    counts = parser.parse_args().rows
    print("| seconds |", *(f"{count:,} rows |" for count in counts))
    print("|---" * (len(counts) + 1) + "|")
    writers = {"CSV": as_csv, "JSON lines": as_json_lines, "TensorBoard": as_events}
    for name, write in (writers | {"printed lines": as_printed}).items():
        print(f"| {name} |", *(f"{measure(write(count))[0]:.2f} |" for count in counts))
    print("\n| log | seconds | peak MB | it is |\n|---|---|---|---|")
    for name, make in AT_THE_LIMITS.items():
        print("| {} | {:.2f} | {:.0f} | {} |".format(name, *measure(make())))


if __name__ == "__main__":
    main()
