from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from optim.rules.base import Rate, Rule, State
from optim.rules.checks import refusal
from optim.rules.symbols import MatrixWork, lerp, sqrt
from optim.rules.values import Value, where

into_eigenbasis = MatrixWork("into_eigenbasis", reads_device=True)  # also keeps the bases current
out_of_eigenbasis = MatrixWork("out_of_eigenbasis")


@dataclass
class SOAP(Rule):
    """Adam in the eigenbasis of Shampoo's preconditioner (Vyas et al., 2024)."""

    lr: Rate = 3e-3
    betas: tuple[float, float] = (0.95, 0.95)
    shampoo_beta: float | None = None
    eps: float = 1e-8
    weight_decay: float = 0.01
    precondition_frequency: int = 10
    max_precondition_dim: int = 10_000
    precondition_1d: bool = False
    correct_bias: bool = True

    lr_range = (1e-4, 1e-1)

    def update(self, w: Value, g: Value, s: State) -> Value:
        beta1, beta2 = self.betas
        t = s.step  # the first gradient only sets up the bases
        s.step += 1
        g = into_eigenbasis(g)
        s.exp_avg = where(t > 0, lerp(s.exp_avg, g, 1 - beta1), 0)
        s.exp_avg_sq = where(t > 0, lerp(s.exp_avg_sq, g * g, 1 - beta2), 0)
        u = out_of_eigenbasis(s.exp_avg / (sqrt(s.exp_avg_sq) + self.eps))
        lr = self.lr * sqrt(1 - beta2**t) / (1 - beta1**t) if self.correct_bias else self.lr
        return where(t > 0, (1 - self.lr * self.weight_decay) * (w - lr * u), w)

    def check(self) -> None:
        if self.precondition_frequency < 1:
            raise refusal("precondition_frequency", "1 or more", self.precondition_frequency)
        if (self.shampoo_beta or 0) >= 1:
            raise refusal("shampoo_beta", "at least 0 and below 1", self.shampoo_beta)

    @classmethod
    def matrix_state(cls, shape: tuple[int, ...], group: Mapping[str, Any]) -> list[str]:
        if 0 in shape or (len(shape) == 1 and not group["precondition_1d"]):
            return []
        rotated = [k for k, size in enumerate(shape) if 1 < size <= group["max_precondition_dim"]]
        return [f"{kind}_{k}" for k in rotated for kind in ("gram", "basis")]
