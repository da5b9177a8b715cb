"""Self-attention over short sequences, whose small products torch's library does slowly.

Sixteen queries lie across the lanes, so the softmax over the keys needs no sum across lanes. The
backward pass computes the weights again, so that nothing of their size is kept.
"""

import math
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numba import prange
from torch import Tensor
from torch.nn import functional

from workers.training.cpu.kernels import Kernel, threaded
from workers.training.cpu.lanes import (
    BLOCK,
    LANES,
    VECTOR,
    if_above,
    lanes,
    load,
    multiply_add,
    operation,
    splat,
    store,
    transpose_block,
)
from workers.training.cpu.panels import aligned
from workers.training.cpu.products import takes_kernels
from workers.training.precision import in_second_order_pass

LONGEST = 256  # positions, up to which it was measured to gain
LANE_NUMBERS = np.arange(LANES, dtype=np.float32)
# These functions cannot allocate, as counting references to arrays would take as long as the sums.
inlined: Callable[[Kernel], Kernel] = numba.njit(forceinline=True, error_model="numpy", _nrt=False)


def attend(packed: Tensor, heads: int, causal: bool) -> Tensor:
    """Attend, given each position's queries, keys and values, side by side in that order."""
    parts = torch.unflatten(packed, 2, (3, heads, -1))
    length, size = parts.shape[1], parts.shape[4]
    fits = length % LANES == size % LANES == 0 and length <= LONGEST
    if fits and takes_kernels(packed) and not in_second_order_pass.get():
        output: Tensor = _Attention.apply(parts.contiguous(), causal)
        return output.flatten(2)
    queries, keys, values = (part.transpose(1, 2) for part in parts.unbind(2))
    output = functional.scaled_dot_product_attention(queries, keys, values, is_causal=causal)
    return output.transpose(1, 2).flatten(2)


class _Attention(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, parts: Tensor, causal: bool) -> Tensor:
        context.save_for_backward(parts)
        context.causal = causal
        output = parts.new_empty(parts[:, :, 0].shape)
        _forward(parts.flatten(1), output.flatten(1), tuple(parts.shape[1:]), causal)
        return output

    @staticmethod
    @torch.autograd.function.once_differentiable
    def backward(context: Any, d_output: Tensor) -> tuple[Tensor, None]:
        (parts,) = context.saved_tensors
        d_parts = torch.empty_like(parts)
        rows = (x.flatten(1) for x in (parts, d_output.contiguous(), d_parts))
        _backward(*rows, tuple(parts.shape[1:]), context.causal)
        return d_parts, None


@operation
def _power_of_two(_typing: Any, exponent: Any) -> Any:
    """Raise 2 to powers of 0 or less, to a relative 2e-7. Below −100 the result is 0."""
    integers = ir.VectorType(ir.IntType(32), LANES)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        # Adding this leaves the nearest whole number, as a biased exponent, in the lowest bits.
        shift = VECTOR([1.5 * 2**23 + 127] * LANES)
        shifted = builder.fadd(args[0], shift)
        rest = builder.fsub(args[0], builder.fsub(shifted, shift))
        series = VECTOR([0.0] * LANES)
        for power in reversed(range(7)):
            term = VECTOR([math.log(2) ** power / math.factorial(power)] * LANES)
            series = builder.fadd(builder.fmul(series, rest), term)
        whole = builder.shl(builder.bitcast(shifted, integers), integers([23] * LANES))
        result = builder.fmul(series, builder.bitcast(whole, VECTOR))
        is_tiny = builder.fcmp_ordered("<", args[0], VECTOR([-100.0] * LANES))
        return builder.select(is_tiny, VECTOR([0.0] * LANES), result)

    return lanes(lanes), generate


