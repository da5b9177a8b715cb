"""The arithmetic that rules are written in.

A rule runs once, on symbols, and each back end replays what it did. As in torch, a value is
either one double-precision number for the whole tensor (a hyperparameter, a step count, a norm)
or one number per element, and the first kind is rounded only where it meets the second.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import TypeAlias

Operand: TypeAlias = "Value | float"


@dataclass(frozen=True, eq=False)
class Value:
    op: str
    args: tuple[Value, ...] = ()
    detail: str | float | None = None
    per_element: bool = False

    def __add__(self, other: Operand) -> Value:
        return apply("add", self, other)

    def __radd__(self, other: float) -> Value:
        return apply("add", other, self)

    def __sub__(self, other: Operand) -> Value:
        return apply("sub", self, other)

    def __rsub__(self, other: float) -> Value:
        return apply("sub", other, self)

    def __mul__(self, other: Operand) -> Value:
        return apply("mul", self, other)

    def __rmul__(self, other: float) -> Value:
        return apply("mul", other, self)

    def __truediv__(self, other: Operand) -> Value:
        if self.per_element and not _per_element(other):
            return self * (1 / other)  # the divider is the busiest unit of most kernels
        return apply("div", self, other)

    def __rtruediv__(self, other: float) -> Value:
        return apply("div", other, self)

    def __pow__(self, other: Operand) -> Value:
        return apply("pow", self, other)

    def __rpow__(self, other: float) -> Value:
        return apply("pow", other, self)

    def __neg__(self) -> Value:
        return apply("neg", self)

    def __abs__(self) -> Value:
        return apply("abs", self)

    def __lt__(self, other: Operand) -> Value:
        return less(self, other)

    def __gt__(self, other: Operand) -> Value:
        return less(other, self)

    def __bool__(self) -> bool:
        raise TypeError("this number is only known at run time: use where() instead of `if`")


def _per_element(operand: Operand) -> bool:
    return isinstance(operand, Value) and operand.per_element


def _as_value(operand: Operand, per_element: bool) -> Value:
    if not isinstance(operand, Value):
        return Value("constant", (), float(operand), per_element)
    if operand.per_element == per_element:
        return operand
    if operand.op in ("less", "differs"):  # truth reaches the elements as a number
        return differs(_as_value(where(operand, 1, 0), per_element), 0)
    return Value("spread", (operand,), per_element=True)


def apply(op: str, *operands: Operand, detail: str | None = None) -> Value:
    per_element = any(map(_per_element, operands))
    return Value(op, tuple(_as_value(x, per_element) for x in operands), detail, per_element)


def sqrt(x: Operand) -> Value:
    return apply("sqrt", x)


def where(condition: Value, chosen: Operand, otherwise: Operand) -> Value:
    return apply("where", condition, chosen, otherwise)


def less(a: Operand, b: Operand) -> Value:
    return apply("less", a, b)


def differs(a: Operand, b: Operand) -> Value:
    return apply("differs", a, b)


def rounded(x: Value, dtype: str) -> Value:
    """The nearest number that the narrower `dtype` can hold."""
    return apply("rounded", x, detail=dtype)


def sum_of_squares(x: Value) -> Value:
    """Over the whole tensor, which costs the step a second pass."""
    return Value("sum", (x * x,))


def norm(x: Value) -> Value:
    return sqrt(sum_of_squares(x))


def orthogonalized(x: Value) -> Value:
    """The nearest orthogonal matrix, roughly: torch works it out between two passes."""
    return Value("orthogonalize", (x,), per_element=True)


def at_least(x: Operand, bound: Operand) -> Value:
    return where(less(x, bound), bound, x)


def at_most(x: Operand, bound: Operand) -> Value:
    return where(less(bound, x), bound, x)


def maximum(a: Value, b: Value) -> Value:
    """NaN if either is."""
    return where(differs(b, b), b, at_least(a, b))


def sign(x: Value) -> Value:
    """Zero for NaN, like `torch.sign`."""
    return where(x > 0, 1, where(x < 0, -1, 0))


def lerp(start: Value, end: Value, weight: Operand) -> Value:
    """Measured from the nearer end, like `torch.lerp`, so that weights 0 and 1 are exact."""
    near_start = less(weight, 0.5)
    return where(near_start, start, end) + where(near_start, weight, weight - 1) * (end - start)


def plus_decay(g: Value, w: Value, weight_decay: Operand) -> Value:
    """Without decay an infinite weight must not turn the gradient into NaN."""
    return where(differs(weight_decay, 0), g + weight_decay * w, g)
