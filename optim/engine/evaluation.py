"""Works out the tensor that a symbol stands for, to show it or to convert state."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from optim import matrices
from optim.backends.bundle import Member
from optim.backends.groups import Groups
from optim.backends.tensor import ON_TENSORS, average
from optim.engine.packing import is_scale
from optim.engine.program import Program
from optim.matrices.operand import Operand
from optim.rules import grains
from optim.rules.values import Value


class Evaluator:
    """Evaluates symbols for one parameter just before its step, and changes nothing of it."""

    def __init__(
        self,
        program: Program,
        member: Member,
        group: Mapping[str, Any] | None = None,
        numbers: Mapping[str, Sequence[Any]] | None = None,
        model_total: Callable[[int], float] | None = None,
    ) -> None:
        self.dtype, self.stacks = program.dtype, program.stacks
        self.member, self.group, self.model_total = member, group or {}, model_total
        self.numbers = numbers or {}  # the options and the signals
        self.groups = Groups(member.param, member.state)
        self.known: dict[Value, Tensor] = {}
        self.copied_state: dict[str, Any] = {}  # for matrix work, which may change it

    def __call__(self, value: Value) -> Tensor:
        if value not in self.known:
            self.known[value] = self._evaluate(value, [self(arg) for arg in value.args])
        return self.known[value]

    def _evaluate(self, value: Value, args: list[Tensor]) -> Tensor:
        param, detail = self.member.param.detach(), value.detail
        dtype = getattr(torch, self.dtype) if value.per_element else torch.float64
        shape = grains.shape_of(param.shape, value.grain, self.stacks)

        def held(source: Any) -> Tensor:
            made = torch.as_tensor(source, dtype=dtype, device=param.device).detach()
            return (made.expand(shape) if value.per_element else made.reshape(())).clone()

        match value.op:
            case "constant":
                return held(detail)
            case "option" | "signal":
                return held(self.numbers[value.op][detail])
            case "shape":
                return held(grains.lengths(param.shape, self.stacks)[detail])
            case "load" if is_scale(detail):
                return held(self.groups.spread(self.member.tensor(detail).to(param.device)))
            case "largest":
                return self.groups.spread(self.groups.largest(args[0]))
            case "load" | "counter":
                outside = {"weight": param, "grad": self.member.param.grad}
                return held(outside[detail] if detail in outside else self.member.tensor(detail))
            case "spread" | "sum":
                return held(args[0].sum())
            case "expand":
                return held(args[0])
            case "average":
                return average(args[0], shape)
            case "model_sum" if self.model_total:
                return held(self.model_total(detail))
            case "rounded":
                return held(args[0].to(getattr(torch, detail)))
            case "matrix":
                self.copied_state = self.copied_state or copy.deepcopy(self.member.state)
                buffer = args[0].to(getattr(torch, detail.dtype or self.dtype), copy=True)
                matrices.FUNCTIONS[detail.name]([Operand(buffer, self.copied_state, self.group)])
                return held(buffer)
        result: Tensor = ON_TENSORS[value.op](*args)
        return result
