"""Defines a program: straight-line code that any back end can replay."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias, TypeVar

from optim.rules.grains import EACH_ELEMENT
from optim.rules.symbols import MatrixWork
from optim.rules.values import Value

# Numbers that hold for a whole step. A program's totals over the model come after them.
SIGNALS = ("grad_scale", "found_inf", "grad_squares")
SCRATCH = "scratch "  # no state's name has a space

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
    grain: int = EACH_ELEMENT  # of what `sweep` visits
    average: str | None = None  # the coarser buffer that gets the means of what `sweep` works out
    parts: int = 0  # how many of the model's totals get their tensors' parts from `prepare`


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
    grains: Mapping[str, int] = field(default_factory=dict)  # of the buffers with coarser ones
    stacks: bool = False  # as the rule's `stacks_matrices`
    # Each tensor's part of each of the model's totals, as a symbol for `real_tensors`.
    parts: tuple[Value, ...] = field(default=(), repr=False)

    @property
    def columns(self) -> tuple[str, ...]:
        parts = map(part_column, range(len(self.parts)))
        return (*self.buffers, *self.counters, *log_columns(self.logged), *parts)

    @property
    def signal_count(self) -> int:
        return len(SIGNALS) + len(self.parts)

    @property
    def scratch(self) -> list[str]:
        """Name the buffers that only carry values from one pass to another."""
        return [name for name in self.buffers if name.startswith(SCRATCH)]

    @property
    def matrix_work(self) -> dict[str, MatrixWork]:
        """Map each buffer to the matrix work that reads it and then overwrites it."""
        return dict(pair for stage in self.stages for pair in stage.matrix_work)

    @property
    def reads_device(self) -> bool:
        return any(work.reads_device for work in self.matrix_work.values())

    @property
    def state_names(self) -> list[str]:
        others = ("weight", "grad", *self.scratch)
        return [name for name in (*self.buffers, *self.counters) if name not in others]

    def grain_of(self, name: str) -> int:
        return self.grains.get(name, EACH_ELEMENT)

    def count(self, op: str) -> int:
        """Count the slots that the results of `op` need."""
        codes = (stage.prepare + stage.sweep for stage in (*self.stages, self.measure))
        return 1 + max(int(each.detail) for code in codes for each in code if each.op == op)


def log_columns(names: Collection[str]) -> list[str]:
    """Name the counters that hold the total of each logged name, and then their count."""
    return [*(f"log {name}" for name in names), "count of logs"] if names else []


def part_column(number: int) -> str:
    """Name the counter that holds a tensor's part of one of the model's totals."""
    return f"part {number}"


def replay(code: Code, perform: Callable[[str, list[T], Any], T]) -> None:
    """Call `perform(op, args, detail)` in order, letting go of each result after its last use."""
    last_use = {arg: at for at, instruction in enumerate(code) for arg in instruction.args}
    results: dict[int, T] = {}
    for at, (op, args, detail) in enumerate(code):
        results[at] = perform(op, [results[arg] for arg in args], detail)
        for arg in {arg for arg in args if last_use[arg] == at}:
            del results[arg]
