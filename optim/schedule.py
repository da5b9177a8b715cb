"""Learning-rate schedules, as a factor on each parameter group's own rate at every step."""

import math
from collections.abc import Callable, Sequence
from copy import deepcopy
from typing import Any

from torch import Tensor
from torch.optim import Optimizer
from torch.optim.lr_scheduler import LRScheduler

from optim.optimizer import FusedOptimizer

WSD_DECAY_SHARE = 0.2  # of the steps after the warm-up
# Functions of the share of steps taken since the warm-up ended, and of the factor to end at.
DECAYS: dict[str, Callable[[float, float], float]] = {
    "constant": lambda progress, end: 1.0,
    "cosine": lambda progress, end: end + (1 - end) * (1 + math.cos(math.pi * progress)) / 2,
    "linear": lambda progress, end: end + (1 - end) * (1 - progress),
    "step": lambda progress, end: max(end, 0.1 ** ((progress >= 0.5) + (progress >= 0.75))),
    "wsd": lambda progress, end: min(1.0, end + (1 - end) * (1 - progress) / WSD_DECAY_SHARE),
}


class Scheduler(LRScheduler):
    """Sets each step's rates. Call `step()` after each of the optimizer's steps, as in torch.

    The rates depend only on the step's number, so a job sets them with `rates_at` and `set_rates`,
    and needs nothing from a checkpoint.
    """

    def __init__(
        self, optimizer: Optimizer, schedule: str, steps: int, warmup_steps: int, end: float
    ) -> None:
        # torch's constructor is skipped, as it wraps the optimizer's step and requires a rate.
        if schedule not in DECAYS:
            raise ValueError(f"schedule must be one of {', '.join(DECAYS)}, not {schedule!r}")
        if not 0 <= warmup_steps <= steps or steps < 1:
            raise ValueError(f"steps must be at least 1, and cover the warm-up, not {steps}")
        self.optimizer, self.schedule, self.end = optimizer, schedule, end
        self.total_steps, self.warmup_steps = steps, warmup_steps
        # A graph lends our own optimizers its tensors as rates, and those must not be filled.
        self._fills = not isinstance(optimizer, FusedOptimizer)
        # Without a schedule the rate is left alone, for optimizers that set their own.
        self.base_rates: list[float | Tensor] = []
        if schedule != "constant" or warmup_steps:
            if any(group.get("lr") is None for group in optimizer.param_groups):
                raise ValueError("it has no lr to schedule or to warm up")
            self.base_rates = self.get_last_lr()
            for group in optimizer.param_groups if self._fills else ():
                group.setdefault("initial_lr", deepcopy(group["lr"]))
        self.step(0)

    def rates_at(self, step: int) -> list[float | Tensor]:
        """Give a rate for each group, or none if there is no schedule."""
        if not self.base_rates:
            return []
        if step < self.warmup_steps:
            factor = (step + 1) / self.warmup_steps
        else:
            progress = (step - self.warmup_steps) / max(1, self.total_steps - self.warmup_steps)
            factor = DECAYS[self.schedule](min(progress, 1.0), self.end)
        return [rate * factor for rate in self.base_rates]

    def set_rates(self, rates: Sequence[float | Tensor]) -> None:
        """Set the groups' rates. One that is a tensor is filled in place, as torch fills it."""
        for group, rate in zip(self.optimizer.param_groups, rates, strict=False):
            if self._fills and isinstance(group["lr"], Tensor):
                group["lr"].fill_(rate)
            else:
                group["lr"] = rate

    def step(self, epoch: int | None = None) -> None:
        """Set the rates of the next step, or of the step numbered `epoch`."""
        self.last_epoch = self.last_epoch + 1 if epoch is None else epoch
        self.set_rates(self.rates_at(self.last_epoch))

    def get_last_lr(self) -> list[float | Tensor]:
        return [deepcopy(group.get("lr")) for group in self.optimizer.param_groups]  # type: ignore[misc]

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        super().load_state_dict(state_dict)
        self.step(self.last_epoch)
