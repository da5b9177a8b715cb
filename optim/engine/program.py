"""Defines a program: straight-line code that any back end can replay."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias, TypeVar

from optim.rules.symbols import MatrixWork

SIGNALS = ("grad_scale", "found_inf", "grad_squares")  # numbers that hold for a whole step

T = TypeVar("T")


class Instruction(NamedTuple):
    op: str
    args: tuple[int, ...]  # positions of earlier instructions
    detail: Any


Code: TypeAlias = tuple[Instruction, ...]


@dataclass(frozen=True)
class Stage:
    """Holds one pass: `prepare` works out a tensor's coefficients, `sweep` visits its elements."""

    prepare: Code
    sweep: Code
    matrix_work: tuple[tuple[str, MatrixWork], ...] = ()  # what torch then does, to which buffer
    only_logs: bool = False  # then it changes no state, and runs only while a logbook collects


@dataclass(frozen=True, eq=False)
class Program:
    dtype: str  # of the arithmetic on elements, and of their wide state
    buffers: Mapping[str, str]  # name to dtype: "weight", "grad", then the rest
    counters: tuple[str, ...]
    counter_dtype: str
    option_count: int
    stages: tuple[Stage, ...]
    measure: Stage  # sums the squared gradient, for max_grad_norm
    logged: tuple[str, ...] = ()  # the names that the rule logs
    packed: Mapping[str, str] = field(default_factory=dict)  # the kind of each state in 8 bits

    @property
    def columns(self) -> tuple[str, ...]:
        return (*self.buffers, *self.counters, *log_columns(self.logged))

    @property
    def matrix_work(self) -> dict[str, MatrixWork]:
        """Map each buffer to the matrix work that reads it and then overwrites it."""
        return dict(pair for stage in self.stages for pair in stage.matrix_work)

    @property
    def reads_device(self) -> bool:
        return any(work.reads_device for work in self.matrix_work.values())

    @property
    def state_names(self) -> list[str]:
        others = ("weight", "grad", *self.matrix_work, *log_columns(self.logged))
        return [name for name in self.columns if name not in others]

    def count(self, op: str) -> int:
        """Count the slots that the results of `op` need."""
        codes = (stage.prepare + stage.sweep for stage in (*self.stages, self.measure))
        return 1 + max(int(each.detail) for code in codes for each in code if each.op == op)


def log_columns(names: Collection[str]) -> list[str]:
    """Name the counters that hold the total of each logged name, and then their count."""
    return [*(f"log {name}" for name in names), "count of logs"] if names else []


def replay(code: Code, perform: Callable[[str, list[T], Any], T]) -> None:
    """Call `perform(op, args, detail)` in order, letting go of each result after its last use."""
    last_use = {arg: at for at, instruction in enumerate(code) for arg in instruction.args}
    results: dict[int, T] = {}
    for at, (op, args, detail) in enumerate(code):
        results[at] = perform(op, [results[arg] for arg in args], detail)
        for arg in {arg for arg in args if last_use[arg] == at}:
            del results[arg]
