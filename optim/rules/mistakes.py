"""Explains a mistake in a rule to its author."""

import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

FUNCTIONS = (
    "+ - * / ** % abs, comparisons, and these from optim.rules: sqrt, exp, log, sign, lerp, where, "
    "maximum, minimum, at_least, at_most, norm, mean, total, row_mean, column_mean and "
    "model_total"
)
BRANCH = (
    "this number is only known at run time, so `if`, `and`, `or`, `not`, max() and min() cannot "
    "look at it. Write where(condition, a, b), & | ~, maximum(a, b) or minimum(a, b), from "
    "optim.rules. `if` works on a field of type bool or str, and with `is None`"
)
NOT_A_NUMBER = (
    "this number is only known at run time, so `math`, float(), int() and range() cannot take it. "
    f"Write it with {FUNCTIONS}"
)
SHAPE = (
    "one kernel serves every shape. Write SIZE, ROWS or COLUMNS, from optim.rules, or "
    "`if self.weight_is_matrix:`, or give such tensors a parameter group with other settings"
)
UNSEEN = "<a symbol: `optbench run` shows its values>"
OUR_FOLDER = Path(__file__).parents[1]


class RuleError(TypeError):
    """A rule is written in a way that cannot be fused."""


def not_a_tensor(what: str) -> str:
    return f"a rule's values are symbols and not tensors, so write {what} with {FUNCTIONS}"


def not_an_operand(operand: object) -> str:
    if operand is None:
        return "arithmetic on None: guard an optional field with `if self.name is not None`"
    if isinstance(operand, tuple):
        return "arithmetic on a tuple: unpack it first, as in `beta1, beta2 = self.betas`"
    return f"arithmetic on a {type(operand).__name__}: a rule can use only numbers and its symbols"


@contextmanager
def located(rule: type) -> Iterator[None]:
    """Add the rule's name, and the line at fault, to any error that `update` raises."""
    try:
        yield
    except Exception as error:
        is_plain = isinstance(error, RuleError)
        message = str(error) if is_plain else f"{type(error).__name__}: {error}"
        if re.search("'Value'.* '(shape|size|numel|ndim|dim)'", message):
            message = SHAPE
        elif re.search(r"\bValue\b", message):  # Python's or NumPy's words for what it cannot do
            message = not_a_tensor(f"this ({message})")
        frames = traceback.extract_tb(error.__traceback__)
        own = [frame for frame in frames if not Path(frame.filename).is_relative_to(OUR_FOLDER)]
        line = f", line {own[-1].lineno}" if own else ""
        line += f" (`{own[-1].line}`)" if own and own[-1].line else ""  # `exec` keeps no source
        raise RuleError(f"{rule.__name__}.update{line}: {message}") from error
