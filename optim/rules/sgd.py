from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

from optim.rules.base import ALL_TORCH_FORMS, Rate, Rule, State
from optim.rules.checks import HyperparameterError
from optim.rules.symbols import plus_decay
from optim.rules.values import Value, where


@dataclass
class SGD(Rule):
    """Stochastic gradient descent, with optional classical or Nesterov momentum.

    `lr_in_momentum` keeps past rates in the buffer, as Keras and MXNet do.
    """

    lr: Rate = 1e-3
    momentum: float = 0.0
    dampening: float = 0.0
    weight_decay: Rate = 0.0
    nesterov: bool = False
    _: KW_ONLY
    lr_in_momentum: bool = False

    lr_range = (3e-3, 3.0)
    switches = ("momentum", "dampening")
    torch_forms = ALL_TORCH_FORMS
    not_in_torch = (*Rule.not_in_torch, "lr_in_momentum")

    def update(self, w: Value, g: Value, s: State) -> Value:
        g = plus_decay(g, w, self.weight_decay)
        if self.momentum is None:
            return w - self.lr * g
        push = -self.lr * g if self.lr_in_momentum else g
        if self.dampening is not None:  # torch leaves the first gradient undamped
            s.step += 1
            push = where(s.step > 1, 1 - self.dampening, 1) * push
        s.momentum_buffer = self.momentum * s.momentum_buffer + push
        move = push + self.momentum * s.momentum_buffer if self.nesterov else s.momentum_buffer
        return w + move if self.lr_in_momentum else w - self.lr * move

    def check(self) -> None:
        if self.nesterov and (self.momentum == 0 or self.dampening != 0):
            raise HyperparameterError("nesterov", "nesterov needs momentum above 0 and dampening 0")

    @classmethod
    def start(cls, name: str, group: Mapping[str, Any], state: Mapping[str, Any]) -> float:
        # torch's checkpoints have no count: a buffer is their sign of an earlier step.
        if name == "step":
            return float(state.get("momentum_buffer") is not None)
        return super().start(name, group, state)
