"""Writes a stage's loop over the elements as LLVM instructions.

It uses explicit vectors. That leaves nothing to the auto-vectoriser, which gives up on this many
pointers, and fixes the order of every sum.
"""

import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, reduce
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from optim.backends import cpu_grains, table
from optim.backends.llvm import INT32, IS_X86, STORED, WORD, Writer, cell_of
from optim.engine.packing import GROUP, is_scale
from optim.engine.program import Code, Program, Stage, replay

CHUNK, LANES = 8192, 16
TILE = 8 * GROUP  # packed together, so that no group waits for its scales
FLUSH_TO_ZERO = 0x8000  # in x86's MXCSR register


@contextmanager
def _flushing_subnormals(builder: Any) -> Iterator[None]:
    """Flush subnormal results to zero in the code that is written inside this block.

    x86 is slow to produce a subnormal, and a tiny momentum times a rate is one. The mode belongs to
    the thread, so the kernel sets it and puts it back.
    """
    if not IS_X86:
        yield
        return
    usual, flushing = (cgutils.alloca_once(builder, INT32) for _ in range(2))

    def call(instruction: str, slot: Any) -> None:
        signature = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t])
        name = f"llvm.x86.sse.{instruction}"
        function = cgutils.get_or_insert_function(builder.module, signature, name)
        builder.call(function, [builder.bitcast(slot, cgutils.voidptr_t)])

    call("stmxcsr", usual)
    builder.store(builder.or_(builder.load(usual), INT32(FLUSH_TO_ZERO)), flushing)
    call("ldmxcsr", flushing)
    yield
    call("ldmxcsr", usual)


def _spread_scales(
    target: Any, source: Any, cells: Any, start: int, stop: int, fine: int, coarse: int
) -> None:
    cpu_grains.spread(target, source, start, stop, GROUP, 1)


def _spread_coarse(
    target: Any, source: Any, cells: Any, start: int, stop: int, fine: int, coarse: int
) -> None:
    span, inner = cpu_grains.spans(cells, fine, coarse)
    cpu_grains.spread(target, source, start, stop, span, inner)


def _write_spreads(
    program: Program, stage: Stage, context: Any, builder: Any, row: Any, start: Any, stop: Any
) -> dict[str, Any]:
    """Copy each coarser buffer to the stack with a number for each item, and return the addresses.

    An average's vectors may straddle two groups, so its scales are copied too.
    """
    copies = {}
    for name in (detail for op, _, detail in stage.sweep if op == "load"):
        grain, dtype = program.grain_of(name), program.buffers[name]
        if grain == stage.grain and not (stage.average and is_scale(name)):
            continue
        copy = cgutils.alloca_once(builder, STORED[dtype], CHUNK)
        copy.align = 64
        source = builder.inttoptr(cell_of(builder, row, table.column(program, name)), copy.type)
        cells = builder.inttoptr(row, WORD.as_pointer())
        numbers = types.CPointer(getattr(types, dtype))
        signature = types.void(numbers, numbers, types.CPointer(types.int64), *[types.int64] * 4)
        given = [copy, source, cells, start, stop, WORD(stage.grain), WORD(grain)]
        spread = _spread_scales if is_scale(name) else _spread_coarse
        context.compile_internal(builder, spread, signature, given)
        copies[name] = builder.ptrtoint(copy, WORD)
    return copies


