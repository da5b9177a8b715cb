"""Cuts a rule's arithmetic into passes over the elements, and writes each as instructions.

A sum, matrix work or a change of grain is a barrier: its result is known only to later passes.
The last pass writes the weight and the counters. Every pass recomputes what it cannot read back.
"""

import sys
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from dataclasses import replace
from itertools import count, takewhile
from typing import Any, TypeAlias

from optim.engine.program import SCRATCH, SIGNALS, Instruction, Stage, part_column
from optim.rules.grains import EACH_ELEMENT
from optim.rules.values import Value, where

Named: TypeAlias = dict[str, Value]
BARRIERS = ("sum", "matrix", "average", "expand", "model_sum")
SMALLEST_NORMAL = {"float32": 2.0**-126, "float64": sys.float_info.min}


def load(name: str, grain: int = EACH_ELEMENT) -> Value:
    return Value("load", (), name, per_element=True, grain=grain)


def flushed(value: Value, dtype: str) -> Value:
    return where(abs(value) < SMALLEST_NORMAL[dtype], 0, value)


def split(
    final: Named, moments: Named, counters: Named, logs: Named, totals: Sequence[Value], dtype: str
) -> tuple[tuple[Stage, ...], dict[str, int]]:
    """Return the passes, and the grain of each buffer that they need between them.

    Any pass may store `moments`, and only the last stores `final`: the weight and narrow state.
    The passes for `logs` are apart from the rest, after all but those that store.
    """
    results = [*final.values(), *moments.values(), *counters.values(), *totals]
    cutter = _Cutter(dtype, totals, [*results, *logs.values()])
    unstored = dict(moments)
    stages = cutter.stages_for(results, unstored)

    last = []
    for grain in sorted({EACH_ELEMENT, *(each.grain for each in unstored.values())}, reverse=True):
        stores = cutter.stored({name: v for name, v in unstored.items() if v.grain == grain})
        if grain == EACH_ELEMENT:
            last.append(write_stage(stores | final, {}, counters, cutter.known))
        else:
            last.append(replace(write_stage(stores, {}, {}, cutter.known), grain=grain))

    cutter.reusable.clear()  # the last passes are written, and run after these
    logging = cutter.stages_for(list(logs.values()), {})
    logging += [write_stage({}, {}, logs, cutter.known)] if logs else []
    return (*stages, *(replace(stage, only_logs=True) for stage in logging), *last), cutter.scratch


class _Cutter:
    """Writes the passes that cross barriers."""

    def __init__(self, dtype: str, totals: Sequence[Value], wanted: list[Value]) -> None:
        self.dtype, self.totals, self.wanted = dtype, totals, wanted
        self.known: dict[Value, Value] = {}  # what earlier passes have left in memory, and where
        self.scratch: dict[str, int] = {}
        self.reusable: list[str] = []  # the scratch buffers that a later pass may overwrite
        self.slots = count()

    def stored(self, moments: Named) -> Named:
        return {name: flushed(value, self.dtype) for name, value in moments.items()}

    def stages_for(self, results: list[Value], unstored: Named) -> list[Stage]:
        """Cross every barrier before these results, and take what is stored out of `unstored`.

        Sums wait for the other barriers, so that as many as possible share a pass.
        """
        stages, known = [], self.known
        while ready := _next_barriers(results, known):
            expanded = [value for value in ready if value.op == "expand"]
            waiting = (total for total in self.totals if total not in known)
            if in_memory := [value for value in expanded if value.args[0] in known]:
                known.update({value: known[value.args[0]] for value in in_memory})
            elif averages := [value for value in ready if value.op == "average"]:
                stages.append(self._average(averages[0]))
            elif expanded:
                grain = expanded[0].args[0].grain
                alike = [value for value in expanded if value.args[0].grain == grain]
                stages.append(self._sweep(alike, unstored))
            # Totals are taken in the order of their calls, which all of a model's programs share.
            elif totals := list(takewhile(set(ready).__contains__, waiting)):
                stages.append(self._parts(totals))
            else:
                stages.append(self._sweep([v for v in ready if v.op != "model_sum"], unstored))
        return stages

    def _buffer(self, grain: int) -> str:
        self.scratch[name := f"{SCRATCH}{len(self.scratch)}"] = grain
        self.reusable += [name] if grain != EACH_ELEMENT else []
        return name

    def _spent(self, grain: int, worked_out: set[Value]) -> list[str]:
        """Name the buffers of this grain that nothing reads once these values are in memory."""
        later = _needed(self.wanted, {*self.known, *worked_out})
        used = {*self.wanted, *(arg for value in later for arg in value.args)}
        read = {self.known[value].detail for value in used if value in self.known}
        return [name for name in self.reusable if self.scratch[name] == grain and name not in read]

    def _average(self, value: Value) -> Stage:
        name, [operand] = self._buffer(value.grain), value.args
        stage = write_stage({name: operand}, {}, {}, self.known)
        self.known[value] = load(name, value.grain)
        return replace(stage, grain=operand.grain, average=name)

    def _parts(self, totals: list[Value]) -> Stage:
        parts = {part_column(total.detail): total.args[0] for total in totals}
        stage = write_stage({}, {}, parts, self.known)
        self.known |= {total: Value("signal", (), len(SIGNALS) + total.detail) for total in totals}
        return replace(stage, parts=len(totals))

    def _sweep(self, barriers: list[Value], unstored: Named) -> Stage:
        operands = [value.args[0] for value in barriers]
        grain, computed = operands[0].grain, _needed(operands, self.known)
        early = {name: value for name, value in unstored.items() if value in computed}
        early = _safe_to_store(early, self.wanted, {*self.known, *barriers})

        sums = {next(self.slots): value for value in barriers if value.op == "sum"}
        matrices = {self._buffer(grain): value for value in barriers if value.op == "matrix"}
        expanded = dict.fromkeys(value.args[0] for value in barriers if value.op == "expand")
        spent = self._spent(grain, {*barriers, *early.values()})
        unsaved = (value for value in expanded if value not in set(early.values()))
        kept = {spent.pop() if spent else self._buffer(grain): value for value in unsaved}
        stores = kept | {name: value.args[0] for name, value in matrices.items()}
        stage = write_stage(stores | self.stored(early), sums, {}, self.known)

        self.known |= {value: Value("total", (), slot) for slot, value in sums.items()}
        self.known |= {v: load(name, grain) for name, v in (early | kept | matrices).items()}
        for name in early:
            del unstored[name]
        work = tuple((name, value.detail) for name, value in matrices.items())
        return replace(stage, matrix_work=work, grain=grain)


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
