from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from optim.rules.adam import decay, track_moments
from optim.rules.base import LOOP_AND_FOREACH, Rate, State
from optim.rules.caution import WithCaution
from optim.rules.symbols import rounded, sqrt
from optim.rules.values import Value


@dataclass
class NAdam(WithCaution):
    """Adam with Nesterov momentum that warms up (Dozat, 2016)."""

    lr: Rate = 2e-3
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 0.0
    momentum_decay: float = 4e-3
    decoupled_weight_decay: bool = False

    lr_range = (5e-5, 5e-2)
    counters: ClassVar[Mapping[str, float]] = {"mu_product": 1.0}
    torch_forms = LOOP_AND_FOREACH

    def update(self, w: Value, g: Value, s: State) -> Value:
        w, g = decay(w, g, self.lr, self.weight_decay, self.decoupled_weight_decay)
        _, filled2 = track_moments(g, s, self.betas)
        mu, mu_next = self._momentum(s.step), self._momentum(s.step + 1)
        s.mu_product = rounded(s.mu_product * rounded(mu, "float32"), "float32")  # as torch does
        from_gradient = self.lr * (1 - mu) / (1 - s.mu_product) * g
        from_average = self.lr * mu_next / (1 - s.mu_product * mu_next) * s.exp_avg
        move = self.masked(from_gradient + from_average, g)
        return w - move / (sqrt(s.exp_avg_sq / filled2) + self.eps)

    def _momentum(self, step: Value) -> Value:
        return self.betas[0] * (1 - 0.5 * 0.96 ** (step * self.momentum_decay))
