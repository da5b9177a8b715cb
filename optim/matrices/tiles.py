"""Defines the kernel that multiplies float32 matrices on x86, a tile of sums at a time.

The right factor is copied in panels of columns, which stay in the first cache while the left
one's rows pass them. Addresses and steps count bytes. Masks keep every access inside the
matrices. Numba's cache notices edits to this file alone.
"""

from collections.abc import Callable, Iterator
from functools import reduce
from typing import Any

from llvmlite import binding, ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from optim.backends.cpu_kernels import take_ticket
from optim.matrices.products import LONGEST_RUN

LANES, FLOAT_BYTES = 16, 4
LINE = LANES * FLOAT_BYTES
IS_WIDE = bool(binding.get_host_cpu_features().get("avx512f"))
# The rows of a tile that is 1, 2, ... vectors wide, such that its sums fit in the registers.
HEIGHTS = (8, 8, 8, 4) if IS_WIDE else (6,)
VECTORS = len(HEIGHTS)  # in a panel's row, at most
PANEL_STEP = VECTORS * LINE
# A job is these whole numbers. Each matrix has an address and three steps, as in `products`.
_, THREADS, COUNT, ROWS, DEPTH, COLUMNS, RUN, IS_SYMMETRIC, FACTORS = range(9)
LEFT, RIGHT, OUTPUT, ADDEND = range(9, 25, 4)

WORD, INDEX, FLOAT = ir.IntType(64), ir.IntType(32), ir.FloatType()
VECTOR, MASK = ir.VectorType(FLOAT, LANES), ir.VectorType(ir.IntType(1), LANES)
ZERO, FULL = VECTOR([0.0] * LANES), MASK([1] * LANES)


class Writer:
    """Writes instructions on vectors of sixteen floats."""

    def __init__(self, builder: Any) -> None:
        self.builder = builder

    def offset(self, start: Any, step: Any, count: Any) -> Any:
        step, count = (WORD(x) if isinstance(x, int) else x for x in (step, count))
        return self.builder.add(start, self.builder.mul(step, count))

    def call(self, name: str, result: Any, *args: Any) -> Any:
        kind = ir.FunctionType(result, [arg.type for arg in args])
        function = cgutils.get_or_insert_function(self.builder.module, kind, name)
        return self.builder.call(function, args)

    def spread(self, value: Any) -> Any:
        empty = ir.VectorType(value.type, LANES)(ir.Undefined)
        first = self.builder.insert_element(empty, value, INDEX(0))
        return self.builder.shuffle_vector(first, first, ir.VectorType(INDEX, LANES)(None))

    def mask(self, count: Any, skipped: int = 0) -> Any:
        """Select the lanes that are among the first `count` floats, after `skipped` of them."""
        lanes = ir.VectorType(INDEX, LANES)([*range(skipped, skipped + LANES)])
        return self.builder.icmp_signed("<", lanes, self.spread(self.builder.trunc(count, INDEX)))

    def number(self, address: Any) -> Any:
        pointer = self.builder.inttoptr(address, FLOAT.as_pointer())
        return self.spread(self.builder.load(pointer, typ=FLOAT))

    def load(self, address: Any, mask: Any = FULL) -> Any:
        pointer = self.builder.inttoptr(address, VECTOR.as_pointer())
        return self.call("llvm.masked.load.v16f32.p0", VECTOR, pointer, INDEX(4), mask, ZERO)

    def store(self, address: Any, value: Any, mask: Any = FULL) -> None:
        pointer = self.builder.inttoptr(address, VECTOR.as_pointer())
        self.call("llvm.masked.store.v16f32.p0", ir.VoidType(), value, pointer, INDEX(4), mask)

    def cases(self, *counts: Any) -> Iterator[tuple[Any, ...]]:
        """Yield the counts in one branch, and in another as constants if each fills a vector.

        AVX2's masks are slow, and LLVM drops those that it knows to be full.
        """
        if IS_WIDE:
            yield counts
            return
        fills = [self.builder.icmp_signed(">=", count, WORD(LANES)) for count in counts]
        with self.builder.if_else(reduce(self.builder.and_, fills), likely=True) as (full, partial):
            with full:
                yield (WORD(LANES),) * len(counts)
            with partial:
                yield counts

    def multiply_add(self, a: Any, b: Any, addend: Any) -> Any:
        return self.call("llvm.fmuladd.v16f32", VECTOR, a, b, addend)

    def clamped(self, index: int, count: Any) -> Any:
        """Return the index, or the last one if there are only `count`."""
        return self.call("llvm.smin.i64", WORD, WORD(index), self.builder.sub(count, WORD(1)))


