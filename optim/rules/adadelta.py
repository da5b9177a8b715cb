from dataclasses import dataclass

from optim.rules.base import LOOP_AND_FOREACH, Rate, Rule, State
from optim.rules.checks import refusal
from optim.rules.symbols import plus_decay, sqrt
from optim.rules.values import Value


@dataclass
class Adadelta(Rule):
    """Steps scaled by the size of recent steps over that of recent gradients (Zeiler, 2012)."""

    lr: Rate = 1.0
    rho: float = 0.9
    eps: float = 1e-6
    weight_decay: float = 0.0

    lr_range = (3e-2, 30.0)
    torch_forms = LOOP_AND_FOREACH

    def update(self, w: Value, g: Value, s: State) -> Value:
        g = plus_decay(g, w, self.weight_decay)
        s.step += 1
        s.square_avg = self.rho * s.square_avg + (1 - self.rho) * g * g
        delta = sqrt((s.acc_delta + self.eps) / (s.square_avg + self.eps)) * g
        s.acc_delta = self.rho * s.acc_delta + (1 - self.rho) * delta * delta
        return w - self.lr * delta

    def check(self) -> None:
        if self.rho > 1:
            raise refusal("rho", "from 0 to 1", self.rho)
