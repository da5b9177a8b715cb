"""Defines what every rule has: the keywords common to all optimizers, and their checks."""

import re
from collections.abc import Collection, Mapping
from dataclasses import Field, dataclass, fields
from functools import lru_cache
from typing import Any, ClassVar, Literal, NoReturn, TypeAlias, cast

from optim.rules import checks
from optim.rules.checks import HyperparameterError, refusal
from optim.rules.mistakes import RuleError
from optim.rules.values import Operand, Value, as_number, kind_of_result

Rate: TypeAlias = float | Any  # or a one-element tensor, which rules cannot name without torch
Kind: TypeAlias = Literal["flag", "text", "integer", "number", "numbers"]

LOOP_AND_FOREACH = ("torch-loop", "torch-foreach")
ALL_TORCH_FORMS = (*LOOP_AND_FOREACH, "torch-fused")
# torch picks its implementation with these. They change nothing in a rule's arithmetic.
TORCH_SWITCHES = ("foreach", "fused", "capturable", "differentiable")
RESERVED_NAMES = ("weight", "grad", "master")


class State:
    """One tensor's state. Reading or assigning `s.name` is what makes `state[p]["name"]` exist."""

    def __init__(self, per_element: Mapping[str, Value]) -> None:
        vars(self).update(_per_element=per_element, _values={}, _assigned=set())

    _per_element: Mapping[str, Value]  # as it is read; other state is one number for the tensor
    _values: dict[str, Value]
    _assigned: set[str]

    def __getattr__(self, name: str) -> Value:
        stored = self._per_element.get(name, Value("counter", (), name))
        return self._values.setdefault(name, stored)

    def __setattr__(self, name: str, value: Operand) -> None:
        if name in RESERVED_NAMES:
            raise RuleError(f"s.{name} is a name that the kernels use: choose another")
        self._values[name] = as_number(
            value, *kind_of_result(self._per_element.get(name, 0), value)
        )
        self._assigned.add(name)

    def __getitem__(self, name: str, *_: object) -> NoReturn:
        raise RuleError(f"write s.{name}, which starts at zero, in place of s[{name!r}]")

    __setitem__ = __contains__ = __getitem__


def final_values(state: State, may_only_be_read: Collection[str]) -> dict[str, Value]:
    if unassigned := sorted(state._values.keys() - state._assigned - set(may_only_be_read)):
        name = unassigned[0]
        remedy = "write `s.step += 1` first" if name == "step" else "assign it, or mend its name"
        raise RuleError(f"s.{name} is read but never assigned, so it would not change: {remedy}")
    return state._values


