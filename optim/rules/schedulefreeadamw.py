from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from optim.rules.base import Rate, Rule, State
from optim.rules.checks import refusal
from optim.rules.symbols import at_least, at_most, lerp, plus_decay, sqrt
from optim.rules.values import Value, where


@dataclass
class ScheduleFreeAdamW(Rule):
    """AdamW that averages its iterates instead of decaying its rate (Defazio et al., 2024).

    The weight is the paper's y while it trains, and the average x after `eval()`.
    """

    lr: Rate = 2.5e-3
    betas: tuple[float, float] = (0.9, 0.999)
    eps: float = 1e-8
    weight_decay: float = 0.0
    warmup_steps: int = 0
    r: float = 0.0
    weight_lr_power: float = 2.0

    lr_range = (1e-4, 1e-1)
    weight_copies = ("z",)
    schedule_free = True

    def update(self, w: Value, g: Value, s: State) -> Value:
        beta1, beta2 = self.betas
        s.step += 1
        lr = self.lr * at_most(s.step / at_least(self.warmup_steps, 1), 1)
        s.lr_max = at_least(s.lr_max, lr)
        weight = s.step**self.r * s.lr_max**self.weight_lr_power
        s.weight_sum += weight
        c = where(s.weight_sum > 0, weight / s.weight_sum, 0)

        s.exp_avg_sq = beta2 * s.exp_avg_sq + (1 - beta2) * g * g
        u = g / (sqrt(s.exp_avg_sq / (1 - beta2**s.step)) + self.eps)
        u = plus_decay(u, w, self.weight_decay)
        y = lerp(w, s.z, c) + lr * (beta1 * (1 - c) - 1) * u
        s.z -= lr * u
        return y

    def check(self) -> None:
        if self.betas[0] == 0:  # y would be z, from which x cannot be found
            raise refusal("betas", "2 numbers, of which the first is above 0", self.betas)

    @classmethod
    def start(cls, name: str, group: Mapping[str, Any], state: Mapping[str, Any]) -> float:
        # Checkpoints of the authors' class keep the counters in the group.
        saved = group.get("k" if name == "step" else name) if "z" in state else None
        return super().start(name, group, state) if saved is None else float(saved)
