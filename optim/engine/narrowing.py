"""Decides, from a rule's equations, which of its state may be kept in fewer bits.

The equations are multiplied out with the rule's default numbers, as they would stand late in a run.
So the layout of the state does not change when a scheduler or a search moves a hyperparameter.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from functools import cache
from typing import TypeAlias

import numpy as np

from optim.rules.values import Value

Terms: TypeAlias = dict[tuple[Value, ...], float]  # a sum of products, each with its coefficient

LATE_STEP = 1e6
# The most of its old value that state may keep at each step, since rounding errors last as long.
# An average of signed numbers is small beside its terms, so it suffers more from them.
SIGNED_MEMORY, POSITIVE_MEMORY = 0.995, 0.9995
IN_NUMPY = {"sub": "subtract", "mul": "multiply", "div": "divide", "pow": "power"}
IN_NUMPY |= {"neg": "negative", "differs": "not_equal", "rounded": "positive"}
NEEDS_POSITIVE = {"sqrt": 0, "log": 0, "pow": 0, "div": 1}  # which operand


def narrowable(
    new_weight: Value, moments: Mapping[str, Value], copies: Collection[str], usual: Sequence[float]
) -> dict[str, str]:
    """Map the state that may be rounded to its kind, which is `signed`, `sizes` or `squares`."""
    algebra = Algebra(usual)
    factors = {each for value in (new_weight, *moments.values()) for each in algebra.inside(value)}
    if any(each.op == "matrix" and each.detail.reads_device for each in factors):
        return {}  # such work also rewrites the state, outside the kernels

    positive = set(moments) - set(copies)
    while signed := {name for name in positive if not algebra.is_positive(moments[name], positive)}:
        positive -= signed

    # State for each row or column is too small to matter.
    wide, rooted = {*copies, *(name for name, value in moments.items() if value.grain)}, set()
    for factor in (each for each in factors if each.op in NEEDS_POSITIVE):
        operand = factor.args[NEEDS_POSITIVE[factor.op]]
        if not algebra.is_positive(operand, positive):  # rounding could take it across zero
            wide |= algebra.reads(operand)
        elif factor.op != "div":
            rooted |= algebra.reads(operand)
    for name, value in moments.items():
        for product in algebra.terms(value):
            read = {each for factor in product for each in algebra.reads(factor)}
            if read & {"weight", *copies}:  # a step is tiny beside the rounding of a weight
                wide |= {name, *read}
        longest = POSITIVE_MEMORY if name in positive else SIGNED_MEMORY
        if algebra.is_discrete(value) or not algebra.memory(value, name) <= longest:
            wide.add(name)
    return {
        name: "signed" if name not in positive else "squares" if name in rooted else "sizes"
        for name in moments
        if name not in wide
    }


class Algebra:
    """Answers questions about symbols, with `usual` for the run-time numbers."""

    def __init__(self, usual: Sequence[float]) -> None:
        self.usual = usual
        self.factors: dict[object, Value] = {}  # so that equal expressions are one factor
        self.terms, self.inside = cache(self._terms), cache(self._inside)

    def number(self, value: Value) -> float | None:
        """Return the value, if it is the same for all elements."""
        terms = self.terms(value)
        return None if terms.keys() - {()} else terms.get((), 0.0)

    def _terms(self, value: Value) -> Terms:
        op, args = value.op, value.args
        numbers = list(map(self.number, args))
        if op in ("spread", "expand") or (op == "average" and numbers[0] is not None):
            return self.terms(args[0])
        if op == "where" and numbers[0] is not None:
            return self.terms(args[1] if numbers[0] else args[2])
        if op in ("constant", "option", "counter", "signal", "shape", "sum", "model_sum"):
            given = {"constant": value.detail, "counter": LATE_STEP}.get(op, 1.0)
            return {(): self.usual[value.detail] if op == "option" else given}
        if op not in ("load", "matrix") and None not in numbers:
            with np.errstate(all="ignore"):
                return {(): float(getattr(np, IN_NUMPY.get(op, op))(*numbers))}

        parts = list(map(self.terms, args))
        if op in ("add", "sub", "neg"):
            return _sum(parts, {"add": (1, 1), "sub": (1, -1), "neg": (-1,)}[op])
        if op == "mul" and numbers[0] is not None:
            return _sum(parts[1:], [numbers[0]])
        if op == "mul" and numbers[1] is not None:
            return _sum(parts[:1], [numbers[1]])
        if op == "mul" and len(parts[1]) > 1 and (ratio := _ratio(*parts)):  # as in 0.1 * x * x
            [once] = self._factor(args[1], "sum", parts[1:])
            return {once * 2: ratio}
        if op == "mul":  # sums are not multiplied out, or a square would not show as one
            [(left, a)], [(right, b)] = (
                (part if len(part) == 1 else self._factor(arg, "sum", [part])).items()
                for arg, part in zip(args, parts, strict=True)
            )
            return {tuple(sorted(left + right, key=id)): a * b}
        return self._factor(value, (op, value.detail), parts)

    def _factor(self, value: Value, kind: object, parts: list[Terms]) -> Terms:
        spelled = (frozenset((tuple(map(id, p)), c) for p, c in part.items()) for part in parts)
        return {(self.factors.setdefault((kind, *spelled), value),): 1.0}

    def _inside(self, value: Value) -> set[Value]:
        """Return the factors of a value, and theirs."""
        found = {factor for product in self.terms(value) for factor in product}
        for factor in list(found):
            is_sum = len(self.terms(factor)) > 1
            found = found.union(*map(self.inside, [factor] if is_sum else factor.args))
        return found

    def reads(self, value: Value) -> set[str]:
        return {factor.detail for factor in self.inside(value) if factor.op == "load"}

    def is_positive(self, value: Value, state: Collection[str]) -> bool:
        """Tell whether a value cannot be negative, given that this state is not."""

        def holds_for(factor: Value) -> bool:
            if len(self.terms(factor)) > 1:
                return self.is_positive(factor, state)
            operands = {"where": factor.args[1:], "div": factor.args, "pow": factor.args[:1]}
            operands["average"] = factor.args
            if factor.op in operands:
                return all(self.is_positive(each, state) for each in operands[factor.op])
            is_state = factor.op == "load" and factor.detail in state
            return is_state or factor.op in ("abs", "sqrt", "exp")

        return all(
            coefficient >= 0 and all(holds_for(f) for f, n in Counter(product).items() if n % 2)
            for product, coefficient in self.terms(value).items()
        )

    def _choices(self, product: tuple[Value, ...]) -> tuple[Value, ...]:
        is_choice = len(product) == 1 and product[0].op == "where"
        return product[0].args[1:] if is_choice and len(self.terms(product[0])) == 1 else ()

    def is_discrete(self, value: Value) -> bool:
        """Tell whether a value is a choice among numbers, as a flag or a sign is."""
        choices = [self._choices(product) for product in self.terms(value) if product]
        return all(each and all(map(self.is_discrete, each)) for each in choices)

    def memory(self, value: Value, name: str) -> float:
        """Estimate the share of its old value that state keeps. What is not linear counts fully."""

        def kept(product: tuple[Value, ...]) -> float:
            is_read = any(name in self.reads(factor) for factor in product)
            return max(
                (self.memory(each, name) for each in self._choices(product)), default=is_read
            )

        return sum(abs(share) * kept(product) for product, share in self.terms(value).items())


def _ratio(a: Terms, b: Terms) -> float | None:
    """Return the number that turns the sum `b` into `a`, if there is one."""
    ratios = [a[product] / b[product] for product in b] if a.keys() == b.keys() else []
    return ratios[0] if ratios and np.allclose(ratios, ratios[0], atol=0) else None


def _sum(parts: Sequence[Terms], weights: Sequence[float]) -> Terms:
    total: Terms = defaultdict(float)
    for part, weight in zip(parts, weights, strict=True):
        for product, coefficient in part.items():
            total[product] += weight * coefficient
    loads = {p[0].detail: p for p in total if len(p) == 1 and p[0].op == "load"}
    # A little of the weight in a gradient is decay, and makes no copy of the weight.
    has_both = {"weight", "grad"} <= loads.keys()
    if has_both and abs(total[loads["weight"]]) < abs(total[loads["grad"]]):
        del total[loads["weight"]]
    return {product: coefficient for product, coefficient in total.items() if coefficient}
