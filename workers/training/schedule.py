"""Gives a stepper its learner's scheduler."""

from torch.optim import Optimizer

from optbench.schema.job import JobSpec
from optim import schedule


def Scheduler(optimizer: Optimizer, spec: JobSpec, steps: int) -> schedule.Scheduler:
    scheduler: schedule.Scheduler = SCHEDULERS.pop(id(optimizer))
    return scheduler


SCHEDULERS: dict[int, schedule.Scheduler] = {}
