"""Learning-rate schedules, as a factor on each parameter group's own rate at every step."""

import math
from collections.abc import Callable, Sequence

from torch import Tensor
from torch.optim import Optimizer

from optbench.schema.job import JobSpec, Schedule
from workers.training.errors import TrainingError

WSD_DECAY_SHARE = 0.2  # of the steps after the warm-up
# Functions of the share of steps taken since the warm-up ended, and of the factor to end at.
DECAYS: dict[Schedule, Callable[[float, float], float]] = {
    "constant": lambda progress, end: 1.0,
    "cosine": lambda progress, end: end + (1 - end) * (1 + math.cos(math.pi * progress)) / 2,
    "linear": lambda progress, end: end + (1 - end) * (1 - progress),
    "step": lambda progress, end: max(end, 0.1 ** ((progress >= 0.5) + (progress >= 0.75))),
    "wsd": lambda progress, end: min(1.0, end + (1 - end) * (1 - progress) / WSD_DECAY_SHARE),
}


class Scheduler:
    """Sets each step's rates. It has no state, so a resumed run needs none from a checkpoint."""

    def __init__(self, optimizer: Optimizer, spec: JobSpec, steps_per_epoch: int) -> None:
        self.optimizer = optimizer
        self.decay, self.end = DECAYS[spec.schedule], spec.min_lr_ratio
        self.warmup_steps = max(
            round(spec.warmup_epochs * steps_per_epoch), int(spec.warmup_epochs > 0)
        )
        self.total_steps = spec.epochs * steps_per_epoch
        # Without a schedule the rate is left alone, for optimizers that set their own.
        self.base_rates: list[float] = []
        if spec.schedule != "constant" or spec.warmup_epochs:
            if any(group.get("lr") is None for group in optimizer.param_groups):
                raise TrainingError(f"{spec.optimizer} has no lr to schedule or to warm up.")
            self.base_rates = [float(group["lr"]) for group in optimizer.param_groups]

    def rates_at(self, step: int) -> list[float]:
        """Give a rate for each group, or none if there is no schedule."""
        if not self.base_rates:
            return []
        if step < self.warmup_steps:
            factor = (step + 1) / self.warmup_steps
        else:
            progress = (step - self.warmup_steps) / (self.total_steps - self.warmup_steps)
            factor = self.decay(progress, self.end)
        return [rate * factor for rate in self.base_rates]

    def set_rates(self, rates: Sequence[float | Tensor]) -> None:
        for group, rate in zip(self.optimizer.param_groups, rates, strict=False):
            group["lr"] = rate
