from dataclasses import dataclass, field

from optim.rules.base import Rate, State
from optim.rules.checks import refusal
from optim.rules.muon import Muon, MuonWithAdamW
from optim.rules.symbols import lerp, norm, row_mean, sqrt
from optim.rules.values import Value

TINY = 1e-10  # `eps` belongs to the Newton–Schulz iteration


@dataclass
class NorMuon(Muon):
    """Muon with each row's step scaled by a running average of its squares (Li et al., 2025)."""

    lr: Rate = 0.02
    weight_decay: float = 0.0
    beta2: float = field(default=0.95, kw_only=True)

    revision = 1
    torch_forms = ()

    def direction(self, move: Value, s: State) -> Value:
        o = super().direction(move, s)
        s.second_momentum_buffer = lerp(s.second_momentum_buffer, row_mean(o * o), 1 - self.beta2)
        u = o / (sqrt(s.second_momentum_buffer) + TINY)
        return norm(o) / (norm(u) + TINY) * u

    def check(self) -> None:
        super().check()
        if self.beta2 >= 1:
            raise refusal("beta2", "at least 0 and below 1", self.beta2)


@dataclass
class NorMuonWithAdamW(MuonWithAdamW, NorMuon):
    """NorMuon for a whole model, with the defaults and the groups of `MuonWithAdamW`."""

    lr: Rate = Muon.lr
    weight_decay: float = Muon.weight_decay
