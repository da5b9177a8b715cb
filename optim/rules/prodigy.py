from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from optim.rules.base import Rate, Rule, State
from optim.rules.checks import refusal
from optim.rules.symbols import at_least, at_most, model_total, plus_decay, sqrt, total
from optim.rules.values import Value, where


@dataclass
class Prodigy(Rule):
    """Adam that finds its rate from the distance it has come (Mishchenko and Defazio, 2024)."""

    lr: Rate = 1.0
    betas: tuple[float, float] = (0.9, 0.999)
    beta3: float | None = None
    eps: float = 1e-8
    weight_decay: float = 0.0
    decouple: bool = True
    use_bias_correction: bool = False
    safeguard_warmup: bool = False
    d0: float = 1e-6
    d_coef: float = 1.0
    growth_rate: float | None = None

    lr_range = (3e-2, 30.0)
    weight_copies = ("first_weight",)
    model_counters = ("d", "d_max", "d_numerator", "k")

    def update(self, w: Value, g: Value, s: State) -> Value:
        beta1, beta2 = self.betas
        beta3 = sqrt(beta2) if self.beta3 is None else self.beta3
        if not self.decouple:
            g = plus_decay(g, w, self.weight_decay)
        rate = s.d * self.lr
        if self.use_bias_correction:
            rate *= sqrt(1 - beta2 ** (s.k + 1)) / (1 - beta1 ** (s.k + 1))

        # At a rate of 0 the averages stand still.
        d = where(self.lr > 0, s.d, 0)
        kept1, kept2, kept3 = (where(self.lr > 0, beta, 1) for beta in (beta1, beta2, beta3))
        s.exp_avg = kept1 * s.exp_avg + d * (1 - beta1) * g
        s.exp_avg_sq = kept2 * s.exp_avg_sq + d * d * (1 - beta2) * g * g
        s.grad_sum = kept3 * s.grad_sum + d / self.d0 * (d if self.safeguard_warmup else rate) * g
        progress = model_total(d / self.d0 * rate * total(g * (s.first_weight - w)))
        length = model_total(where(self.lr > 0, total(abs(s.grad_sum)), 0))

        # Nothing changes until there is a gradient to go by.
        numerator = beta3 * s.d_numerator + progress
        estimate, moves = self.d_coef * numerator / length, length != 0
        s.d_numerator = where(moves, numerator, s.d_numerator)
        s.d_max = where(moves, at_least(s.d_max, estimate), s.d_max)
        grown = s.d_max
        if self.growth_rate is not None:  # which does not hold back the first rise
            start = where(s.d == self.d0, at_least(s.d, estimate), s.d)
            grown = at_most(grown, start * self.growth_rate)
        s.d = where(moves, grown, s.d)
        s.k += moves

        rate = where(moves, rate, 0)
        decayed = (1 - rate * self.weight_decay) * w if self.decouple else w
        return decayed - rate * s.exp_avg / (sqrt(s.exp_avg_sq) + s.d * self.eps)

    def check(self) -> None:
        if self.d0 == 0:
            raise refusal("d0", "above 0", self.d0)
        if (self.beta3 or 0) >= 1:
            raise refusal("beta3", "at least 0 and below 1", self.beta3)

    @classmethod
    def start(cls, name: str, group: Mapping[str, Any], state: Mapping[str, Any]) -> float:
        return float(group["d0"]) if name in ("d", "d_max") else 0.0
