"""Optimizers with planted faults, as a plug-in: OPTBENCH_PLUGINS=benchmarks.faulty_optimizers.

Each is torch's Adam until step `onset`, and has its fault from then on.
"""

import math

import torch
from torch import nn

import optim
from app.catalog import register_model


class Faulty(torch.optim.Adam):
    def __init__(self, params, lr=1e-3, onset=0):
        super().__init__(params, lr=lr)
        self.age = -onset
        self.weights = self.param_groups[0]["params"][0]
        self.history = []

    @torch.no_grad()
    def step(self, closure=None):
        self.age += 1
        if self.age > 0:
            self.misbehave()
        return super().step(closure)

    def misbehave(self):
        raise NotImplementedError


class GrowingWork(Faulty):
    """Works out NAdam's product of momenta from the first step, at every step."""

    def misbehave(self):
        self.product = math.prod(1 - 0.5 * 0.96 ** (t / 250) for t in range(20 * self.age))


class ExtraWork(Faulty):
    """Starts to measure the gradient's percentiles."""

    def misbehave(self):
        self.sorted = self.weights.grad.flatten()[:20_000].sort()


class Hoarding(Faulty):
    """Keeps a part of every gradient."""

    def misbehave(self):
        self.history.append(self.weights.grad.flatten()[:50_000].clone())


class Rereading(Hoarding):
    """Also reads what it has kept, at every step."""

    def misbehave(self):
        super().misbehave()
        self.total = sum(gradient[0] for gradient in self.history)


class BackwardHooks(Faulty):
    """Adds a gradient hook at every step and never removes one."""

    def misbehave(self):
        self.weights.register_hook(lambda gradient: gradient.view_as(gradient))


class ForwardHooks(Faulty):
    """Likewise, with a hook on every module's forward pass."""

    def misbehave(self):
        nn.modules.module.register_module_forward_hook(lambda *_: None)


class RateJump(Faulty):
    """Raises its rate enough to undo the training."""

    factor = 300

    def misbehave(self):
        for group in self.param_groups:
            group["lr"] = self.factor * self.defaults["lr"]


class RateBlowUp(RateJump):
    """Raises its rate enough to overflow."""

    factor = 1e25


class Overflowing(Faulty):
    """Makes every fifth gradient infinite."""

    def misbehave(self):
        if self.age == 1:
            self.weights.register_hook(self.spoil)

    def spoil(self, gradient):
        self.history.append(None)
        return gradient if len(self.history) % 5 else torch.full_like(gradient, math.inf)


def hookable(data):
    """The built-in MLP is differentiated without autograd, where hooks would never run."""
    layers = nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU()
    return nn.Sequential(nn.Flatten(), *layers, nn.Linear(128, data.classes))


register_model("hookable", hookable)
optim.register("growing-work", GrowingWork)
optim.register("extra-work", ExtraWork)
optim.register("hoarding", Hoarding)
optim.register("rereading", Rereading)
optim.register("backward-hooks", BackwardHooks)
optim.register("forward-hooks", ForwardHooks)
optim.register("rate-jump", RateJump)
optim.register("rate-blow-up", RateBlowUp)
optim.register("overflowing", Overflowing)
