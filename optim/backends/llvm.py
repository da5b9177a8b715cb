"""Writes a stage as LLVM instructions, inside the Numba intrinsics of the CPU kernels."""

import platform
from functools import partial
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from optim.backends import table
from optim.engine.packing import ALONG, ONWARD
from optim.engine.program import Code, Program, replay

IS_X86 = platform.machine().lower() in ("x86_64", "amd64")
WORD, INT32, INT16 = ir.IntType(64), ir.IntType(32), ir.IntType(16)
DOUBLE, FLOAT = ir.DoubleType(), ir.FloatType()
STORED = {"float64": DOUBLE, "float32": FLOAT, "float16": ir.HalfType(), "bfloat16": INT16}
STORED |= dict.fromkeys(("int8", "uint8"), ir.IntType(8))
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
        first = self.builder.insert_element(
            self.vector(scalar.type)(ir.Undefined), scalar, INT32(0)
        )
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
            case "dithered":
                carry = builder.fmul(args[1], self.compute("constant", [], 2.0**16))
                return self._to_bfloat16(args[0], builder.fptosi(carry, self.vector(INT32)))
        raise ValueError(f"the CPU back end has no operation {op}")

    def noise(self, index: Any, count: Any) -> Any:
        """Write the random numbers of the elements from `index` on, for one rounding."""
        builder = self.builder
        place = builder.mul(builder.trunc(index, INT32), INT32(ALONG))
        bits = builder.add(place, builder.mul(builder.fptosi(count, INT32), INT32(ONWARD)))
        if self.lanes > 1:
            along = self.vector(INT32)([lane * ALONG % 2**32 for lane in range(self.lanes)])
            bits = builder.add(self.broadcast(bits), along)
        top = builder.sitofp(builder.lshr(bits, self.constant(INT32, 16)), self.type)
        return self.compute("mul", [top, self.compute("constant", [], 2.0**-16)], None)

    def larger(self, a: Any, b: Any) -> Any:
        return self.builder.select(self.builder.fcmp_ordered(">", a, b), a, b)

    def largest(self, value: Any) -> Any:
        """Put the largest of the lanes in all of them."""
        for bit in range(self.lanes.bit_length() - 1):
            partners = self.vector(INT32)([lane ^ 1 << bit for lane in range(self.lanes)])
            value = self.larger(value, self.builder.shuffle_vector(value, value, partners))
        return value

    def _resize(self, value: Any, source: str, target: str) -> Any:
        convert = self.builder.fpext if source[-2:] < target[-2:] else self.builder.fptrunc
        return value if source == target else convert(value, self.vector(STORED[target]))

    def widen(self, value: Any, dtype: str) -> Any:
        if dtype.endswith("int8"):
            convert = self.builder.sitofp if dtype == "int8" else self.builder.uitofp
            return convert(value, self.type)
        if dtype == "bfloat16":
            bits = self.builder.zext(value, self.vector(INT32))
            bits = self.builder.shl(bits, self.constant(INT32, 16))
            value, dtype = self.builder.bitcast(bits, self.vector(FLOAT)), "float32"
        return self._resize(value, dtype, self.dtype)

    def narrow(self, value: Any, dtype: str) -> Any:
        if dtype.endswith("int8"):
            whole = self.builder.fptosi(value, self.vector(INT32))
            return self.builder.trunc(whole, self.vector(STORED[dtype]))
        if dtype != "bfloat16":
            return self._resize(value, self.dtype, dtype)
        return value if value.type == self.vector(INT16) else self._to_bfloat16(value)

    def _to_bfloat16(self, value: Any, carry: Any = None) -> Any:
        """Cut off the low 16 bits after adding `carry`, or else round to the nearest."""
        builder, integer = self.builder, partial(self.constant, INT32)
        value = self._resize(value, self.dtype, "float32")
        bits = builder.bitcast(value, self.vector(INT32))
        if carry is None:
            odd = builder.and_(builder.lshr(bits, integer(16)), integer(1))
            carry = builder.add(integer(0x7FFF), odd)
        is_nan = builder.fcmp_unordered("uno", value, value)
        bits = builder.select(is_nan, integer(0x7FC00000), builder.add(bits, carry))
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


def cell_of(builder: Any, row: Any, column: int) -> Any:
    return builder.load(builder.gep(builder.inttoptr(row, WORD.as_pointer()), [WORD(column)]))


def write_prepare(program: Program, code: Code, builder: Any, arguments: list[Any]) -> None:
    """Work out one tensor's coefficients, in double precision, and advance its counters."""
    row, options, signals, sums, coefficients = arguments
    double = Writer(builder, "float64", 1)
    cell = partial(cell_of, builder, row)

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
                return builder.sitofp(cell(table.LENGTHS[detail]), DOUBLE)
        return double.compute(op, args, detail)

    replay(code, perform)
