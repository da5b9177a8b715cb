"""Turns a rule into straight-line code that any back end can replay.

What all optimizers share is written here once: gradient scaling and clipping, master weights,
and flushing subnormal state.
"""

import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any, NamedTuple, TypeAlias, TypeVar

from optim.engine.options import Variant, symbolic
from optim.rules import symbols
from optim.rules.base import Rule, State
from optim.rules.symbols import Value, at_least, at_most, differs, rounded, where

HALF_TYPES = ("bfloat16", "float16")
SMALLEST_NORMAL = {"float32": 2.0**-126, "float64": sys.float_info.min}
SIGNALS = ("grad_scale", "found_inf", "grad_squares")  # numbers that hold for a whole step
NOT_STATE = ("weight", "grad", "scratch")

T = TypeVar("T")


class Instruction(NamedTuple):
    op: str
    args: tuple[int, ...]  # positions of earlier instructions
    detail: Any


Code: TypeAlias = tuple[Instruction, ...]


@dataclass(frozen=True)
class Stage:
    """One pass: `prepare` works out a tensor's coefficients, and `sweep` visits its elements."""

    prepare: Code
    sweep: Code


@dataclass(frozen=True, eq=False)
class Program:
    dtype: str  # of the arithmetic on elements, and of their state
    buffers: Mapping[str, str]  # name to dtype: "weight", "grad", then the rest
    counters: tuple[str, ...]
    option_count: int
    stages: tuple[Stage, ...]
    measure: Stage  # sums the squared gradient, for max_grad_norm

    @property
    def columns(self) -> tuple[str, ...]:
        return (*self.buffers, *self.counters)

    def count(self, op: str) -> int:
        """How many slots the widest stage needs for the results of `op`."""
        codes = (stage.prepare + stage.sweep for stage in (*self.stages, self.measure))
        return max(sum(instruction.op == op for instruction in code) for code in codes)


def replay(code: Code, perform: Callable[[str, list[T], Any], T]) -> None:
    """Call `perform(op, args, detail)` in order, letting go of each result after its last use."""
    last_use = {arg: at for at, instruction in enumerate(code) for arg in instruction.args}
    results: dict[int, T] = {}
    for at, (op, args, detail) in enumerate(code):
        results[at] = perform(op, [results[arg] for arg in args], detail)
        for arg in {arg for arg in args if last_use[arg] == at}:
            del results[arg]


@cache
def trace(rule: type[Rule], variant: Variant, weight_dtype: str, grad_dtype: str) -> Program:
    options, option_count = symbolic(rule, variant)
    dtype = "float64" if weight_dtype == "float64" else "float32"
    buffers = {"weight": weight_dtype, "grad": grad_dtype}

    w = _load("weight")
    if weight_dtype in HALF_TYPES:
        # A weight that is not its master's rounding was changed from outside, and wins.
        w = where(differs(rounded(_load("master"), weight_dtype), w), w, _load("master"))
        buffers["master"] = dtype

    factor = where(differs(options.maximize, 0), -1, 1) * options.rescale_grad
    factor /= _signal("grad_scale")
    measure = _stage({}, [symbols.sum_of_squares(factor * _load("grad"))], {}, {})
    if options.max_grad_norm is not None:
        length = symbols.sqrt(_signal("grad_squares")) + 1e-6  # as in clip_grad_norm_
        factor *= at_most(options.max_grad_norm / length, 1)
    g = factor * _load("grad")
    if options.clip_gradient is not None:
        g = at_most(at_least(g, -options.clip_gradient), options.clip_gradient)

    state = State(rule.counters)
    new_weight = options.update(w, g, state)
    counters = {name: value for name, value in state.values.items() if name in rule.counters}
    moments = {name: value for name, value in state.values.items() if name not in counters}
    weights: dict[str, Value] = {
        name: new_weight for name in ("master", "weight") if name in buffers
    }
    stages = _stages(weights, moments, counters, SMALLEST_NORMAL[dtype])
    buffers |= dict.fromkeys(moments, dtype)
    if any(instruction.detail == "scratch" for instruction in stages[0].sweep):
        buffers["scratch"] = "bfloat16"
    return Program(dtype, buffers, tuple(counters), option_count, stages, measure)


def _load(name: str) -> Value:
    return Value("load", (), name, per_element=True)


def _signal(name: str) -> Value:
    return Value("signal", (), SIGNALS.index(name))


def _walk(value: Value, seen: set[Value]) -> Iterator[Value]:
    if value not in seen:
        seen.add(value)
        for arg in value.args:
            yield from _walk(arg, seen)
        yield value


def _stages(
    weights: dict[str, Value], moments: dict[str, Value], counters: dict[str, Value], tiny: float
) -> tuple[Stage, ...]:
    """One stage, or two when the new weight needs something of the whole tensor."""
    stores = {name: where(abs(value) < tiny, 0, value) for name, value in moments.items()}
    needed = list(_walk(weights["weight"], set()))
    sums = [value for value in needed if value.op == "sum"]
    matrices = [value for value in needed if value.op == "orthogonalize"]
    if not sums and not matrices:
        return (_stage(stores | weights, [], counters, {}),)

    # The first pass updates the state. The second reads it back and recomputes the rest.
    known = {value: _load(name) for name, value in moments.items()}
    known |= {value: Value("total", (), slot) for slot, value in enumerate(sums)}
    for matrix in matrices:
        stores["scratch"], known[matrix] = matrix.args[0], _load("scratch")
    stale = (v for v in _walk(weights["weight"], set(known)) if v.op == "load")
    if len(matrices) > 1 or any(value.detail in moments for value in stale):
        raise TypeError("a second pass can use only the new state and one orthogonalized matrix")
    return _stage(stores, sums, {}, {}), _stage(weights, [], counters, known)


class _Writer:
    """Collects instructions, each distinct one once."""

    def __init__(self, known: Mapping[Value, Value]) -> None:
        self.known = known
        self.code: dict[Instruction, int] = {}
        self.positions: dict[Value, int] = {}
        self.spread: Callable[[Value], int] | None = None

    def add(self, op: str, args: tuple[int, ...], detail: Any) -> int:
        return self.code.setdefault(Instruction(op, args, detail), len(self.code))

    def write(self, value: Value) -> int:
        value = self.known.get(value, value)
        if value not in self.positions:
            if value.op in ("sum", "orthogonalize"):
                raise TypeError("state and norms cannot depend on a norm of the same step")
            if value.op == "spread" and self.spread:
                position = self.add("coefficient", (), self.spread(value.args[0]))
            else:
                position = self.add(value.op, tuple(map(self.write, value.args)), value.detail)
            self.positions[value] = position
        return self.positions[value]


def _stage(
    stores: Mapping[str, Value],
    sums: list[Value],
    counters: Mapping[str, Value],
    known: Mapping[Value, Value],
) -> Stage:
    prepare, sweep = _Writer(known), _Writer(known)
    slots: dict[int, int] = {}
    sweep.spread = lambda value: slots.setdefault(prepare.write(value), len(slots))

    # Everything is read before anything is written.
    stored = {name: sweep.write(value) for name, value in stores.items()}
    summed = [sweep.write(value.args[0]) for value in sums]
    counted = {name: prepare.write(value) for name, value in counters.items()}
    for slot, position in enumerate(summed):
        sweep.add("accumulate", (position,), slot)
    for name, position in stored.items():
        sweep.add("store", (position,), name)
    for position, slot in slots.items():
        prepare.add("set_coefficient", (position,), slot)
    for name, position in counted.items():
        prepare.add("set_counter", (position,), name)
    return Stage(tuple(prepare.code), tuple(sweep.code))
