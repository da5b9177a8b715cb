from dataclasses import dataclass

from optim.rules.base import Rate, State
from optim.rules.caution import WithCaution
from optim.rules.symbols import lerp, sign
from optim.rules.values import Value


@dataclass
class Lion(WithCaution):
    """Steps along the sign of a blend of momentum and gradient (Chen et al., 2023)."""

    lr: Rate = 1e-4
    betas: tuple[float, float] = (0.9, 0.99)
    weight_decay: float = 0.0

    lr_range = (1e-5, 1e-2)

    def update(self, w: Value, g: Value, s: State) -> Value:
        beta1, beta2 = self.betas
        direction = self.masked(sign(lerp(s.exp_avg, g, 1 - beta1)), g)
        s.exp_avg = lerp(s.exp_avg, g, 1 - beta2)
        return (1 - self.lr * self.weight_decay) * w - self.lr * direction
