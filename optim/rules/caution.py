from dataclasses import dataclass

from optim.rules.base import Rule
from optim.rules.symbols import at_least, mean
from optim.rules.values import Value


@dataclass(kw_only=True, eq=False)
class WithCaution(Rule):
    """A rule that can be made cautious (Liang et al., 2024)."""

    cautious: bool = False

    not_in_torch = (*Rule.not_in_torch, "cautious")

    def masked(self, direction: Value, g: Value) -> Value:
        """If `cautious`, zero the elements that oppose the gradient, and scale up the rest."""
        if not self.cautious:
            return direction
        agrees = direction * g > 0
        return direction * agrees / at_least(mean(agrees), 1e-3)
