"""Defines the symbols that a rule runs on, and what Python's operators do with them.

A rule runs once, on symbols, and each back end replays what it did. As in torch, a value is
either one double-precision number for the whole tensor (a hyperparameter, a step count, a norm)
or one number per element, and the first kind is rounded only where it meets the second. In a
coarser grain of the second kind, the elements of a row or a column share their number.
"""

from __future__ import annotations

from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass
from functools import reduce
from numbers import Real
from operator import and_
from typing import TYPE_CHECKING, Any, TypeAlias

from optim.rules import mistakes
from optim.rules.grains import EACH_ELEMENT
from optim.rules.mistakes import RuleError

Operand: TypeAlias = "Value | float"
COMPARISONS = ("less", "differs")
# Under `optim.real_tensors()`, this gives the tensor that a symbol stands for in the present step.
evaluator: ContextVar[Callable[[Value], Any] | None] = ContextVar("evaluator", default=None)


@dataclass(frozen=True, eq=False, repr=False)
class Value:
    op: str
    args: tuple[Value, ...] = ()
    detail: Any = None
    per_element: bool = False
    grain: int = EACH_ELEMENT

    __hash__ = object.__hash__
    __array_ufunc__ = None  # so that a NumPy number leaves the arithmetic to this class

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
        if kind_of_result(self, other) != kind_of_result(other):
            return self * (1 / other)  # the divider is the busiest unit of most kernels
        return apply("div", self, other)

    def __rtruediv__(self, other: float) -> Value:
        return apply("div", other, self)

    def __floordiv__(self, other: Operand) -> Value:
        return apply("floor", apply("div", self, other))

    def __mod__(self, other: Operand) -> Value:
        return self - self // other * other

    def __rfloordiv__(self, other: float) -> Value:
        return apply("floor", other / self)

    def __rmod__(self, other: float) -> Value:
        return other - other // self * self

    def __pow__(self, other: Operand) -> Value:
        if isinstance(other, Value) or other not in (0.5, 2, 3, 4):
            return apply("pow", self, other)
        if other == 0.5:  # a general power costs more than all the rest of a rule
            return apply("sqrt", self)
        return self * (self if other == 2 else self ** (other - 1))

    def __rpow__(self, other: float) -> Value:
        return apply("pow", other, self)

    def __pos__(self) -> Value:
        return self

    def __neg__(self) -> Value:
        return apply("neg", self)

    def __abs__(self) -> Value:
        return apply("abs", self)

    def __lt__(self, other: Operand) -> Value:
        return apply("less", self, other)

    def __gt__(self, other: Operand) -> Value:
        return apply("less", other, self)

    def __le__(self, other: Operand) -> Value:
        return (self < other) | (self == other)

    def __ge__(self, other: Operand) -> Value:
        return (self > other) | (self == other)

    def __eq__(self, other: Operand) -> Value:  # type: ignore[override]
        return ~(self != other)

    def __ne__(self, other: Operand) -> Value:  # type: ignore[override]
        return apply("differs", self, other)

    def __and__(self, other: Operand) -> Value:
        return where(self, other, 0) != 0

    def __or__(self, other: Operand) -> Value:
        return where(self, 1, other) != 0

    def __invert__(self) -> Value:
        return where(self, 0, 1) != 0

    __rand__, __ror__ = __and__, __or__

    def __bool__(self) -> bool:
        return bool(_tensor(self, RuleError(mistakes.BRANCH)))

    def __float__(self) -> float:
        return float(_tensor(self, RuleError(mistakes.NOT_A_NUMBER)))

    def __index__(self) -> int:
        return int(_tensor(self, RuleError(mistakes.NOT_A_NUMBER)))

    def __repr__(self) -> str:
        return format(self)

    def __format__(self, form: str) -> str:
        evaluate = evaluator.get()
        return format(evaluate(self), form) if evaluate else mistakes.UNSEEN

    if not TYPE_CHECKING:  # these are for a debugger's prompt, and are mistakes in a rule

        def __getitem__(self, index):
            return _tensor(self, TypeError("'Value' object is not subscriptable"))[index]

        def __getattr__(self, name):
            missing = AttributeError(f"'Value' object has no attribute {name!r}")
            return getattr(_tensor(self, missing), name)

    @classmethod
    def __torch_function__(cls, function: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:
        mistake = RuleError(mistakes.not_a_tensor(f"torch's {function.__name__}"))
        if not any(isinstance(arg, Value) for arg in args):
            raise mistake
        tensors = [_tensor(arg, mistake) if isinstance(arg, Value) else arg for arg in args]
        return function(*tensors, **kwargs or {})


def _tensor(value: Value, otherwise: Exception) -> Any:
    if (evaluate := evaluator.get()) is None:
        raise otherwise
    return evaluate(value)


def kind_of_result(*operands: Operand) -> tuple[bool, int]:
    """Tell whether arithmetic on these gives a number per element, and in which grain."""
    grains = [each.grain for each in operands if isinstance(each, Value) and each.per_element]
    return (True, reduce(and_, grains)) if grains else (False, EACH_ELEMENT)


def as_number(operand: Operand, per_element: bool, grain: int = EACH_ELEMENT) -> Value:
    """Convert an operand to a symbol of the wanted kind. A comparison counts as 1 or 0."""
    if not isinstance(operand, Value):
        if not isinstance(operand, Real):
            raise RuleError(mistakes.not_an_operand(operand))
        return Value("constant", (), float(operand), per_element, grain)
    number = where(operand, 1, 0) if operand.op in COMPARISONS else operand
    if per_element and kind_of_result(number) != (True, grain):
        return Value("expand" if number.per_element else "spread", (number,), None, True, grain)
    return number


def apply(op: str, *operands: Operand, detail: str | None = None) -> Value:
    kind = kind_of_result(*operands)
    return Value(op, tuple(as_number(x, *kind) for x in operands), detail, *kind)


def where(condition: Operand, chosen: Operand, otherwise: Operand) -> Value:
    """Pick `chosen` where the condition is true or not zero. Both sides are always computed."""
    kind = kind_of_result(condition, chosen, otherwise)
    is_comparison = isinstance(condition, Value) and condition.op in COMPARISONS
    if not (is_comparison and kind_of_result(condition) == kind):
        condition = as_number(condition, *kind) != 0
    assert isinstance(condition, Value)
    sides = as_number(chosen, *kind), as_number(otherwise, *kind)
    return Value("where", (condition, *sides), None, *kind)
