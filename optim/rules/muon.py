from dataclasses import dataclass, field
from typing import ClassVar

from optim.rules.adamw import AdamW
from optim.rules.base import Rate, Rule, State
from optim.rules.checks import check_choice, refusal
from optim.rules.symbols import COLUMNS, ROWS, at_least, lerp, orthogonalized, sqrt
from optim.rules.values import Value

RATE_FACTORS = {
    None: sqrt(at_least(ROWS / COLUMNS, 1)),
    "original": sqrt(at_least(ROWS / COLUMNS, 1)),
    "match_rms_adamw": 0.2 * sqrt(at_least(ROWS, COLUMNS)),
    "spectral_unclamped": sqrt(ROWS / COLUMNS),
}


@dataclass
class Muon(Rule):
    """Momentum made orthogonal by Newton–Schulz iteration (Jordan et al., 2024)."""

    lr: Rate = 1e-3
    weight_decay: float = 0.1
    momentum: float = 0.95
    nesterov: bool = True
    ns_coefficients: tuple[float, float, float] = (3.4445, -4.775, 2.0315)
    eps: float = 1e-7
    ns_steps: int = 5
    adjust_lr_fn: str | None = None
    # Each step has its own coefficients, from Amsel et al., 2025.
    polar_express: bool = field(default=False, kw_only=True)

    revision = 3
    lr_range = (1e-4, 1e-1)
    torch_forms: ClassVar[tuple[str, ...]] = ("torch-loop",)
    not_in_torch = (*Rule.not_in_torch, "maximize", "polar_express")

    def update(self, w: Value, g: Value, s: State) -> Value:
        s.momentum_buffer = lerp(s.momentum_buffer, g, 1 - self.momentum)
        move = lerp(g, s.momentum_buffer, self.momentum) if self.nesterov else s.momentum_buffer
        lr = self.lr * RATE_FACTORS[self.adjust_lr_fn]
        return (1 - self.lr * self.weight_decay) * w - lr * self.direction(move, s)

    def direction(self, move: Value, s: State) -> Value:
        return orthogonalized(move)

    def check(self) -> None:
        check_choice("adjust_lr_fn", self.adjust_lr_fn, RATE_FACTORS)
        if self.ns_steps > 99:
            raise refusal("ns_steps", "from 0 to 99", self.ns_steps)
        if self.polar_express and tuple(self.ns_coefficients) != Muon.ns_coefficients:
            raise refusal("ns_coefficients", "left out with polar_express", self.ns_coefficients)

    @classmethod
    def check_shape(cls, shape: tuple[int, ...]) -> None:
        if len(shape) != 2:
            raise ValueError(
                f"{cls.__name__} only supports 2D parameters, not one of shape {shape}: "
                "give the others to AdamW"
            )


@dataclass
class MuonWithAdamW(Muon):
    """Muon for a whole model: filters count as matrices, and `use_muon=False` groups get AdamW."""

    use_muon: bool = True
    adamw_betas: tuple[float, float] = (0.9, 0.999)

    def update(self, w: Value, g: Value, s: State) -> Value:
        rest = AdamW(lr=self.lr, betas=self.adamw_betas, weight_decay=self.weight_decay)
        return super().update(w, g, s) if self.use_muon else rest.update(w, g, s)

    @classmethod
    def check_shape(cls, shape: tuple[int, ...]) -> None:
        """Any shape will do."""
