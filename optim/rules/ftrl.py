from dataclasses import dataclass

from optim.rules.base import Rate, Rule, State
from optim.rules.ftml import is_moving
from optim.rules.symbols import at_least, at_most, differs, sqrt
from optim.rules.values import Value, where


@dataclass
class FTRL(Rule):
    """Follow the regularised leader, whose L1 term gives exact zeros (McMahan et al., 2013)."""

    lr: Rate = 0.1
    l1: float = 0.01
    beta: float = 1.0
    weight_decay: float = 0.0

    lr_range = (3e-4, 3e-1)  # for the small `beta` that jobs have

    def update(self, w: Value, g: Value, s: State) -> Value:
        n = s.n + g * g
        z = s.z + g - (sqrt(n) - sqrt(s.n)) * w / self.lr
        shrunk = at_most(at_least(z, -self.l1), self.l1) - z  # −sign(z)·max(|z| − l1, 0)
        leader = shrunk / ((self.beta + sqrt(n)) / self.lr + self.weight_decay)
        moving = is_moving(self.lr)
        s.n, s.z = where(moving, n, s.n), where(moving, z, s.z)
        return where(moving, where(differs(shrunk, 0), leader, 0), w)
