from dataclasses import dataclass
from typing import Literal

from optim.rules.adam import track_moments
from optim.rules.base import Rate, State
from optim.rules.caution import WithCaution
from optim.rules.checks import refusal
from optim.rules.symbols import at_least, lerp, norm, sign, sqrt
from optim.rules.values import Value, where


@dataclass
class MARS(WithCaution):
    """AdamW on a gradient corrected by its last change, to cut its variance (Yuan et al., 2024)."""

    lr: Rate = 3e-3
    betas: tuple[float, float] = (0.9, 0.99)
    eps: float = 1e-8
    weight_decay: float = 0.0
    gamma: float = 0.025
    mars_type: Literal["adamw", "lion"] = "adamw"
    optimize_1d: bool = False  # or else vectors get plain AdamW, with the next two settings
    lr_1d_factor: float = 1.0
    betas_1d: tuple[float, float] | None = None

    lr_range = (1e-4, 1e-1)

    def update(self, w: Value, g: Value, s: State) -> Value:
        if not (self.weight_is_matrix or self.optimize_1d):
            u = self._adam(g, g, s, self.betas_1d or self.betas)
            return w - self.lr * self.lr_1d_factor * (u + self.weight_decay * w)

        beta1 = self.betas[0]
        c = where(s.step > 0, g + self.gamma * beta1 / (1 - beta1) * (g - s.last_grad), g)
        c /= at_least(norm(c), 1)
        s.last_grad = g
        if self.mars_type == "lion":
            s.step += 1
            s.exp_avg = lerp(s.exp_avg, c, 1 - beta1)
            u = sign(self.masked(s.exp_avg, g))
        else:
            u = self._adam(c, g, s, self.betas)
        return w - self.lr * (u + self.weight_decay * w)

    def _adam(self, c: Value, g: Value, s: State, betas: tuple[float, float]) -> Value:
        filled1, filled2 = track_moments(c, s, betas)
        return self.masked(s.exp_avg, g) / filled1 / (sqrt(s.exp_avg_sq) / sqrt(filled2) + self.eps)

    def check(self) -> None:
        if not all(0 <= beta < 1 for beta in self.betas_1d or ()):
            raise refusal("betas_1d", "2 numbers, each at least 0 and below 1", self.betas_1d)
