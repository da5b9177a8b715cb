"""Replays a program with torch's own operators, a tensor at a time, on any device."""

import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import torch
from torch import Tensor

from optim import sharding
from optim.backends.bundle import Bundle, Member
from optim.backends.groups import Groups, to_bfloat16
from optim.engine.packing import is_scale
from optim.engine.program import SIGNALS, Program, Stage, replay
from optim.rules.grains import lengths, shape_of

Operations: TypeAlias = dict[str, Callable[..., Any]]
ARITHMETIC: Operations = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": operator.truediv,
    "pow": operator.pow,
    "neg": operator.neg,
    "abs": abs,
    "less": operator.lt,
    "differs": operator.ne,
}
FUNCTIONS = ("sqrt", "exp", "log", "floor", "where")
ON_NUMBERS: Operations = ARITHMETIC | {name: getattr(np, name) for name in FUNCTIONS}
ON_TENSORS: Operations = ARITHMETIC | {name: getattr(torch, name) for name in FUNCTIONS}
ON_TENSORS |= {"kept": lambda x: x, "dithered": to_bfloat16}


def average(x: Tensor, shape: tuple[int, ...]) -> Tensor:
    """Average over the dimensions that have length 1 in `shape`."""
    sums = x.sum_to_size(shape)
    return sums / max(x.numel() // max(sums.numel(), 1), 1)


class TensorBundle(Bundle):
    uses_addresses = False

    def __init__(self, program: Program, members: list[Member]) -> None:
        super().__init__(program, members)
        self.dtype = getattr(torch, program.dtype)
        self.options: Sequence[Sequence[Any]] = []
        self.signals = [0.0] * program.signal_count
        self.grads: Sequence[Tensor | None] = []
        self.groups = {member: Groups(member.param, member.state) for member in members}
        self.totals: dict[tuple[Member, int], float] = {}

    def set_options(self, numbers: Sequence[Sequence[Any]]) -> None:
        self.options = [list(map(float, row)) for row in numbers]

    def set_signal(self, slot: int, value: Tensor | float) -> None:
        self.signals[slot] = float(value)

    def set_gradients(self, grads: Sequence[Tensor | None]) -> None:
        self.grads = grads

    def gradient_squares(self) -> float:
        self.totals.clear()
        self._pass(self.program.measure)
        return sum(self.totals.values())

    def run(self, stage: int) -> None:
        if not self.signals[SIGNALS.index("found_inf")]:
            self._pass(self.program.stages[stage])
        if stage == len(self.program.stages) - 1:
            self.grads = []  # or zero_grad() would not free them

    def _pass(self, stage: Stage) -> None:
        with torch.no_grad(), np.errstate(all="ignore"):
            for member, grad in zip(self.members, self.grads, strict=True):
                if grad is not None:
                    self._sweep(stage, member, grad, self._prepare(stage, member))

    def _prepare(self, stage: Stage, member: Member) -> dict[int, float]:
        coefficients = {}

        def read(op: str, detail: Any) -> Any:
            match op:
                case "option":
                    return self.options[member.group][detail]
                case "signal":
                    return self.signals[detail]
                case "counter":
                    return member.tensor(detail).item()
                case "total":
                    return self.totals[member, detail]
                case "shape":
                    return lengths(member.param.shape, self.program.stacks)[detail]
            return detail

        def perform(op: str, args: list[Any], detail: Any) -> Any:
            match op:
                case "set_coefficient":
                    coefficients[detail] = float(args[0])
                    return None
                case "set_counter":
                    return member.tensor(detail).fill_(float(args[0]))
                case "rounded":
                    return args[0].astype(detail).astype(np.float64)
            return ON_NUMBERS[op](*args) if args else np.float64(read(op, detail))

        replay(stage.prepare, perform)
        return coefficients

    def _sweep(
        self, stage: Stage, member: Member, grad: Tensor, coefficients: dict[int, float]
    ) -> None:
        groups = self.groups[member]

        def perform(op: str, args: list[Any], detail: Any) -> Any:
            match op:
                case "constant" | "coefficient":
                    number = detail if op == "constant" else coefficients[detail]
                    return torch.tensor(number, dtype=self.dtype, device=self.device)
                case "noise":
                    return groups.noise(args[0])
                case "largest":
                    return groups.spread(groups.largest(args[0]))
                case "load" if is_scale(detail):
                    return groups.spread(member.tensor(detail).to(self.dtype))
                case "store" if stage.average:
                    shape = shape_of(member.param.shape, stage.grain, self.program.stacks)
                    means = member.tensor(detail)
                    return means.copy_(average(args[0].expand(shape), means.shape))
                case "store" if is_scale(detail):
                    return member.tensor(detail).copy_(groups.largest(args[0]))
                case "load":
                    return (grad if detail == "grad" else member.tensor(detail)).to(self.dtype)
                case "store":
                    return member.tensor(detail).copy_(args[0])
                case "rounded":
                    return args[0].to(getattr(torch, detail)).to(self.dtype)
                case "accumulate":
                    elements = args[0].expand(member.param.shape)
                    self.totals[member, detail] = sharding.whole(elements.sum()).item()
                    return None
            return ON_TENSORS[op](*args)

        replay(stage.sweep, perform)