def _instructions(write: Callable[..., Any], count: int) -> Any:
    """Make a function of `count` whole numbers that Numba can call, from one that writes it."""

    def typed(_context: Any, arguments: Any) -> Any:
        def generate(_context: Any, builder: Any, _signature: Any, args: Any) -> Any:
            result = write(Writer(builder), *cgutils.unpack_tuple(builder, args[0], count))
            return WORD(0) if result is None else result

        return types.int64(types.UniTuple(types.int64, count)), generate

    return intrinsic(typed)


def _reserve(w: Writer, _: Any) -> Any:
    panel = cgutils.alloca_once(w.builder, VECTOR, size=LONGEST_RUN * VECTORS)
    return w.builder.ptrtoint(panel, WORD)


def _copy(w: Writer, source: Any, target: Any, count: Any) -> None:
    """Copy up to sixteen floats, and fill the rest with zeros."""
    for (width,) in w.cases(count):
        w.store(target, w.load(source, w.mask(width)))


def _turn(w: Writer, source: Any, step: Any, target: Any, to_step: Any, *shape: Any) -> None:
    """Transpose a block of up to sixteen rows and columns."""
    indices = ir.VectorType(INDEX, LANES)
    for rows, columns in w.cases(*shape):
        lines = [
            w.load(w.offset(source, step, w.clamped(row, rows)), w.mask(columns))
            for row in range(LANES)
        ]
        for bit in (1, 2, 4, 8):  # each round swaps one bit of the row's index with the column's
            picks = [
                [i & ~bit | own | bool(i & bit) * LANES for i in range(LANES)] for own in (0, bit)
            ]
            for row in (row for row in range(LANES) if not row & bit):
                pair = lines[row], lines[row | bit]
                lines[row], lines[row | bit] = (
                    w.builder.shuffle_vector(*pair, indices(pick)) for pick in picks
                )
        for column in reversed(range(LANES)):  # so that the true last one overwrites the spare ones
            to = w.offset(target, to_step, w.clamped(column, columns))
            w.store(to, lines[column], w.mask(rows))


def _tile(w: Writer, height: int, vectors: int, *arguments: Any) -> None:
    """Add a run of terms to `height` rows of `vectors` vectors."""
    left, row_step, term_step, panel, terms, rows, columns, *results = arguments
    output, output_step, addend, addend_step, factors = results
    builder, places = w.builder, [(r, v) for r in range(height) for v in range(vectors)]
    lines = [w.clamped(row, rows) for row in range(height)]  # spare rows repeat the last
    starts = [w.offset(left, row_step, line) for line in lines]
    sums = {place: cgutils.alloca_once_value(builder, ZERO) for place in places}
    with cgutils.for_range(builder, terms) as loop:
        panel_row = w.offset(panel, PANEL_STEP, loop.index)
        right = [w.load(w.offset(panel_row, LINE, v)) for v in range(vectors)]
        for row, start in enumerate(starts):
            factor = w.number(w.offset(start, term_step, loop.index))
            for v in range(vectors):
                total = sums[row, v]
                builder.store(w.multiply_add(factor, right[v], builder.load(total)), total)

    def address(matrix: Any, step: Any, row: int, v: int) -> Any:
        return w.offset(w.offset(matrix, step, lines[row]), LINE, v)

    alpha, beta = (w.number(w.offset(factors, FLOAT_BYTES, i)) for i in range(2))
    for total in sums.values():
        builder.store(builder.fmul(alpha, builder.load(total)), total)
    for (width,) in w.cases(columns):
        masks = [w.mask(width, v * LANES) for v in range(vectors)]
        with builder.if_then(builder.icmp_signed("!=", addend, WORD(0))):
            for (row, v), total in sums.items():
                added = w.load(address(addend, addend_step, row, v), masks[v])
                builder.store(w.multiply_add(beta, added, builder.load(total)), total)
        for (row, v), total in sums.items():
            w.store(address(output, output_step, row, v), builder.load(total), masks[v])


