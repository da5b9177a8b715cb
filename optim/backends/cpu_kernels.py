"""Defines the two Numba kernels of a stage, and caches them on disk.

Each takes one pointer, to a job: an array of the sizes and addresses named below.
"""

import hashlib
import pickle
from collections.abc import Callable
from functools import cache
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
from numba import types
from numba.core import cgutils
from numba.core.caching import FunctionCache
from numba.extending import intrinsic

from optim.backends import cpu_grains, llvm, llvm_sweep, table
from optim.backends.cpu_grains import add_up, owned, spans
from optim.backends.llvm_sweep import CHUNK as CHUNK
from optim.backends.table import ACTIVE, FIRST_CHUNK, GROUP, SIZE
from optim.engine import packing
from optim.engine.program import Program, Stage
from optim.rules.grains import EACH_COLUMN

STRIP = 512  # the columns that one thread averages together
(
    TICKET,
    SHARES,
    SHARE_BOUNDS,
    TENSORS,
    ROWS,
    ROW_BYTES,
    OWNERS,
    OPTIONS,
    OPTION_BYTES,
    SIGNALS,
    SUMS,
    SUM_BYTES,
    COEFFICIENTS,
    COEFFICIENT_BYTES,
    JOB_LENGTH,
) = range(15)

stage_code: Any = None  # each copy of a driver has its own