@operation
def _reciprocal(_typing: Any, value: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.fdiv(VECTOR([1.0] * LANES), args[0])

    return lanes(lanes), generate


@inlined
def _multiply(left: Any, right: Any, output: Any, shape: Any, adds: bool) -> None:
    """Multiply, in blocks of eight rows and sixteen columns.

    A matrix is a flat array, a start and the step between rows. `left` has a step for columns too.
    """
    (a, a_start, a_row, a_term), (b, b_start, b_step), (out, start, step) = left, right, output
    rows, terms, columns = shape
    for column in range(0, columns, LANES):
        for row in range(0, rows, 8):
            s0 = s1 = s2 = s3 = s4 = s5 = s6 = s7 = splat(0)
            for term in range(terms):
                x, at = load(b, b_start + term * b_step + column), a_start + term * a_term
                at += row * a_row
                s0 = multiply_add(splat(a[np.uintp(at)]), x, s0)
                s1 = multiply_add(splat(a[np.uintp(at + a_row)]), x, s1)
                s2 = multiply_add(splat(a[np.uintp(at + 2 * a_row)]), x, s2)
                s3 = multiply_add(splat(a[np.uintp(at + 3 * a_row)]), x, s3)
                s4 = multiply_add(splat(a[np.uintp(at + 4 * a_row)]), x, s4)
                s5 = multiply_add(splat(a[np.uintp(at + 5 * a_row)]), x, s5)
                s6 = multiply_add(splat(a[np.uintp(at + 6 * a_row)]), x, s6)
                s7 = multiply_add(splat(a[np.uintp(at + 7 * a_row)]), x, s7)
            sums = s0, s1, s2, s3, s4, s5, s6, s7
            for index in range(8):
                to = start + (row + index) * step + column
                so_far = load(out, to) if adds else splat(0)
                store(out, to, multiply_add(splat(1), sums[index], so_far))


@inlined
def _dots(keys: Any, queries: Any, count: int, size: int, turned: Any, output: Any) -> None:
    """Fill `output` with a row for each of `count` keys: its products with sixteen queries."""
    source, start, step = queries
    for row in range(0, LANES, BLOCK):
        for column in range(0, size, BLOCK):
            corner = start + row * step + column
            transpose_block(source, corner, step, turned, column * LANES + row, LANES)
    rows = keys[0], keys[1], keys[2], 1
    _multiply(rows, (turned, 0, LANES), (output, 0, LANES), (count, size, LANES), False)


@inlined
def _softmax(scores: Any, count: int, size: int, causal: bool) -> None:
    """Turn the dot products into weights. If `causal`, the last sixteen keys are the queries'."""
    one, zero, largest, total = splat(1), splat(0), splat(-np.inf), splat(0)
    if causal:
        for key in range(LANES):
            at, query = (count - LANES + key) * LANES, load(LANE_NUMBERS, 0)
            store(scores, at, if_above(splat(key), query, splat(-np.inf), load(scores, at)))
    for at in range(0, count * LANES, LANES):
        largest = if_above(load(scores, at), largest, load(scores, at), largest)
    scale = splat(1 / (math.log(2) * math.sqrt(size)))
    for at in range(0, count * LANES, LANES):
        below = multiply_add(splat(-1), largest, load(scores, at))
        weight = _power_of_two(multiply_add(below, scale, zero))
        store(scores, at, weight)
        total = multiply_add(one, weight, total)
    share = _reciprocal(total)
    for at in range(0, count * LANES, LANES):
        store(scores, at, multiply_add(load(scores, at), share, zero))


@inlined
def _through_softmax(weights: Any, gradient: Any, count: int, size: int) -> None:
    """Turn the weights' gradient into the dot products'."""
    zero, mean, scale = splat(0), splat(0), splat(1 / math.sqrt(size))
    for at in range(0, count * LANES, LANES):
        mean = multiply_add(load(weights, at), load(gradient, at), mean)
    for at in range(0, count * LANES, LANES):
        excess = multiply_add(splat(-1), mean, load(gradient, at))
        store(
            gradient, at, multiply_add(multiply_add(load(weights, at), scale, zero), excess, zero)
        )


@inlined
def _forward_one(x: Any, output: Any, shape: Any, causal: bool, spare: Any) -> None:
    (length, _, heads, size), (turned, weights) = shape, spare
    width, step = heads * size, 3 * heads * size
    for head in range(0, width, size):
        keys, values = (x, head + width, step), (x, head + 2 * width, step)
        for first in range(0, length, LANES):
            count = first + LANES if causal else length
            _dots(keys, (x, head + first * step, step), count, size, turned, weights)
            _softmax(weights, count, size, causal)
            target = output, head + first * width, width
            _multiply((weights, 0, 1, LANES), values, target, (LANES, count, size), False)


@inlined
def _backward_one(x: Any, dy: Any, dx: Any, shape: Any, causal: bool, spare: Any) -> None:
    (length, _, heads, size), (turned, weights, d_dots) = shape, spare
    width, step = heads * size, 3 * heads * size
    for at in range(0, len(dx), LANES):
        store(dx, at, splat(0))
    for head in range(0, width, size):
        keys, values = (x, head + width, step), (x, head + 2 * width, step)
        d_keys, d_values = (dx, head + width, step), (dx, head + 2 * width, step)
        for first in range(0, length, LANES):
            count = first + LANES if causal else length
            queries, d_queries = (x, head + first * step, step), (dx, head + first * step, step)
            d_attended = dy, head + first * width, width
            _dots(keys, queries, count, size, turned, weights)
            _softmax(weights, count, size, causal)
            _dots(values, d_attended, count, size, turned, d_dots)
            _through_softmax(weights, d_dots, count, size)
            _multiply((d_dots, 0, 1, LANES), keys, d_queries, (LANES, count, size), False)
            _multiply((d_dots, 0, LANES, 1), queries, d_keys, (count, LANES, size), True)
            _multiply((weights, 0, LANES, 1), d_attended, d_values, (count, LANES, size), True)


@threaded
def _forward(parts: Any, output: Any, shape: Any, causal: bool) -> None:
    length, _, heads, size = shape
    for example in prange(len(parts)):
        spare = aligned(size * LANES), aligned(length * LANES)
        _forward_one(parts[example], output[example], (length, 3, heads, size), causal, spare)


@threaded
def _backward(parts: Any, d_output: Any, d_parts: Any, shape: Any, causal: bool) -> None:
    length, _, heads, size = shape
    for example in prange(len(parts)):
        spare = aligned(size * LANES), aligned(length * LANES), aligned(length * LANES)
        rows = parts[example], d_output[example], d_parts[example]
        _backward_one(rows[0], rows[1], rows[2], (length, 3, heads, size), causal, spare)
