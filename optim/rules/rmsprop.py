from dataclasses import KW_ONLY, dataclass

from optim.rules.base import LOOP_AND_FOREACH, Rate, Rule, State
from optim.rules.symbols import lerp, plus_decay, sqrt
from optim.rules.values import Value


@dataclass
class RMSprop(Rule):
    """Steps scaled by a running average of the squared gradient (Tieleman and Hinton, 2012).

    `lr_in_momentum` and `eps_inside_sqrt` give the form that Keras and MXNet use.
    """

    lr: Rate = 1e-2
    alpha: float = 0.99
    eps: float = 1e-8
    weight_decay: float = 0.0
    momentum: float = 0.0
    centered: bool = False
    _: KW_ONLY
    lr_in_momentum: bool = False
    eps_inside_sqrt: bool = False

    lr_range = (3e-5, 3e-2)
    switches = ("momentum",)
    torch_forms = LOOP_AND_FOREACH
    not_in_torch = (*Rule.not_in_torch, "lr_in_momentum", "eps_inside_sqrt")

    def update(self, w: Value, g: Value, s: State) -> Value:
        g = plus_decay(g, w, self.weight_decay)
        s.step += 1
        spread = s.square_avg = self.alpha * s.square_avg + (1 - self.alpha) * g * g
        if self.centered:
            s.grad_avg = lerp(s.grad_avg, g, 1 - self.alpha)
            spread -= s.grad_avg * s.grad_avg
        g /= sqrt(spread + self.eps) if self.eps_inside_sqrt else sqrt(spread) + self.eps
        if self.momentum is None:
            return w - self.lr * g
        push = -self.lr * g if self.lr_in_momentum else g
        s.momentum_buffer = self.momentum * s.momentum_buffer + push
        return w + s.momentum_buffer if self.lr_in_momentum else w - self.lr * s.momentum_buffer
