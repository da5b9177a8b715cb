from dataclasses import dataclass

from optim.rules.adam import track_moments
from optim.rules.base import Rate, State
from optim.rules.caution import WithCaution
from optim.rules.checks import refusal
from optim.rules.symbols import at_least, at_most, differs, norm, plus_decay, sqrt
from optim.rules.values import Value, where


@dataclass
class LAMB(WithCaution):
    """Adam with each tensor's step scaled to the norm of its weights (You et al., 2020)."""

    lr: Rate = 1e-3
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-6
    weight_decay: float = 0.0
    bias_correction: bool = True
    lower_bound: float | None = None
    upper_bound: float | None = None
    always_adapt: bool = True

    lr_range = (3e-4, 3e-1)

    def update(self, w: Value, g: Value, s: State) -> Value:
        filled1, filled2 = track_moments(g, s, self.betas)
        m, deviation = self.masked(s.exp_avg, g), sqrt(s.exp_avg_sq)
        if self.bias_correction:
            m, deviation = m / filled1, deviation / sqrt(filled2)
        u = plus_decay(m / (deviation + self.eps), w, self.weight_decay)
        r = norm(w)
        if self.lower_bound is not None:
            r = at_least(r, self.lower_bound)
        if self.upper_bound is not None:
            r = at_most(r, self.upper_bound)
        length = norm(u)
        trust = where(r > 0, where(length > 0, r / length, 1), 1)
        if not self.always_adapt:
            trust = where(differs(self.weight_decay, 0), trust, 1)
        return w - self.lr * trust * u

    def check(self) -> None:
        if self.upper_bound is not None and (self.lower_bound or 0) > self.upper_bound:
            expected = f"at most upper_bound ({self.upper_bound})"
            raise refusal("lower_bound", expected, self.lower_bound)
