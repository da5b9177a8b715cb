from dataclasses import dataclass

from optim.rules.adam import decay
from optim.rules.base import Rate, Rule, State
from optim.rules.symbols import sign
from optim.rules.values import Value


@dataclass
class Signum(Rule):
    """Steps of one size along the sign of the momentum (Bernstein et al., 2018)."""

    lr: Rate = 0.01
    momentum: float = 0.9
    weight_decay: float = 0.0
    decoupled_weight_decay: bool = False

    lr_range = (1e-5, 1e-2)
    switches = ("momentum",)

    def update(self, w: Value, g: Value, s: State) -> Value:
        w, g = decay(w, g, self.lr, self.weight_decay, self.decoupled_weight_decay)
        if self.momentum is not None:
            g = s.momentum_buffer = self.momentum * s.momentum_buffer + (1 - self.momentum) * g
        return w - self.lr * sign(g)