def _fitting_tile(w: Writer, *arguments: Any) -> Any:
    """Work on the narrowest tile that holds the columns, and return its height."""
    builder, columns = w.builder, arguments[6]
    needed = builder.udiv(builder.add(columns, WORD(LANES - 1)), WORD(LANES))
    done = cgutils.alloca_once_value(builder, WORD(HEIGHTS[-1]))
    for vectors, height in enumerate(HEIGHTS, 1):
        with builder.if_then(builder.icmp_signed("==", needed, WORD(vectors))):
            _tile(w, height, vectors, *arguments)
            builder.store(WORD(height), done)
    return builder.load(done)


reserve, copy, turn = _instructions(_reserve, 1), _instructions(_copy, 3), _instructions(_turn, 6)
tile = _instructions(_fitting_tile, 12)


def multiply(job: Any) -> None:
    """Runs on every thread, each of which takes a panel's share of rows until none is left."""
    rows, depth, columns, is_symmetric = job[ROWS], job[DEPTH], job[COLUMNS], job[IS_SYMMETRIC]
    panels = -(-columns // (VECTORS * LANES))
    width = -(-columns // (panels * LANES)) * LANES
    strips = job[COUNT] * panels
    is_even = strips % job[THREADS] == 0 or strips >= 4 * job[THREADS]
    parts = 1 if is_even else job[THREADS]
    panel, output_step = reserve((0,)), job[OUTPUT + 2]
    while True:
        ticket = take_ticket(job)
        if ticket >= strips * parts:
            return
        matrix, first = ticket // parts // panels, ticket // parts % panels * width
        left, right = job[LEFT] + matrix * job[LEFT + 1], job[RIGHT] + matrix * job[RIGHT + 1]
        output = job[OUTPUT] + matrix * job[OUTPUT + 1]
        addend = job[ADDEND] + matrix * job[ADDEND + 1]
        wide = min(width, columns - first)
        top = first if is_symmetric else 0
        share = -(-(rows - top) // (parts * LANES)) * LANES
        top += ticket % parts * share
        bottom = min(top + share, rows)
        if top >= bottom:
            continue

        for start in range(0, depth, job[RUN]):
            terms = min(job[RUN], depth - start)
            corner = right + start * job[RIGHT + 2] + first * job[RIGHT + 3]
            if job[RIGHT + 3] == FLOAT_BYTES:
                for term in range(terms):
                    source, target = corner + term * job[RIGHT + 2], panel + term * PANEL_STEP
                    for at in range(0, wide, LANES):
                        copy((source + at * FLOAT_BYTES, target + at * FLOAT_BYTES, wide - at))
            else:
                for at in range(0, wide, LANES):
                    for term in range(0, terms, LANES):
                        source = corner + at * job[RIGHT + 3] + term * FLOAT_BYTES
                        target = panel + term * PANEL_STEP + at * FLOAT_BYTES
                        turn((source, job[RIGHT + 3], target, PANEL_STEP, wide - at, terms - term))
            row = top
            while row < bottom:
                needed = min(wide, (row - first) // LANES * LANES + LANES) if is_symmetric else wide
                to = output + row * output_step + first * FLOAT_BYTES
                if start:  # the later runs add to the output, with the second pair of factors
                    added = to, output_step, job[FACTORS] + 2 * FLOAT_BYTES
                else:
                    place = addend + row * job[ADDEND + 2] + first * FLOAT_BYTES
                    added = place if addend else 0, job[ADDEND + 2], job[FACTORS]
                source = left + row * job[LEFT + 2] + start * job[LEFT + 3]
                factors = source, job[LEFT + 2], job[LEFT + 3], panel, terms
                arguments = factors + (bottom - row, needed, to, output_step) + added  # noqa: RUF005
                row += tile(arguments)

        if not is_symmetric:
            continue
        for row in range(top, bottom, LANES):
            for column in range(first, min(first + wide, row), LANES):
                source = output + row * output_step + column * FLOAT_BYTES
                target = output + column * output_step + row * FLOAT_BYTES
                turn((source, output_step, target, output_step, rows - row, LANES))
