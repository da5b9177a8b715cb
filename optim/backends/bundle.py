"""Defines what a back end is given, and what it must do."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from optim.engine.program import Program, log_columns, part_column


@dataclass(eq=False)
class Member:
    """One parameter of a bundle."""

    index: int  # among all of the optimizer's parameters
    group: int
    param: Tensor
    state: dict[str, Any]
    # Dense copies of a weight or gradient that kernels cannot use in place, the scratch buffers,
    # the totals of what the rule logs, and the tensor's parts of the model's totals.
    spare: dict[str, Tensor] = field(default_factory=dict)

    def tensor(self, name: str) -> Tensor:
        if name in self.spare:
            return self.spare[name]
        found: Tensor = self.param if name == "weight" else self.state[name]
        return found


class Bundle(ABC):
    """Tensors on one device that share a program and no memory, so one launch can update them."""

    uses_addresses = True

    def __init__(self, program: Program, members: list[Member]) -> None:
        self.program = program
        self.members = members
        self.device = members[0].param.device
        if program.logged:
            self.logs = self._spare_counters(log_columns(program.logged))
        if program.parts:
            self.parts = self._spare_counters([*map(part_column, range(len(program.parts)))])

    def _spare_counters(self, names: list[str]) -> Tensor:
        """Give each member these counters, as one row of a table."""
        dtype = getattr(torch, self.program.counter_dtype)
        home = self.device if self.uses_addresses else "cpu"
        table = torch.zeros(len(self.members), len(names), dtype=dtype, device=home)
        for member, row in zip(self.members, table, strict=True):
            member.spare.update(zip(names, row, strict=True))
        return table

    def take_parts(self, number: int) -> Tensor | float:
        """Sum the members' parts of one of the model's totals, and clear them for the next step."""
        parts = self.parts[:, number]
        total = parts.sum()
        parts.zero_()
        return total

    @abstractmethod
    def set_options(self, numbers: Sequence[Sequence[Any]]) -> None:
        """Take each group's run-time numbers, any of which may be a one-element tensor."""

    @abstractmethod
    def set_signal(self, slot: int, value: Tensor | float) -> None:
        """Take one of the `SIGNALS`, or one of the model's totals."""

    @abstractmethod
    def set_gradients(self, grads: Sequence[Tensor | None]) -> None:
        """Take a gradient for each member; those with None sit the step out."""

    def join_graph(self) -> None:
        """Make this step one that a CUDA graph can replay, or refuse."""
        raise RuntimeError(
            f"a step on {self.device} cannot be captured: a CUDA graph needs plain CUDA "
            "parameters, and Triton"
        )

    @abstractmethod
    def gradient_squares(self) -> Tensor | float:
        """Sum the squares of the rescaled gradients."""

    @abstractmethod
    def run(self, stage: int) -> None:
        """Make one pass, unless `found_inf` is set."""
