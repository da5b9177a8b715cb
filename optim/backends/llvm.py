"""Writes a stage as LLVM instructions, inside the Numba intrinsics of the CPU kernels.

The sweep uses explicit vectors. That leaves nothing to the auto-vectoriser, which gives up on
this many pointers, and fixes the order of every sum.
"""

import platform
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial, reduce
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from optim.backends import table
from optim.engine.program import Code, Program, replay

LANES = 16
IS_X86 = platform.machine().lower() in ("x86_64", "amd64")
FLUSH_TO_ZERO = 0x8000  # in x86's MXCSR register
WORD, INT32, INT16 = ir.IntType(64), ir.IntType(32), ir.IntType(16)
DOUBLE, FLOAT = ir.DoubleType(), ir.FloatType()
STORED = {"float64": DOUBLE, "float32": FLOAT, "float16": ir.HalfType(), "bfloat16": INT16}
BINARY = {"add": "fadd", "sub": "fsub", "mul": "fmul", "div": "fdiv"}
FUNCTIONS = {"abs": "llvm.fabs"} | {
    op: f"llvm.{op}" for op in ("sqrt", "pow", "exp", "log", "floor")
}


class Writer:
    """Writes arithmetic and memory access for `lanes` numbers of one dtype at a time."""

    def __init__(self, builder: Any, dtype: str, lanes: int) -> None:
        self.builder, self.dtype, self.lanes = builder, dtype, lanes
        self.type = self.vector(STORED[dtype])

    def vector(self, element: Any) -> Any:
        return ir.VectorType(element, self.lanes) if self.lanes > 1 else element

    def constant(self, element: Any, value: float) -> Any:
        return self.vector(element)([value] * self.lanes if self.lanes > 1 else value)

    def broadcast(self, scalar: Any) -> Any:
        if self.lanes == 1:
            return scalar
        first = self.builder.insert_element(self.type(ir.Undefined), scalar, INT32(0))
        return self.builder.shuffle_vector(first, first, self.constant(INT32, 0))

    def compute(self, op: str, args: list[Any], detail: Any) -> Any:
        builder = self.builder
        if op in BINARY:
            return getattr(builder, BINARY[op])(*args, flags=("contract",))
        if op in FUNCTIONS:
            suffix = (f"v{self.lanes}" if self.lanes > 1 else "") + f"f{self.dtype[-2:]}"
            signature = ir.FunctionType(self.type, [self.type] * len(args))
            name = f"{FUNCTIONS[op]}.{suffix}"
            function = cgutils.get_or_insert_function(builder.module, signature, name)
            return builder.call(function, args)
        match op:
            case "constant":
                return self.constant(STORED[self.dtype], detail)
            case "neg":
                return builder.fneg(*args)
            case "less":
                return builder.fcmp_ordered("<", *args)
            case "differs":
                return builder.fcmp_unordered("!=", *args)
            case "where":
                return builder.select(*args)
            case "rounded":
                return self.widen(self.narrow(args[0], detail), detail)
        raise ValueError(f"the CPU back end has no operation {op}")

    def _resize(self, value: Any, source: str, target: str) -> Any:
        convert = self.builder.fpext if source[-2:] < target[-2:] else self.builder.fptrunc
        return value if source == target else convert(value, self.vector(STORED[target]))

    def widen(self, value: Any, dtype: str) -> Any:
        if dtype == "bfloat16":
            bits = self.builder.zext(value, self.vector(INT32))
            bits = self.builder.shl(bits, self.constant(INT32, 16))
            value, dtype = self.builder.bitcast(bits, self.vector(FLOAT)), "float32"
        return self._resize(value, dtype, self.dtype)

    def narrow(self, value: Any, dtype: str) -> Any:
        if dtype != "bfloat16":
            return self._resize(value, self.dtype, dtype)
        builder, integer = self.builder, partial(self.constant, INT32)
        value = self._resize(value, self.dtype, "float32")
        bits = builder.bitcast(value, self.vector(INT32))
        odd = builder.and_(builder.lshr(bits, integer(16)), integer(1))
        nearest_even = builder.add(builder.add(bits, integer(0x7FFF)), odd)
        is_nan = builder.fcmp_unordered("uno", value, value)
        bits = builder.select(is_nan, integer(0x7FC00000), nearest_even)
        return builder.trunc(builder.lshr(bits, integer(16)), self.vector(INT16))

    def _pointer(self, address: Any, index: Any, dtype: str) -> Any:
        element = STORED[dtype]
        index = WORD(index) if isinstance(index, int) else index
        first = self.builder.gep(self.builder.inttoptr(address, element.as_pointer()), [index])
        return self.builder.bitcast(first, self.vector(element).as_pointer())

    def load(self, address: Any, index: Any, dtype: str) -> Any:
        return self.widen(self.builder.load(self._pointer(address, index, dtype), align=1), dtype)

    def store(self, value: Any, address: Any, index: Any, dtype: str) -> None:
        self.builder.store(self.narrow(value, dtype), self._pointer(address, index, dtype), align=1)