@dataclass(kw_only=True, eq=False)
class Rule:
    """An optimizer's keywords, as fields, and its arithmetic, as `update`."""

    maximize: bool = False
    rescale_grad: float = 1.0
    clip_gradient: float | None = None
    max_grad_norm: float | None = None
    state_bits: int = 32
    foreach: bool | None = None
    fused: bool | None = None
    capturable: bool = False
    differentiable: bool = False

    revision: ClassVar[int] = 1  # a rule raises its own when its results change
    lr_range: ClassVar[tuple[float, float]]  # where studies search
    # The initial values of state that is one number for the whole tensor.
    counters: ClassVar[Mapping[str, float]] = {"step": 0.0}
    counter_dtype: ClassVar[str] = "float32"  # as torch's, unless there are undeclared ones
    weight_copies: ClassVar[tuple[str, ...]] = ()  # state that starts as the weight, not at zero
    model_counters: ClassVar[tuple[str, ...]] = ()  # those that all tensors have in common
    stacks_matrices: ClassVar[bool] = False  # then the last two dimensions are rows and columns
    schedule_free: ClassVar[bool] = False  # then its class has `train()` and `eval()`
    switches: ClassVar[tuple[str, ...]] = ()  # numbers that add state unless they are zero
    torch_forms: ClassVar[tuple[str, ...]] = ()
    not_in_torch: ClassVar[tuple[str, ...]] = (
        "rescale_grad",
        "clip_gradient",
        "max_grad_norm",
        "state_bits",
    )

    # `update` may read these. They are set for the weights that it is being traced for.
    weight_is_matrix: ClassVar[bool] = True  # it has two or more dimensions
    machine_eps: ClassVar[float] = 2.0**-23  # the gap above 1 in the precision of its arithmetic

    _optimizer_class: ClassVar[Any]  # once `optim.fuse` has made it
    __hash__: ClassVar[Any] = object.__hash__  # tells mypy that rule classes can be cache keys

    def update(self, w: Value, g: Value, s: State) -> Value:
        """Return the new weight. Numeric fields are symbols here, and a switch at zero is None."""
        raise NotImplementedError

    def check(self) -> None:
        """Refuse what the fields' types allow and the algorithm does not."""

    @classmethod
    def check_shape(cls, shape: tuple[int, ...]) -> None:
        """Refuse a parameter that the algorithm is not defined for."""

    @classmethod
    def start(cls, name: str, group: Mapping[str, Any], state: Mapping[str, Any]) -> float:
        """Return the value with which the entry `name` joins `state`."""
        return cls.declared_counters().get(name, 0.0)

    @classmethod
    def matrix_state(cls, shape: tuple[int, ...], group: Mapping[str, Any]) -> list[str]:
        """Name the state that the rule's matrix work keeps, which a checkpoint must have too."""
        return []

    @classmethod
    def declared_counters(cls) -> dict[str, float]:
        """Merge its own `counters` with those of its bases."""
        declared = (vars(base).get("counters", {}) for base in reversed(cls.__mro__))
        return {name: start for counters in declared for name, start in counters.items()}

    @classmethod
    def keywords(cls) -> list[Field[Any]]:
        """List the fields that a caller may set, the rule's own first."""
        common = {field.name for field in fields(Rule)}
        return sorted(
            (f for f in fields(cls) if f.init), key=lambda f: (f.name in common, f.kw_only)
        )

    def validated(self) -> dict[str, Any]:
        """Return the hyperparameters as plain floats and lists, or raise `HyperparameterError`."""
        if self.differentiable:
            message = "differentiable=True needs autograd inside the step: use torch.optim for it"
            raise HyperparameterError("differentiable", message)
        if checks.as_finite(self.state_bits) not in (32, 16, 8):
            raise refusal("state_bits", "32, 16 or 8", self.state_bits)
        keywords = (field for field in self.keywords() if field.name not in TORCH_SWITCHES)
        plain = {field.name: _plain(field, getattr(self, field.name)) for field in keywords}
        for name, betas in plain.items():
            are_betas = name.endswith("betas") and isinstance(betas, list)
            if are_betas and not all(0 <= beta < 1 for beta in betas):
                raise refusal(name, f"{len(betas)} numbers, each at least 0 and below 1", betas)
        for name in ("clip_gradient", "max_grad_norm"):
            checks.check_limit(name, plain[name])
        self.check()
        return plain


@lru_cache(maxsize=4096)  # each new optimizer asks several times for each field
def kind_of(field: Field[Any]) -> Kind:
    """Tell a field's kind from its default and its annotation, which may be only a string."""
    annotation = set(re.findall(r"\w+", str(field.type)))
    if isinstance(field.default, tuple) or annotation & {"tuple", "Tuple"}:
        return "numbers"
    if isinstance(field.default, str) or "str" in annotation:
        return "text"
    if isinstance(field.default, bool) or "bool" in annotation:
        return "flag"
    return "integer" if "int" in annotation and "float" not in annotation else "number"


def _plain(field: Field[Any], value: Any) -> Any:
    name, default = field.name, cast(Any, field.default)
    outer_type = re.sub(r"[tT]uple\[.*?\]", "", str(field.type))
    if value is None and (default is None or re.search("None|Optional", outer_type)):
        return None
    signed = (checks.as_finite(default) or 0) < 0
    match kind_of(field):
        case "flag":
            return checks.check_flag(name, value)
        case "integer" if not signed:
            return checks.check_integer(name, value)
        case "numbers":
            count = len(default) if default else str(field.type).count("float")
            optional = [at for at, item in enumerate(default or ()) if item is None]
            return checks.check_numbers(name, value, count, optional)
        case "text":
            if literal := re.search(r"Literal(\[.*?\])", str(field.type)):
                checks.check_choice(name, value, re.findall(r"'(.*?)'", literal[1]))
            return checks.check_text(name, value)
    return checks.check_number(name, value, signed=signed)
