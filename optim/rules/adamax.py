from dataclasses import dataclass

from optim.rules.base import LOOP_AND_FOREACH, Rate, State
from optim.rules.caution import WithCaution
from optim.rules.symbols import lerp, maximum, plus_decay
from optim.rules.values import Value


@dataclass
class Adamax(WithCaution):
    """Adam scaled by a decaying maximum of the gradient (Kingma and Ba, 2015)."""

    lr: Rate = 2e-3
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 0.0

    lr_range = (1e-4, 1e-1)
    torch_forms = LOOP_AND_FOREACH

    def update(self, w: Value, g: Value, s: State) -> Value:
        beta1, beta2 = self.betas
        g = plus_decay(g, w, self.weight_decay)
        s.step += 1
        s.exp_avg = lerp(s.exp_avg, g, 1 - beta1)
        s.exp_inf = maximum(beta2 * s.exp_inf, abs(g) + self.eps)
        return w - self.lr / (1 - beta1**s.step) * self.masked(s.exp_avg, g) / s.exp_inf
