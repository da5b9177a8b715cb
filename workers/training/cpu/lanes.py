"""Sixteen floats as one Numba value, for kernels whose loops LLVM would not vectorise itself.

LLVM splits the value into as many registers as the processor needs. Offsets count elements from
an array's start, and nothing checks them.
"""

from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

LANES = 16
BLOCK = 8
CACHE_LINE = 64  # bytes
INT = ir.IntType(32)
VECTOR = ir.VectorType(ir.FloatType(), LANES)


class LanesType(types.Type):  # type: ignore[misc]
    pass


lanes = LanesType("lanes")
register_model(LanesType)(lambda manager, kind: models.PrimitiveModel(manager, kind, VECTOR))
operation: Callable[[Callable[..., Any]], Callable[..., Any]] = intrinsic


def _pointer(context: Any, builder: Any, kind: Any, array: Any, offset: Any, of: Any) -> Any:
    if kind.layout != "C":
        raise TypeError(f"offsets count in contiguous arrays, not in {kind}")
    data = context.make_array(kind)(context, builder, array).data
    return builder.bitcast(builder.gep(data, [offset]), of.as_pointer())


def _address(context: Any, builder: Any, kind: Any, array: Any, offset: Any, of: Any) -> Any:
    if kind.dtype != types.float32:
        raise TypeError(f"lanes come from float32 arrays, not from {kind}")
    return _pointer(context, builder, kind, array, offset, of)


def _spread(builder: Any, value: Any, count: int) -> Any:
    first = builder.insert_element(ir.VectorType(value.type, count)(ir.Undefined), value, INT(0))
    return builder.shuffle_vector(first, first, ir.VectorType(INT, count)(None))


@operation
def load(_typing: Any, array: Any, offset: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, signature.args[0], args[0], args[1], VECTOR)
        return builder.load(address, align=4, typ=VECTOR)

    return lanes(array, types.intp), generate


@operation
def store(_typing: Any, array: Any, offset: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(context, builder, signature.args[0], args[0], args[1], VECTOR)
        builder.store(args[2], address, align=4)

    return types.void(array, types.intp, lanes), generate


@operation
def splat(_typing: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return _spread(builder, args[0], LANES)

    return lanes(types.float32), generate


@operation
def multiply_add(_typing: Any, a: Any, b: Any, addend: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        kind = ir.FunctionType(VECTOR, [VECTOR] * 3)
        name = f"llvm.fmuladd.v{LANES}f32"
        return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), args)

    return lanes(lanes, lanes, lanes), generate


@operation
def if_above(_typing: Any, value: Any, bound: Any, then: Any, otherwise: Any) -> Any:
    """Choose `then` where `value` is above `bound`, or is NaN, so that a maximum keeps NaN."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        above = builder.fcmp_ordered(">", args[0], args[1])
        is_nan = builder.fcmp_unordered("uno", args[0], args[0])
        return builder.select(builder.or_(above, is_nan), args[2], args[3])

    return lanes(lanes, lanes, lanes, lanes), generate


@operation
def differing(_typing: Any, a: Any, b: Any) -> Any:
    """Return a bit for each lane in which `a` and `b` differ. The first lane's is the lowest."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        bits = builder.bitcast(builder.fcmp_unordered("!=", *args), ir.IntType(LANES))
        return builder.zext(bits, ir.IntType(64))

    return types.int64(lanes, lanes), generate


@operation
def store_picked(
    _typing: Any, target: Any, to: Any, source: Any, start: Any, less: Any, order: Any
) -> Any:
    """Store BLOCK floats of `source`, less a number, in the order that a word's bytes give."""
    floats = ir.VectorType(ir.FloatType(), BLOCK)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _address(context, builder, signature.args[2], args[2], args[3], floats)
        block = builder.load(address, align=4, typ=floats)
        block, places = (
            builder.fsub(block, _spread(builder, args[4], BLOCK)),
            _bytes(builder, args[5]),
        )
        picked = floats(ir.Undefined)
        for lane in map(INT, range(BLOCK)):  # LLVM makes one instruction of these
            value = builder.extract_element(block, builder.extract_element(places, lane))
            picked = builder.insert_element(picked, value, lane)
        address = _address(context, builder, signature.args[0], args[0], args[1], floats)
        builder.store(picked, address, align=4)

    return types.void(target, types.intp, source, types.intp, types.float32, types.uint64), generate


@operation
def store_places(_typing: Any, target: Any, to: Any, first: Any, order: Any) -> Any:
    """Store `first` plus each of a word's bytes, as BLOCK integers of 32 bits."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        places = builder.add(_bytes(builder, args[3]), _spread(builder, args[2], BLOCK))
        address = _pointer(context, builder, signature.args[0], args[0], args[1], places.type)
        builder.store(places, address, align=4)

    return types.void(target, types.intp, types.int32, types.uint64), generate


def _bytes(builder: Any, word: Any) -> Any:
    parts = builder.bitcast(word, ir.VectorType(ir.IntType(8), BLOCK))
    return builder.zext(parts, ir.VectorType(INT, BLOCK))


@operation
def prefetch(_typing: Any, array: Any, offset: Any) -> Any:
    """Start to bring an element of any array into the cache."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        address = _pointer(context, builder, signature.args[0], args[0], args[1], ir.IntType(8))
        kind = ir.FunctionType(ir.VoidType(), [address.type, INT, INT, INT])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [address, INT(0), INT(3), INT(1)])  # to read, to keep, and as data

    return types.void(array, types.intp), generate


@operation
def transpose_block(
    _typing: Any, source: Any, start: Any, step: Any, target: Any, to: Any, target_step: Any
) -> Any:
    """Copy BLOCK rows of BLOCK floats, `step` apart, into columns."""
    # Three rounds of pairwise shuffles, each of which is one instruction on x86.
    rounds = (
        (1, [0, 8, 1, 9, 4, 12, 5, 13], 2),
        (2, [0, 1, 8, 9, 4, 5, 12, 13], 2),
        (4, [0, 1, 2, 3, 8, 9, 10, 11], 4),
    )
    row_type, mask_type = ir.VectorType(ir.FloatType(), BLOCK), ir.VectorType(INT, BLOCK)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        def address(first: int, row: int) -> Any:
            array, start, step = args[first : first + 3]
            offset = builder.add(start, builder.mul(step, step.type(row)))
            return _address(context, builder, signature.args[first], array, offset, row_type)

        rows = [builder.load(address(0, row), align=4, typ=row_type) for row in range(BLOCK)]
        for distance, low, shift in rounds:
            masks = mask_type(low), mask_type([lane + shift for lane in low])
            for first in (row for row in range(BLOCK) if not row & distance):
                pair = rows[first], rows[first + distance]
                rows[first], rows[first + distance] = (
                    builder.shuffle_vector(*pair, mask) for mask in masks
                )
        for value, row in zip(rows, (0, 2, 1, 3, 4, 6, 5, 7), strict=True):
            builder.store(value, address(3, row), align=4)

    return types.void(source, types.intp, types.intp, target, types.intp, types.intp), generate
