"""Cuts a rule's arithmetic into passes over the elements, and writes each as instructions.

A sum over the tensor, or matrix work, is a barrier: its result is known only to later passes.
The last pass writes the weight and the counters. Every pass recomputes what it cannot read back.
"""

import sys
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import replace
from itertools import count
from typing import Any, TypeAlias

from optim.engine.program import Instruction, Stage
from optim.rules.values import Value, where

Named: TypeAlias = dict[str, Value]
BARRIERS = ("sum", "matrix")
SMALLEST_NORMAL = {"float32": 2.0**-126, "float64": sys.float_info.min}


def load(name: str) -> Value:
    return Value("load", (), name, per_element=True)


def flushed(value: Value, dtype: str) -> Value:
    return where(abs(value) < SMALLEST_NORMAL[dtype], 0, value)


def split(
    final: Named, moments: Named, counters: Named, logs: Named, dtype: str
) -> tuple[Stage, ...]:
    """Return the passes. Those for `logs` are apart from the rest, just before the last.

    Any pass may store `moments`, and only the last stores `final`: the weight and narrow state.
    """

    def stored(values: Named) -> Named:
        return {name: flushed(value, dtype) for name, value in values.items()}

    known: dict[Value, Value] = {}  # what earlier passes have left in memory, and where
    slots, buffers = count(), (f"matrix {number}" for number in count())

    def cross(barriers: list[Value], early: Named) -> Stage:
        sums = {next(slots): value for value in barriers if value.op == "sum"}
        matrices = {next(buffers): value for value in barriers if value.op == "matrix"}
        operands = {name: value.args[0] for name, value in matrices.items()}
        stage = write_stage(stored(early) | operands, sums, {}, known)
        known.update({value: Value("total", (), slot) for slot, value in sums.items()})
        known.update({value: load(name) for name, value in (early | matrices).items()})
        return replace(stage, matrix_work=tuple((name, v.detail) for name, v in matrices.items()))

    stages: list[Stage] = []
    results = [*final.values(), *moments.values(), *counters.values()]
    while barriers := _next_barriers(results, known):
        computed = _needed(barriers, known)
        early = {name: value for name, value in moments.items() if value in computed}
        early = _safe_to_store(early, [*results, *logs.values()], {*known, *barriers})
        stages.append(cross(barriers, early))
        moments = {name: value for name, value in moments.items() if name not in early}
    last = write_stage(stored(moments) | final, {}, counters, known)

    logging = []
    while barriers := _next_barriers(logs.values(), known):
        logging.append(cross(barriers, {}))
    logging += [write_stage({}, {}, logs, known)] if logs else []
    return (*stages, *(replace(stage, only_logs=True) for stage in logging), last)


def _needed(results: Iterable[Value], known: Container[Value]) -> dict[Value, None]:
    """All that must be worked out for these results, in order."""
    found: dict[Value, None] = {}

    def visit(value: Value) -> None:
        if value not in found and value not in known:
            for arg in value.args:
                visit(arg)
            found[value] = None

    for result in results:
        visit(result)
    return found


def _barriers(results: Iterable[Value], known: Container[Value]) -> list[Value]:
    return [value for value in _needed(results, known) if value.op in BARRIERS]


def _next_barriers(results: Iterable[Value], known: Container[Value]) -> list[Value]:
    return [value for value in _barriers(results, known) if not _barriers(value.args, known)]


def _safe_to_store(moments: Named, results: list[Value], known: set[Value]) -> Named:
    """Those whose old values no later pass needs."""
    later = _needed(results, known | set(moments.values()))
    read = {value.detail for value in later if value.op == "load"}
    safe = {name: value for name, value in moments.items() if name not in read}
    return moments if len(safe) == len(moments) else _safe_to_store(safe, results, known)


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
            if value.op == "spread" and self.spread:
                position = self.add("coefficient", (), self.spread(value.args[0]))
            else:
                position = self.add(value.op, tuple(map(self.write, value.args)), value.detail)
            self.positions[value] = position
        return self.positions[value]


def write_stage(
    stores: Mapping[str, Value],
    sums: Mapping[int, Value],
    counters: Mapping[str, Value],
    known: Mapping[Value, Value],
) -> Stage:
    prepare, sweep = _Writer(known), _Writer(known)
    slots: dict[int, int] = {}
    sweep.spread = lambda value: slots.setdefault(prepare.write(value), len(slots))

    # Everything is read before anything is written.
    stored = {name: sweep.write(value) for name, value in stores.items()}
    summed = {slot: sweep.write(value.args[0]) for slot, value in sums.items()}
    counted = {name: prepare.write(value) for name, value in counters.items()}
    for slot, position in summed.items():
        sweep.add("accumulate", (position,), slot)
    for name, position in stored.items():
        sweep.add("store", (position,), name)
    for position, slot in slots.items():
        prepare.add("set_coefficient", (position,), slot)
    for name, position in counted.items():
        prepare.add("set_counter", (position,), name)
    return Stage(tuple(prepare.code), tuple(sweep.code))
