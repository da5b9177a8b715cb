"""Defines the Triton kernels of a stage, and the helpers that the stage's own code calls."""

# mypy: disable-error-code="no-untyped-def, untyped-decorator"
# Triton reads annotations as its own types, so run-time arguments have none.

import triton
import triton.language as tl

from optim.backends import table
from optim.engine import packing
from optim.engine.program import SIGNALS
from optim.rules import grains

CHUNK = 2048
BLOCK = tl.constexpr(CHUNK)
SIZE, ROWS, COLUMNS = map(tl.constexpr, (table.SIZE, table.ROWS, table.COLUMNS))
GROUP = tl.constexpr(table.GROUP)
EACH_ROW, EACH_COLUMN = map(tl.constexpr, (grains.EACH_ROW, grains.EACH_COLUMN))
FIRST_CHUNK, CHUNKS, ACTIVE = map(tl.constexpr, (table.FIRST_CHUNK, table.CHUNKS, table.ACTIVE))
ADDRESSES, FOUND_INF = map(tl.constexpr, (table.ADDRESSES, SIGNALS.index("found_inf")))
SHARING, SCALES = map(tl.constexpr, (packing.GROUP, CHUNK // packing.GROUP))
ALONG, ONWARD = map(tl.constexpr, (packing.ALONG, packing.ONWARD))


@triton.jit
def prepare(
    rows,
    numbers,  # each group's options: Triton's launcher keeps the name `options` for itself
    signals,
    sums,
    coefficients,
    CODE: tl.constexpr,
    ROW_WIDTH: tl.constexpr,
    OPTION_WIDTH: tl.constexpr,
    SUM_WIDTH: tl.constexpr,
    COEFFICIENT_WIDTH: tl.constexpr,
):
    """Work out each tensor's coefficients, with one Triton program per tensor."""
    tensor = tl.program_id(0)
    row = rows + tensor * ROW_WIDTH
    if (tl.load(row + ACTIVE) != 0) & (tl.load(signals + FOUND_INF) == 0):
        CODE(
            row,
            numbers + tl.load(row + GROUP) * OPTION_WIDTH,
            signals,
            sums + tl.load(row + FIRST_CHUNK) * SUM_WIDTH,
            coefficients + tensor * COEFFICIENT_WIDTH,
        )


@triton.jit
def sweep(
    rows,
    owners,
    signals,
    sums,
    coefficients,
    CODE: tl.constexpr,
    ROW_WIDTH: tl.constexpr,
    BUFFERS: tl.constexpr,
    GRAIN: tl.constexpr,
    SUM_WIDTH: tl.constexpr,
    COEFFICIENT_WIDTH: tl.constexpr,
):
    """Update the elements, or the rows or columns, with one Triton program per chunk."""
    chunk = tl.program_id(0).to(tl.int64)
    tensor = tl.load(owners + chunk)
    row = rows + tensor * ROW_WIDTH
    if (tl.load(row + ACTIVE) != 0) & (tl.load(signals + FOUND_INF) == 0):
        start = (chunk - tl.load(row + FIRST_CHUNK)) * BLOCK
        left = tl.load(row + SIZE) - start
        if GRAIN != 0:
            start, last = owned(row, start, GRAIN, BLOCK)
            left = last - start
        low_bits = tl.load(row + ADDRESSES)
        for buffer in tl.static_range(1, BUFFERS):
            low_bits |= tl.load(row + ADDRESSES + buffer)
        own_coefficients = coefficients + tensor * COEFFICIENT_WIDTH
        # Only whole, aligned chunks can be moved 128 bits at a time.
        if (left >= BLOCK) & (low_bits % 16 == 0):
            CODE(row, own_coefficients, sums + chunk * SUM_WIDTH, start, left, True)
        elif left > 0:
            CODE(row, own_coefficients, sums + chunk * SUM_WIDTH, start, left, False)


@triton.jit
def average(
    rows,
    owners,
    signals,
    sums,
    coefficients,
    CODE: tl.constexpr,
    ROW_WIDTH: tl.constexpr,
    COEFFICIENT_WIDTH: tl.constexpr,
    GRAIN: tl.constexpr,
    COARSE: tl.constexpr,
    TARGET: tl.constexpr,
):
    """Work out the means that fall to each chunk. One program takes a mean from start to end."""
    chunk = tl.program_id(0).to(tl.int64)
    tensor = tl.load(owners + chunk)
    row = rows + tensor * ROW_WIDTH
    if (tl.load(row + ACTIVE) != 0) & (tl.load(signals + FOUND_INF) == 0):
        start = (chunk - tl.load(row + FIRST_CHUNK)) * BLOCK
        own = coefficients + tensor * COEFFICIENT_WIDTH
        means = tl.load(row + TARGET).to(tl.pointer_type(coefficients.dtype.element_ty))
        length = covered(row, COARSE - GRAIN)
        if length <= 16:
            average_in_tiles(row, own, means, start, length, CODE, COARSE, 512)
        elif COARSE == EACH_COLUMN:
            average_in_tiles(row, own, means, start, length, CODE, COARSE, 32)
        else:
            average_in_tiles(row, own, means, start, length, CODE, COARSE, 8)


@triton.jit
def average_in_tiles(
    row, own, means, start, length, CODE: tl.constexpr, COARSE: tl.constexpr, MEANS: tl.constexpr
):
    """Take `MEANS` means at a time, in a tile whose neighbouring lanes are neighbours in memory."""
    TERMS: tl.constexpr = BLOCK // MEANS
    lanes = tl.arange(0, BLOCK)
    if COARSE == EACH_COLUMN:
        mean, term, inner = lanes % MEANS, lanes // MEANS, tl.load(row + COLUMNS)
    else:
        mean, term, inner = lanes // TERMS, lanes % TERMS, 1
    first, last = owned(row, start, COARSE, MEANS)
    while first < last:
        begin = (first + mean) // inner * length * inner + (first + mean) % inner
        running = tl.zeros((BLOCK,), means.dtype.element_ty)
        done = tl.zeros((), tl.int64)
        while done < length:
            inside = (first + mean < last) & (done + term < length)
            running += tl.where(inside, CODE(row, own, begin + (done + term) * inner, inside), 0)
            done += TERMS
        if COARSE == EACH_COLUMN:
            sums = tl.sum(tl.reshape(running, (TERMS, MEANS)), 0)
        else:
            sums = tl.sum(tl.reshape(running, (MEANS, TERMS)), 1)
        at = first + tl.arange(0, MEANS)
        tl.store(means + at, sums / length.to(sums.dtype), at < last)
        first += MEANS


@triton.jit
def covered(row, GRAIN: tl.constexpr):
    """Count the elements that share one number of this grain."""
    count = tl.full((), 1, tl.int64)
    if GRAIN != EACH_COLUMN:
        count *= tl.load(row + COLUMNS)
    if GRAIN != EACH_ROW:
        count *= tl.load(row + ROWS)
    return count


@triton.jit
def owned(row, start, GRAIN: tl.constexpr, UNIT: tl.constexpr):
    """Return the items of this grain that fall to the chunk at `start`, in whole units."""
    each = covered(row, GRAIN)
    first, last = tl.cdiv(start, each * UNIT) * UNIT, tl.cdiv(start + BLOCK, each * UNIT) * UNIT
    return first, tl.minimum(last, tl.load(row + SIZE) // each)


@triton.jit
def coarser(row, at, FINE: tl.constexpr, COARSE: tl.constexpr):
    """Find the item of the coarser grain that each of these belongs to."""
    if COARSE == EACH_COLUMN:
        columns = tl.load(row + COLUMNS)
        found = at // (tl.load(row + ROWS) * columns) * columns + at % columns
    else:
        found = at // covered(row, COARSE - FINE)
    return found


@triton.jit
def gather(cell, at, inside, STORED: tl.constexpr):
    return tl.load(tl.load(cell).to(tl.pointer_type(STORED)) + at, inside, 0)


@triton.jit
def pointers(cell, start, STORED: tl.constexpr, WHOLE: tl.constexpr):
    first = tl.load(cell).to(tl.pointer_type(STORED)) + start
    if WHOLE:
        first = tl.multiple_of(first, 16)
    return first + tl.arange(0, BLOCK)


@triton.jit
def load(cell, start, left, STORED: tl.constexpr, WHOLE: tl.constexpr):
    at = pointers(cell, start, STORED, WHOLE)
    return tl.load(at) if WHOLE else tl.load(at, tl.arange(0, BLOCK) < left, 0)


@triton.jit
def store(cell, start, left, value, WHOLE: tl.constexpr):
    at = pointers(cell, start, value.dtype, WHOLE)
    if WHOLE:
        tl.store(at, value)
    else:
        tl.store(at, value, tl.arange(0, BLOCK) < left)


@triton.jit
def to_bfloat16_bits(value):
    """Round to bfloat16 in integers, since Triton's interpreter does not round to nearest even."""
    bits = value.to(tl.float32).to(tl.uint32, bitcast=True)
    nearest_even = (bits + 0x7FFF + ((bits >> 16) & 1)) >> 16
    return tl.where(value != value, 0x7FC0, nearest_even).to(tl.uint16)


@triton.jit
def from_bfloat16_bits(bits):
    return (bits.to(tl.uint32) << 16).to(tl.float32, bitcast=True)


@triton.jit
def noise(start, count):
    first = (start * ALONG + count.to(tl.int64) * ONWARD).to(tl.uint32)
    bits = first + tl.arange(0, BLOCK).to(tl.uint32) * ALONG
    return (bits >> 16).to(tl.float32) * (1 / 65536)


@triton.jit
def dithered_bfloat16_bits(value, dither):
    bits = value.to(tl.float32).to(tl.uint32, bitcast=True) + (dither * 65536).to(tl.uint32)
    return tl.where(value != value, 0x7FC0, bits >> 16).to(tl.uint16)


@triton.jit
def largest(value, left):
    """Return the largest element of each group that shares a scale."""
    inside = tl.where(tl.arange(0, BLOCK) < left, value, float("-inf"))
    return tl.max(tl.reshape(inside, (SCALES, SHARING)), 1)


@triton.jit
def spread(scales):
    return tl.reshape(tl.broadcast_to(scales[:, None], (SCALES, SHARING)), (BLOCK,))


@triton.jit
def scale_pointers(cell, start):
    return tl.load(cell).to(tl.pointer_type(tl.float32)) + start // SHARING + tl.arange(0, SCALES)


@triton.jit
def load_scales(cell, start, left):
    return spread(tl.load(scale_pointers(cell, start), tl.arange(0, SCALES) * SHARING < left, 0))


@triton.jit
def store_scales(cell, start, left, value):
    scales = largest(value, BLOCK).to(tl.float32)
    tl.store(scale_pointers(cell, start), scales, tl.arange(0, SCALES) * SHARING < left)


@triton.jit
def total(row, sums, SUM_WIDTH: tl.constexpr):
    """Add up the sums of a tensor's chunks, in a fixed order."""
    chunks = tl.load(row + CHUNKS)
    running = tl.zeros((256,), tl.float64)
    done = tl.zeros((), tl.int64)
    while done < chunks:
        at = done + tl.arange(0, 256)
        running += tl.load(sums + at * SUM_WIDTH, at < chunks, 0)
        done += 256
    return tl.sum(running)


@triton.jit
def counter(cell, STORED: tl.constexpr):
    return tl.load(cell).to(tl.pointer_type(STORED))


@triton.jit
def power(base, exponent):
    """Compute C's `pow`, which Triton's interpreter lacks."""
    size = tl.exp(exponent * tl.log(tl.abs(base)))
    signed = tl.where(tl.floor(exponent * 0.5) * 2 == exponent, size, -size)
    of_negative = tl.where(tl.floor(exponent) == exponent, signed, float("nan"))
    result = tl.where(base < 0, of_negative, size)
    return tl.where(exponent == 0, 1, tl.where(base == 1, 1, result))
