"""What every rule has: the keywords common to all optimizers, and their checks."""

from collections.abc import Mapping
from dataclasses import Field, dataclass, fields
from typing import Any, ClassVar, TypeAlias

from optim.rules import checks
from optim.rules.checks import HyperparameterError, refusal
from optim.rules.symbols import Value

Rate: TypeAlias = float | Any  # or a one-element tensor, which rules cannot name without torch

LOOP_AND_FOREACH = ("torch-loop", "torch-foreach")
ALL_TORCH_FORMS = (*LOOP_AND_FOREACH, "torch-fused")
# torch picks its implementation with these. They are kept for its checkpoints and change nothing.
TORCH_SWITCHES = ("foreach", "fused", "capturable", "differentiable")


class State:
    """One tensor's state. Reading or assigning `s.name` is what makes `state[p]["name"]` exist."""

    def __init__(self, counters: Mapping[str, float]) -> None:
        vars(self).update(_counters=counters, values={})

    values: dict[str, Value]
    _counters: Mapping[str, float]

    def __getattr__(self, name: str) -> Value:
        per_element = name not in self._counters
        stored = Value("load" if per_element else "counter", (), name, per_element)
        return self.values.setdefault(name, stored)

    def __setattr__(self, name: str, value: Value) -> None:
        self.values[name] = value


@dataclass(kw_only=True, eq=False)
class Rule:
    """An optimizer's keywords, as fields, and its arithmetic, as `update`."""

    maximize: bool = False
    rescale_grad: float = 1.0
    clip_gradient: float | None = None
    max_grad_norm: float | None = None
    foreach: bool | None = None
    fused: bool | None = None
    capturable: bool = False
    differentiable: bool = False

    revision: ClassVar[int] = 1  # a rule raises its own when its results change
    lr_range: ClassVar[tuple[float, float]]  # where studies search
    counters: ClassVar[Mapping[str, float]] = {"step": 0.0}  # one number a tensor, and its start
    switches: ClassVar[tuple[str, ...]] = ()  # numbers that add state unless they are zero
    torch_forms: ClassVar[tuple[str, ...]] = ()
    not_in_torch: ClassVar[tuple[str, ...]] = ("rescale_grad", "clip_gradient", "max_grad_norm")

    __hash__: ClassVar[Any] = object.__hash__  # tells mypy that rule classes can be cache keys

    def update(self, w: Value, g: Value, s: State) -> Value:
        """The new weight. Numeric fields are symbols here, and a switch at zero is None."""
        raise NotImplementedError

    def check(self) -> None:
        """Refuse what the fields' types allow and the algorithm does not."""

    @classmethod
    def check_shape(cls, shape: tuple[int, ...]) -> None:
        """Refuse a parameter that the algorithm is not defined for."""

    @classmethod
    def start(cls, name: str, group: Mapping[str, Any], state: Mapping[str, Any]) -> float:
        """What the entry `name` holds when it joins `state`."""
        return cls.counters.get(name, 0.0)

    @classmethod
    def keywords(cls) -> list[Field[Any]]:
        """The fields that a caller may set, the rule's own first."""
        common = {field.name for field in fields(Rule)}
        return sorted((f for f in fields(cls) if f.init), key=lambda f: f.name in common)

    def validated(self) -> dict[str, Any]:
        """The hyperparameters as plain floats, lists and so on, or a `HyperparameterError`."""
        if self.differentiable:
            message = "differentiable=True needs autograd inside the step: use torch.optim for it"
            raise HyperparameterError("differentiable", message)
        keywords = (field for field in self.keywords() if field.name not in TORCH_SWITCHES)
        plain = {field.name: _plain(field, getattr(self, field.name)) for field in keywords}
        if not all(0 <= beta < 1 for beta in plain.get("betas", ())):
            raise refusal("betas", "two numbers, each at least 0 and below 1", plain["betas"])
        for name in ("clip_gradient", "max_grad_norm"):
            checks.check_limit(name, plain[name])
        self.check()
        return plain


def _plain(field: Field[Any], value: Any) -> Any:
    if field.type is bool:
        return checks.check_flag(field.name, value)
    if field.type is int:
        return checks.check_integer(field.name, value)
    if isinstance(field.default, tuple):
        return checks.check_numbers(field.name, value, len(field.default))
    if field.type == str | None or (value is None and field.default is None):
        return value
    return checks.check_number(field.name, value)
