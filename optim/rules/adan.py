from dataclasses import dataclass

from optim.rules.base import Rate, State
from optim.rules.caution import WithCaution
from optim.rules.symbols import lerp, sqrt
from optim.rules.values import Value, where


@dataclass
class Adan(WithCaution):
    """Nesterov momentum from the difference of successive gradients (Xie et al., 2022)."""

    lr: Rate = 1e-3
    betas: tuple[float, float, float] = (0.98, 0.92, 0.99)
    eps: float = 1e-8
    weight_decay: float = 0.0
    no_prox: bool = False

    lr_range = (1e-4, 1e-1)

    def update(self, w: Value, g: Value, s: State) -> Value:
        beta1, beta2, beta3 = self.betas
        change = where(s.step > 0, g - s.previous_grad, 0)
        s.step += 1
        s.previous_grad = g
        s.exp_avg = lerp(s.exp_avg, g, 1 - beta1)
        s.exp_avg_diff = beta2 * s.exp_avg_diff + (1 - beta2) * change
        s.exp_avg_sq = beta3 * s.exp_avg_sq + (1 - beta3) * (g + beta2 * change) ** 2
        filled1, filled2, filled3 = (1 - beta**s.step for beta in self.betas)
        m = self.masked(s.exp_avg, g) / filled1 + beta2 / filled2 * s.exp_avg_diff
        move = self.lr * m / (sqrt(s.exp_avg_sq) / sqrt(filled3) + self.eps)
        decay = self.lr * self.weight_decay
        return (1 - decay) * w - move if self.no_prox else (w - move) / (1 + decay)