def _cell(builder: Any, row: Any, column: int) -> Any:
    return builder.load(builder.gep(builder.inttoptr(row, WORD.as_pointer()), [WORD(column)]))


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


def write_prepare(program: Program, code: Code, builder: Any, arguments: list[Any]) -> None:
    """Work out one tensor's coefficients, in double precision, and advance its counters."""
    row, options, signals, sums, coefficients = arguments
    double = Writer(builder, "float64", 1)
    cell = partial(_cell, builder, row)

    def total(slot: int) -> Any:
        running = cgutils.alloca_once_value(builder, DOUBLE(0))
        with cgutils.for_range(builder, cell(table.CHUNKS)) as loop:
            first = builder.mul(loop.index, WORD(program.count("accumulate")))
            part = double.load(sums, builder.add(first, WORD(slot)), "float64")
            builder.store(builder.fadd(builder.load(running), part), running)
        return builder.load(running)

    def perform(op: str, args: list[Any], detail: Any) -> Any:
        match op:
            case "option" | "signal":
                return double.load(options if op == "option" else signals, detail, "float64")
            case "counter":
                return double.load(cell(table.column(program, detail)), 0, program.counter_dtype)
            case "set_counter":
                counter = cell(table.column(program, detail))
                return double.store(args[0], counter, 0, program.counter_dtype)
            case "set_coefficient":
                return double.store(args[0], coefficients, detail, program.dtype)
            case "total":
                return total(detail)
            case "shape":
                size, rows = (builder.sitofp(cell(at), DOUBLE) for at in (table.SIZE, table.ROWS))
                return {"size": size, "rows": rows, "columns": builder.fdiv(size, rows)}[detail]
        return double.compute(op, args, detail)

    replay(code, perform)


def write_sweep(program: Program, code: Code, builder: Any, arguments: list[Any]) -> None:
    """Visit one chunk, in whole vectors and then one element at a time."""
    row, coefficients, sums, start, stop = arguments
    single, double = Writer(builder, program.dtype, 1), Writer(builder, "float64", 1)
    addresses = {name: _cell(builder, row, table.column(program, name)) for name in program.buffers}
    slots = [detail for op, _, detail in code if op == "coefficient"]
    scalars = {slot: single.load(coefficients, slot, program.dtype) for slot in slots}
    sum_slots = [detail for op, _, detail in code if op == "accumulate"]
    # Rounding the masters in a loop of its own, from the cache, shortens the chain of dependent
    # instructions enough for the processor to overlap more elements.
    rounds_later = any(op == "store" and detail == "master" for op, _, detail in code)

    def loop(writer: Writer, begin: Any, end: Any) -> dict[int, Any]:
        spread = {slot: writer.broadcast(scalar) for slot, scalar in scalars.items()}
        uniform = {spread[slot]: scalar for slot, scalar in scalars.items()}
        zero = writer.compute("constant", [], 0.0)
        running = {slot: cgutils.alloca_once_value(builder, zero) for slot in sum_slots}

        def perform(op: str, args: list[Any], detail: Any) -> Any:
            match op:
                case "coefficient":
                    return spread[detail]
                case "differs" if args[0] in uniform and args[1] == zero:
                    # A flag for the whole tensor: LLVM then skips the side that is not taken.
                    return single.compute(op, [uniform[args[0]], single.type(0)], None)
                case "load":
                    return writer.load(addresses[detail], index, program.buffers[detail])
                case "store" if detail == "weight" and rounds_later:
                    return None
                case "store":
                    return writer.store(args[0], addresses[detail], index, program.buffers[detail])
                case "accumulate":
                    added = writer.compute("add", [builder.load(running[detail]), args[0]], None)
                    return builder.store(added, running[detail])
            return writer.compute(op, args, detail)

        with cgutils.for_range_slice(builder, begin, end, WORD(writer.lanes)) as (index, _):
            replay(code, perform)
        if rounds_later:
            with cgutils.for_range_slice(builder, begin, end, WORD(writer.lanes)) as (index, _):
                master = writer.load(addresses["master"], index, program.dtype)
                writer.store(master, addresses["weight"], index, program.buffers["weight"])
        return {slot: builder.load(pointer) for slot, pointer in running.items()}

    boundary = builder.and_(stop, WORD(-LANES))
    with _flushing_subnormals(builder):
        vectors = loop(Writer(builder, program.dtype, LANES), start, boundary)
        tails = loop(single, boundary, stop)
    for slot in sum_slots:
        lanes = [builder.extract_element(vectors[slot], INT32(lane)) for lane in range(LANES)]
        whole = double.widen(reduce(builder.fadd, lanes, tails[slot]), program.dtype)
        double.store(whole, sums, slot, "float64")
