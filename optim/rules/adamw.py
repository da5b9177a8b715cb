from dataclasses import dataclass, field

from optim.rules.adam import Adam


@dataclass
class AdamW(Adam):
    """Adam with weight decay kept apart from the gradient (Loshchilov and Hutter, 2019)."""

    weight_decay: float = 1e-2
    decoupled_weight_decay: bool = field(default=True, init=False)
