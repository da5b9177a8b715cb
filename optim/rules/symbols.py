"""Defines the functions that rules are written in, besides Python's operators."""

from contextvars import ContextVar
from typing import NamedTuple

from optim.rules.grains import EACH_COLUMN, EACH_ROW
from optim.rules.values import Operand as Operand
from optim.rules.values import Value as Value
from optim.rules.values import apply, as_number, kind_of_result
from optim.rules.values import where as where

# A tensor's elements, and its shape as a matrix whose rows are its first dimension.
SIZE, ROWS, COLUMNS = (Value("shape", (), name) for name in ("size", "rows", "columns"))
model_totals: ContextVar[list[Value]] = ContextVar("model_totals")  # those of this call of `update`


class MatrixWork(NamedTuple):
    """Work on whole tensors, which torch does between two passes."""

    name: str  # of its function in optim.matrices
    dtype: str | None = None  # of its operand and result, if not that of the state
    reads_device: bool = False  # so it waits for the device, and no CUDA graph can replay it

    def __call__(self, x: Value) -> Value:
        return Value("matrix", (as_number(x, per_element=True),), self, per_element=True)


orthogonalized = MatrixWork("orthogonalize", "bfloat16")  # the nearest orthogonal matrix, roughly


def sqrt(x: Operand) -> Value:
    return apply("sqrt", x)


def exp(x: Operand) -> Value:
    return apply("exp", x)


def log(x: Operand) -> Value:
    return apply("log", x)


def less(a: Operand, b: Operand) -> Value:
    return apply("less", a, b)


def differs(a: Operand, b: Operand) -> Value:
    return apply("differs", a, b)


def rounded(x: Value, dtype: str) -> Value:
    """Round to the nearest number that the narrower `dtype` can hold."""
    return apply("rounded", x, detail=dtype)


def total(x: Value) -> Value:
    """Sum over the whole tensor, which costs the step another pass."""
    result, (_, grain) = Value("sum", (as_number(x, per_element=True),)), kind_of_result(x)
    for shared, length in (EACH_ROW, COLUMNS), (EACH_COLUMN, ROWS):
        if grain & shared:  # a row's or a column's number counts once
            result /= at_least(length, 1)
    return result


def mean(x: Value) -> Value:
    return total(as_number(x, per_element=True)) / SIZE


def row_mean(x: Value) -> Value:
    """Average along each row, which gives a number for each row."""
    return _average(x, EACH_ROW)


def column_mean(x: Value) -> Value:
    """Average down each column, which gives a number for each column."""
    return _average(x, EACH_COLUMN)


def _average(x: Value, shared: int) -> Value:
    x = as_number(x, per_element=False)
    if not x.per_element or x.grain & shared:
        return x
    return Value("average", (x,), None, per_element=True, grain=x.grain | shared)


def model_total(x: Operand) -> Value:
    """Sum over all of the optimizer's tensors that have a gradient: their elements, or a number."""
    part, calls = as_number(x, per_element=False), model_totals.get()
    calls.append(Value("model_sum", (total(part) if part.per_element else part,), len(calls)))
    return calls[-1]


def sum_of_squares(x: Value) -> Value:
    return total(x * x)


def norm(x: Value) -> Value:
    return sqrt(sum_of_squares(x))


def at_least(x: Operand, bound: Operand) -> Value:
    return where(less(x, bound), bound, x)


def at_most(x: Operand, bound: Operand) -> Value:
    return where(less(bound, x), bound, x)


def maximum(a: Operand, b: Operand) -> Value:
    """Return the larger of the two, or NaN if either is NaN."""
    return where(differs(b, b), b, at_least(a, b))


def minimum(a: Operand, b: Operand) -> Value:
    """Return the smaller of the two, or NaN if either is NaN."""
    return where(differs(b, b), b, at_most(a, b))


def sign(x: Value) -> Value:
    """Return 1, −1 or 0. NaN gives 0, as in `torch.sign`."""
    return where(x > 0, 1, where(x < 0, -1, 0))


def lerp(start: Value, end: Value, weight: Operand) -> Value:
    """Interpolate from the nearer end, like `torch.lerp`, so that weights 0 and 1 are exact."""
    near_start = less(weight, 0.5)
    return where(near_start, start, end) + where(near_start, weight, weight - 1) * (end - start)


def plus_decay(g: Value, w: Value, weight_decay: Operand) -> Value:
    """Add weight decay to the gradient. With none, an infinite weight does not make it NaN."""
    return where(differs(weight_decay, 0), g + weight_decay * w, g)
