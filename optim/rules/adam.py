from dataclasses import KW_ONLY, dataclass

from optim.rules.base import ALL_TORCH_FORMS, Rate, State
from optim.rules.caution import WithCaution
from optim.rules.symbols import lerp, maximum, plus_decay, sqrt
from optim.rules.values import Value


def decay(w: Value, g: Value, lr: float, rate: float, decoupled: bool) -> tuple[Value, Value]:
    """The weight and gradient after decay, which acts on one or the other."""
    return ((1 - lr * rate) * w, g) if decoupled else (w, plus_decay(g, w, rate))


def track_moments(g: Value, s: State, betas: tuple[float, float]) -> tuple[Value, Value]:
    """Count the step, update both running averages, and give their shares that are not bias."""
    beta1, beta2 = betas
    s.step += 1
    s.exp_avg = lerp(s.exp_avg, g, 1 - beta1)
    s.exp_avg_sq = beta2 * s.exp_avg_sq + (1 - beta2) * g * g
    return 1 - beta1**s.step, 1 - beta2**s.step


@dataclass
class Adam(WithCaution):
    """Steps scaled by running averages of the gradient and its square (Kingma and Ba, 2015)."""

    lr: Rate = 1e-3
    betas: tuple[Rate, Rate] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 0.0
    amsgrad: bool = False
    _: KW_ONLY
    decoupled_weight_decay: bool = False

    lr_range = (5e-5, 5e-2)
    torch_forms = ALL_TORCH_FORMS

    def update(self, w: Value, g: Value, s: State) -> Value:
        w, g = decay(w, g, self.lr, self.weight_decay, self.decoupled_weight_decay)
        filled1, filled2 = track_moments(g, s, self.betas)
        v = s.exp_avg_sq
        if self.amsgrad:
            v = s.max_exp_avg_sq = maximum(s.max_exp_avg_sq, v)
        m = self.masked(s.exp_avg, g)
        return w - self.lr / filled1 * m / (sqrt(v) / sqrt(filled2) + self.eps)
