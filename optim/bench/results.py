"""Defines what a run of the benchmark records, which is also the layout of its JSON."""

from typing import Any, TypedDict

SUBJECTS = ("fused", "plugin")  # what a cell is about; everything else in it is a peer
TORCH_PEERS = ("torch-fused", "torch-foreach", "torch-loop")
YARDSTICK = "torch-adam"  # torch's fused Adam, timed where torch has no form of the optimizer


class Timing(TypedDict):
    implementation: str
    steps: int
    mean_us: float
    p50_us: float
    p90_us: float
    p99_us: float
    round_us: list[float]  # the median of each round
    peak_memory_bytes: int
    bytes_per_second: float
    fastest_peer: str
    speedup: float  # the fastest peer's p50 over this one's


class Cell(TypedDict):
    optimizer: str
    hyperparameters: dict[str, Any]
    precision: str
    parameters: str
    tensors: int
    elements: int
    timings: list[Timing]


class Run(TypedDict):
    machine: dict[str, Any]
    arguments: dict[str, Any]
    cells: list[Cell]


def title(cell: Cell) -> str:
    return f"{cell['optimizer']} {cell['precision']} {cell['parameters']}"
