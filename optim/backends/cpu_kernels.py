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
from numba.core.caching import FunctionCache
from numba.extending import intrinsic

from optim.backends import llvm, llvm_sweep, table
from optim.backends.table import ACTIVE, FIRST_CHUNK, GROUP, SIZE
from optim.engine import packing
from optim.engine.program import Code, Program

CHUNK = 8192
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


def _take_ticket(context: Any, job: Any) -> Any:
    def write(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        ticket = builder.gep(args[0], [llvm.WORD(TICKET)])
        return builder.atomic_rmw("add", ticket, llvm.WORD(1), "monotonic")

    return types.int64(job), write


words, half_words = _pointer_to(types.int64), _pointer_to(types.int32)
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


@cache
def _source() -> bytes:
    files = __file__, llvm.__file__, llvm_sweep.__file__, packing.__file__, table.__file__
    return b"".join(Path(file).read_bytes() for file in files)


_kernels: dict[str, Any] = {}


def compiled(driver: Callable[[Any], None], program: Program, code: Code) -> Any:
    """Compile `driver`, which is `prepare` or `sweep`, around `code` as a C function."""
    # Numba keys its cache on the function's name, so the name covers all that shapes the kernel.
    for_prepare = program.columns, program.counter_dtype, program.count("accumulate")
    layout = program.buffers if driver is sweep else for_prepare
    digest = hashlib.sha256(_source() + repr((code, program.dtype, layout)).encode())
    name = f"{driver.__name__}_{digest.hexdigest()[:20]}"
    if name not in _kernels:
        _kernels[name] = _compile(driver, name, program, code)
    return _kernels[name]


def _compile(driver: Callable[[Any], None], name: str, program: Program, code: Code) -> Any:
    write_code = llvm_sweep.write_sweep if driver is sweep else llvm.write_prepare

    def typed(context: Any, a: Any, b: Any, c: Any, d: Any, e: Any) -> Any:
        def write(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            write_code(program, code, builder, args)
            return context.get_dummy_value()

        return types.void(*[types.int64] * 5), write

    copy = FunctionType(driver.__code__, globals() | {"stage_code": intrinsic(typed)}, name)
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
