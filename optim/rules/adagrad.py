from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from optim.rules.base import ALL_TORCH_FORMS, Rate, Rule, State
from optim.rules.symbols import plus_decay, sqrt
from optim.rules.values import Value


@dataclass
class Adagrad(Rule):
    """Steps scaled by the sum of all squared gradients so far (Duchi et al., 2011)."""

    lr: Rate = 1e-2
    lr_decay: float = 0.0
    weight_decay: float = 0.0
    initial_accumulator_value: float = 0.0
    eps: float = 1e-10

    lr_range = (5e-4, 5e-1)
    torch_forms = ALL_TORCH_FORMS

    def update(self, w: Value, g: Value, s: State) -> Value:
        g = plus_decay(g, w, self.weight_decay)
        lr = self.lr / (1 + s.step * self.lr_decay)
        s.step += 1
        s.sum += g * g
        return w - lr * g / (sqrt(s.sum) + self.eps)

    @classmethod
    def start(cls, name: str, group: Mapping[str, Any], state: Mapping[str, Any]) -> float:
        if name == "sum":
            return float(group["initial_accumulator_value"])
        return super().start(name, group, state)
