from dataclasses import dataclass

from optim.rules.adam import decay
from optim.rules.base import Rate, State
from optim.rules.caution import WithCaution
from optim.rules.symbols import at_least, at_most, lerp, sqrt
from optim.rules.values import Value, where


@dataclass
class ADOPT(WithCaution):
    """Adam that scales a gradient by the earlier ones, then averages (Taniguchi et al., 2024)."""

    lr: Rate = 1e-3
    betas: tuple[float, float] = (0.9, 0.9999)
    eps: float = 1e-6
    weight_decay: float = 0.0
    decoupled_weight_decay: bool = False
    clip_exp: float | None = 0.25

    lr_range = (5e-5, 5e-2)

    def update(self, w: Value, g: Value, s: State) -> Value:
        beta1, beta2 = self.betas
        decayed, g = decay(w, g, self.lr, self.weight_decay, self.decoupled_weight_decay)
        t = s.step  # the first gradient only starts the average of squares
        s.step += 1
        u = g / at_least(sqrt(s.exp_avg_sq), self.eps)
        if self.clip_exp is not None:
            u = at_most(at_least(u, -(t**self.clip_exp)), t**self.clip_exp)
        s.exp_avg = where(t > 0, lerp(s.exp_avg, u, 1 - beta1), 0)
        kept = where(t > 0, beta2, 0)
        s.exp_avg_sq = kept * s.exp_avg_sq + (1 - kept) * g * g
        return where(t > 0, decayed - self.lr * self.masked(s.exp_avg, g), w)
