from dataclasses import dataclass

from optim.rules.base import LOOP_AND_FOREACH, Rate, Rule, State
from optim.rules.checks import refusal
from optim.rules.symbols import at_least, at_most, column_mean, lerp, mean, row_mean, sqrt
from optim.rules.values import Value, where


@dataclass
class Adafactor(Rule):
    """Steps scaled by average squares of rows and columns only (Shazeer and Stern, 2018)."""

    lr: Rate = 1e-2
    beta2_decay: float = -0.8
    eps: tuple[float | None, float] = (None, 1e-3)
    d: float = 1.0
    weight_decay: float = 0.0

    lr_range = (1e-3, 1.0)
    stacks_matrices = True
    torch_forms = LOOP_AND_FOREACH

    def update(self, w: Value, g: Value, s: State) -> Value:
        eps1 = self.machine_eps if self.eps[0] is None else self.eps[0]
        s.step += 1
        share = s.step**self.beta2_decay
        if self.weight_is_matrix:
            s.row_var = lerp(s.row_var, row_mean(g * g), share)
            s.col_var = lerp(s.col_var, column_mean(g * g), share)
            relative = s.row_var / at_least(column_mean(s.row_var), eps1)
            scale = 1 / sqrt(relative) / sqrt(s.col_var)  # no root is taken for each element
        else:
            s.variance = lerp(s.variance, g * g, share)
            scale = 1 / sqrt(s.variance)
        u = g * at_most(scale, 1 / eps1)

        # As in torch, a size that is NaN gives way to its bound.
        size, excess = sqrt(mean(w * w)), sqrt(mean(u * u)) / self.d
        rate = where(size > self.eps[1], size, self.eps[1]) * at_most(1 / sqrt(s.step), self.lr)
        return (1 - self.lr * self.weight_decay) * w - rate / where(excess > 1, excess, 1) * u

    def check(self) -> None:
        if self.beta2_decay > 0:
            raise refusal("beta2_decay", "0 or less", self.beta2_decay)
        if any(each is not None and each < 0 for each in self.eps):
            raise refusal("eps", "2 numbers, each 0 or more", self.eps)
        if self.d < 1:
            raise refusal("d", "1 or more", self.d)