def write_sweep(
    program: Program, stage: Stage, context: Any, builder: Any, arguments: list[Any]
) -> None:
    """Visit one chunk, in whole vectors and then one element at a time.

    For an average, `sums` is room for the chunk's values.
    """
    row, coefficients, sums, start, stop = arguments
    code, copies = stage.sweep, _write_spreads(program, stage, context, builder, row, start, stop)
    single, double = Writer(builder, program.dtype, 1), Writer(builder, "float64", 1)
    cells = {name: cell_of(builder, row, table.column(program, name)) for name in program.buffers}
    slots = [detail for op, _, detail in code if op == "coefficient"]
    scalars = {slot: single.load(coefficients, slot, program.dtype) for slot in slots}
    sum_slots = [detail for op, _, detail in code if op == "accumulate"]
    # Rounding the masters in a loop of its own, from the cache, shortens the chain of dependent
    # instructions enough for the processor to overlap more elements.
    rounds_later = any(op == "store" and detail == "master" for op, _, detail in code)
    packs = any(op == "largest" for op, _, _ in code)

    def loop(writer: Writer, begin: Any, end: Any) -> dict[int, Any]:
        spread = {slot: writer.broadcast(scalar) for slot, scalar in scalars.items()}
        uniform = {spread[slot]: scalar for slot, scalar in scalars.items()}
        zero = writer.compute("constant", [], 0.0)
        running = {slot: cgutils.alloca_once_value(builder, zero) for slot in sum_slots}

        def perform(index: Any, op: str, args: list[Any], detail: Any) -> Any:
            match op:
                case "coefficient":
                    return spread[detail]
                case "differs" if args[0] in uniform and args[1] == zero:
                    # A flag for the whole tensor: LLVM then skips the side that is not taken.
                    return single.compute(op, [uniform[args[0]], single.type(0)], None)
                case "noise":
                    return writer.noise(index, uniform[args[0]])
                case "load" if detail in copies:
                    at = builder.sub(index, start)
                    return writer.load(copies[detail], at, program.buffers[detail])
                case "store" if stage.average:
                    return writer.store(args[0], sums, builder.sub(index, start), program.dtype)
                case "load" if is_scale(detail):
                    group = builder.udiv(index, WORD(GROUP))
                    return writer.broadcast(single.load(cells[detail], group, "float32"))
                case "store" if is_scale(detail):
                    scale = (
                        args[0] if writer is single else builder.extract_element(*args, INT32(0))
                    )
                    group = builder.udiv(index, WORD(GROUP))
                    return single.store(scale, cells[detail], group, "float32")
                case "load":
                    return writer.load(cells[detail], index, program.buffers[detail])
                case "store" if detail == "weight" and rounds_later:
                    return None
                case "store":
                    return writer.store(args[0], cells[detail], index, program.buffers[detail])
                case "accumulate":
                    added = writer.compute("add", [builder.load(running[detail]), args[0]], None)
                    return builder.store(added, running[detail])
            return writer.compute(op, args, detail)

        if packs:
            with cgutils.for_range_slice(builder, begin, end, WORD(TILE)) as (first, _):
                left = builder.sub(end, first)
                is_last = builder.icmp_signed("<", left, WORD(TILE))
                _write_tile(writer, code, perform, first, builder.select(is_last, left, WORD(TILE)))
        else:
            with cgutils.for_range_slice(builder, begin, end, WORD(writer.lanes)) as (index, _):
                replay(code, partial(perform, index))
        if rounds_later:
            with cgutils.for_range_slice(builder, begin, end, WORD(writer.lanes)) as (index, _):
                master = writer.load(cells["master"], index, program.dtype)
                writer.store(master, cells["weight"], index, program.buffers["weight"])
        return {slot: builder.load(pointer) for slot, pointer in running.items()}

    in_vectors = builder.and_(builder.sub(stop, start), WORD(-GROUP if packs else -LANES))
    boundary = builder.add(start, in_vectors)
    with _flushing_subnormals(builder):
        vectors = loop(Writer(builder, program.dtype, LANES), start, boundary)
        tails = loop(single, boundary, stop)
    for slot in sum_slots:
        lanes = [builder.extract_element(vectors[slot], INT32(lane)) for lane in range(LANES)]
        whole = double.widen(reduce(builder.fadd, lanes, tails[slot]), program.dtype)
        double.store(whole, sums, slot, "float64")


def _write_tile(
    writer: Writer, code: Code, perform: Callable[..., Any], first: Any, size: Any
) -> None:
    """Visit some groups twice: to update them and find their largest values, and then to pack.

    Each visit skips the instructions with an operand that it lacks, which is None. Only `kept`
    and `largest` values pass from the first to the second, on the stack.
    """
    builder, lowest = writer.builder, writer.compute("constant", [], -math.inf)
    stack = partial(cgutils.alloca_once, builder, writer.type)
    running = {detail: stack() for op, _, detail in code if op == "largest"}
    found = {name: stack(TILE // GROUP) for name in running}
    kept = {detail: stack(TILE // writer.lanes) for op, _, detail in code if op == "kept"}
    in_group = WORD(GROUP // writer.lanes) if writer.lanes > 1 else size

    def visit(
        group: Any, special: Callable[[Any, str, list[Any], Any], Any], ops: set[str]
    ) -> None:
        with cgutils.for_range(builder, in_group) as loop:
            at = builder.add(builder.mul(group, in_group), loop.index)
            index = builder.add(first, builder.mul(at, WORD(writer.lanes)))

            def either(op: str, args: list[Any], detail: Any) -> Any:
                if op in ops:
                    return special(at, op, args, detail)
                is_known = all(arg is not None for arg in args)
                return perform(index, op, args, detail) if is_known else None

            replay(code, either)

    def update(at: Any, op: str, args: list[Any], detail: Any) -> None:
        if op == "kept":
            builder.store(args[0], builder.gep(kept[detail], [at]))
        else:
            builder.store(writer.larger(builder.load(running[detail]), args[0]), running[detail])

    def recall(at: Any, op: str, args: list[Any], detail: Any) -> Any:
        if op == "kept":
            return builder.load(builder.gep(kept[detail], [at]))
        return largest[detail] if op == "largest" else None

    groups = builder.udiv(builder.add(size, WORD(GROUP - 1)), WORD(GROUP))
    with cgutils.for_range(builder, groups) as group:
        for pointer in running.values():
            builder.store(lowest, pointer)
        visit(group.index, update, {"kept", "largest"})
        for name, pointer in running.items():
            most = writer.largest(builder.load(pointer))
            builder.store(most, builder.gep(found[name], [group.index]))
    with cgutils.for_range(builder, groups) as group:
        largest = {name: builder.load(builder.gep(found[name], [group.index])) for name in found}
        visit(group.index, recall, {"kept", "largest", "load"})