def _pointer_to(element: Any) -> Any:
    def typed(context: Any, address: Any) -> Any:
        def write(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            return builder.inttoptr(args[0], context.get_value_type(signature.return_type))

        return types.CPointer(element)(types.int64), write

    return intrinsic(typed)


def _chunk_on_stack(element: Any) -> Any:
    """Make a function that gives the address of room for a chunk of these elements."""

    def typed(context: Any) -> Any:
        def write(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            room = cgutils.alloca_once(builder, context.get_value_type(element), CHUNK)
            room.align = 64
            return builder.ptrtoint(room, llvm.WORD)

        return types.int64(), write

    return intrinsic(typed)


def _take_ticket(context: Any, job: Any) -> Any:
    def write(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        ticket = builder.gep(args[0], [llvm.WORD(TICKET)])
        return builder.atomic_rmw("add", ticket, llvm.WORD(1), "monotonic")

    return types.int64(job), write


words, half_words = _pointer_to(types.int64), _pointer_to(types.int32)
doubles, room_for_doubles = _pointer_to(types.float64), _chunk_on_stack(types.float64)
take_ticket = intrinsic(_take_ticket)


def prepare(job: Any) -> None:
    job[TICKET] = 0
    for tensor in range(job[TENSORS]):
        row = job[ROWS] + tensor * job[ROW_BYTES]
        cells = words(row)
        if cells[ACTIVE]:
            stage_code(
                row,
                job[OPTIONS] + cells[GROUP] * job[OPTION_BYTES],
                job[SIGNALS],
                job[SUMS] + cells[FIRST_CHUNK] * job[SUM_BYTES],
                job[COEFFICIENTS] + tensor * job[COEFFICIENT_BYTES],
            )


def sweep(job: Any) -> None:
    """Runs on every thread, each of which takes shares of the chunks until none is left."""
    bounds, owners = words(job[SHARE_BOUNDS]), half_words(job[OWNERS])
    while True:
        share = take_ticket(job)
        if share >= job[SHARES]:
            return
        for chunk in range(bounds[share], bounds[share + 1]):
            row = job[ROWS] + owners[chunk] * job[ROW_BYTES]
            cells = words(row)
            if cells[ACTIVE]:
                start = (chunk - cells[FIRST_CHUNK]) * CHUNK
                stop = min(start + CHUNK, cells[SIZE])
                stage_code(
                    row,
                    job[COEFFICIENTS] + owners[chunk] * job[COEFFICIENT_BYTES],
                    job[SUMS] + chunk * job[SUM_BYTES],
                    start,
                    stop,
                )


def _in_grain(visit: Any, grain: int) -> Any:
    """Make the code that visits the rows or columns which fall to a chunk."""

    def visit_owned(row: int, coefficients: int, sums: int, start: int, stop: int) -> None:
        first, last = owned(words(row), grain, CHUNK, start, stop)
        if first < last:
            visit(row, coefficients, sums, first, last)

    return visit_owned


def _averaging(visit: Any, program: Program, fine: int, name: str) -> Any:
    """Make the code that works out the means which fall to a chunk, each from start to end."""
    coarse, column = program.grains[name], table.column(program, name)
    numbers = _pointer_to(getattr(types, program.dtype))
    unit = STRIP if coarse == EACH_COLUMN else 1

    def average(row: int, coefficients: int, _: int, start: int, stop: int) -> None:
        cells = words(row)
        first, last = owned(cells, coarse, unit, start, stop)
        span, inner = spans(cells, fine, coarse)
        length, sums, values = span // inner, doubles(room_for_doubles()), room_for_doubles()
        for k in range(last - first):
            sums[k] = 0
        at = first
        while at < last:
            block, offset = divmod(at, inner)
            if offset == 0 and at + inner <= last:  # whole rows or matrices are one run in memory
                count = (last - at) // inner * inner
                runs, run = 1, count * length
            else:
                count = min(inner - offset, last - at)
                runs, run = length, count
            for line in range(runs):
                begin = block * span + line * inner + offset
                for piece in range(begin, begin + run, CHUNK):
                    end = min(piece + CHUNK, begin + run)
                    visit(row, coefficients, values, piece, end)
                    add_up(sums, first, numbers(values), piece, end, span, inner)
            at += count
        means = numbers(cells[column])
        for k in range(last - first):
            means[first + k] = sums[k] / length

    return average


@cache
def _source() -> bytes:
    files = [module.__file__ for module in (cpu_grains, llvm, llvm_sweep, packing, table)]
    return b"".join(Path(str(file)).read_bytes() for file in (__file__, *files))


_kernels: dict[str, Any] = {}


def compiled(driver: Callable[[Any], None], program: Program, stage: Stage) -> Any:
    """Compile `driver`, which is `prepare` or `sweep`, around the stage's code as a C function."""
    # Numba keys its cache on the function's name, so the name covers all that shapes the kernel.
    for_prepare = stage.prepare, program.columns, program.counter_dtype, program.count("accumulate")
    for_sweep = stage.sweep, stage.grain, stage.average, program.buffers, program.grains
    shaping = program.dtype, for_sweep if driver is sweep else for_prepare
    digest = hashlib.sha256(_source() + repr(shaping).encode())
    name = f"{driver.__name__}_{digest.hexdigest()[:20]}"
    if name not in _kernels:
        _kernels[name] = _compile(driver, name, program, stage)
    return _kernels[name]


def _compile(driver: Callable[[Any], None], name: str, program: Program, stage: Stage) -> Any:
    def typed(context: Any, a: Any, b: Any, c: Any, d: Any, e: Any) -> Any:
        def write(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            if driver is sweep:
                llvm_sweep.write_sweep(program, stage, context, builder, args)
            else:
                llvm.write_prepare(program, stage.prepare, builder, args)
            return context.get_dummy_value()

        return types.void(*[types.int64] * 5), write

    # A wrapper is inlined, since cached kernels would confuse two functions of the same name.
    code, inlined = intrinsic(typed), numba.njit(inline="always")
    if driver is sweep and stage.average:
        code = inlined(_averaging(code, program, stage.grain, stage.average))
    elif driver is sweep and stage.grain:
        code = inlined(_in_grain(code, stage.grain))
    copy = FunctionType(driver.__code__, globals() | {"stage_code": code}, name)
    copy.__qualname__ = name
    return c_function(copy)


def c_function(driver: Callable[[Any], None]) -> Any:
    """Compile a function of one job's pointer, through Numba's cache on disk."""
    signature = types.void(types.CPointer(types.int64))
    try:
        try:
            return numba.cfunc(signature, cache=True)(driver)
        except (EOFError, pickle.UnpicklingError):  # a power cut leaves empty files
            FunctionCache(driver).flush()
            return numba.cfunc(signature, cache=True)(driver)
    except (OSError, RuntimeError):  # no writable cache folder, or a full disk
        return numba.cfunc(signature)(driver)
