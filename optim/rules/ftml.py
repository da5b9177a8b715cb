from dataclasses import dataclass

from optim.rules.base import Rate, Rule, State
from optim.rules.symbols import less, plus_decay, sqrt
from optim.rules.values import Operand, Value, where

# A rule that divides by the rate stands still below this one, before float32 overflows.
SMALLEST_RATE = 1e-30


@dataclass
class FTML(Rule):
    """Follow the moving leader (Zheng and Kwok, 2017)."""

    lr: Rate = 2.5e-3
    betas: tuple[float, float] = (0.6, 0.999)
    eps: float = 1e-8
    weight_decay: float = 0.0

    lr_range = (1e-4, 1e-1)

    def update(self, w: Value, g: Value, s: State) -> Value:
        beta1, beta2 = self.betas
        g = plus_decay(g, w, self.weight_decay)
        s.step += 1
        s.v = beta2 * s.v + (1 - beta2) * g * g
        d = (1 - beta1**s.step) / self.lr * (sqrt(s.v / (1 - beta2**s.step)) + self.eps)
        z = beta1 * s.z + (1 - beta1) * g - (d - beta1 * s.d) * w
        moving = is_moving(self.lr)
        s.d, s.z = where(moving, d, s.d), where(moving, z, s.z)
        return where(moving, -z / d, w)


def is_moving(lr: Operand) -> Value:
    return less(SMALLEST_RATE, lr)
