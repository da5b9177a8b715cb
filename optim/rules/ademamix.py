from dataclasses import dataclass

from optim.rules.adam import track_moments
from optim.rules.base import Rate, State
from optim.rules.caution import WithCaution
from optim.rules.symbols import at_most, exp, lerp, log, sqrt
from optim.rules.values import Operand, Value


@dataclass
class AdEMAMix(WithCaution):
    """AdamW with a second, far slower average of the gradient (Pagliardini et al., 2024)."""

    lr: Rate = 1e-3
    betas: tuple[float, float, float] = (0.9, 0.999, 0.9999)
    eps: float = 1e-8
    weight_decay: float = 0.0
    alpha: float = 5.0
    t_alpha_beta3: float | None = None

    lr_range = (5e-5, 5e-2)

    def update(self, w: Value, g: Value, s: State) -> Value:
        filled1, filled2 = track_moments(g, s, self.betas[:2])
        alpha, beta3 = self._warmed_up(s.step)
        s.exp_avg_slow = lerp(s.exp_avg_slow, g, 1 - beta3)
        m = self.masked(s.exp_avg / filled1 + alpha * s.exp_avg_slow, g)
        move = self.lr * m / (sqrt(s.exp_avg_sq) / sqrt(filled2) + self.eps)
        return (1 - self.lr * self.weight_decay) * w - move

    def _warmed_up(self, step: Value) -> tuple[Operand, Operand]:
        """Alpha, and the slow average's half-life, grow linearly over `t_alpha_beta3` steps."""
        beta1, _, beta3 = self.betas
        if self.t_alpha_beta3 is None:
            return self.alpha, beta3
        done = at_most(step / self.t_alpha_beta3, 1)
        return done * self.alpha, at_most(
            exp(1 / ((1 - done) / log(beta1) + done / log(beta3))), beta3
        )
