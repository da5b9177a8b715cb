from dataclasses import dataclass

from optim.rules.adam import decay, track_moments
from optim.rules.base import LOOP_AND_FOREACH, Rate, State
from optim.rules.caution import WithCaution
from optim.rules.symbols import sqrt
from optim.rules.values import Value, where


@dataclass
class RAdam(WithCaution):
    """Adam that adapts only once its variance estimate can be trusted (Liu et al., 2020)."""

    lr: Rate = 1e-3
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 0.0
    decoupled_weight_decay: bool = False

    lr_range = (1e-4, 1e-1)
    torch_forms = LOOP_AND_FOREACH

    def update(self, w: Value, g: Value, s: State) -> Value:
        w, g = decay(w, g, self.lr, self.weight_decay, self.decoupled_weight_decay)
        filled1, filled2 = track_moments(g, s, self.betas)
        beta2 = self.betas[1]
        rho_max = 2 / (1 - beta2) - 1
        rho = rho_max - 2 * s.step * beta2**s.step / filled2
        rectifier = sqrt((rho - 4) * (rho - 2) * rho_max / ((rho_max - 4) * (rho_max - 2) * rho))
        adaptive = rectifier * sqrt(filled2) / (sqrt(s.exp_avg_sq) + self.eps)
        return w - self.lr / filled1 * self.masked(s.exp_avg, g) * where(rho > 5, adaptive, 1)
