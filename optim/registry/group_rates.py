"""Finds out by trial whether a plug-in gives each parameter group a rate of its own."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from optim.registry.build import optimizer_and_scheduler
from optim.registry.constructor import tried
from optim.registry.plugin import Plugin
from optim.registry.signatures import step_caller

STEPS = 4  # some optimizers only gather statistics at first
FACTOR = 1 / 64


def follows_group_rates(recipe: Plugin, values: Mapping[str, Any]) -> bool:
    """Tell whether a lower rate for the head slows the head, and not the other layers alike.

    A class that cannot step on a tiny model at all gets the benefit of the doubt.
    """
    plain = tried(lambda: _distances(recipe, values, {}))
    if isinstance(plain, BaseException) or not all(each > 0 for each in plain):
        return True
    slowed = tried(lambda: _distances(recipe, values, {"head": FACTOR}))
    if isinstance(slowed, BaseException):
        return False
    hidden, head = (after / before for after, before in zip(slowed, plain, strict=True))
    return bool(head < hidden / 2)


def _distances(recipe: Plugin, values: Mapping[str, Any], factors: dict[str, float]) -> list[float]:
    """Train a tiny model briefly, and return how far its hidden matrix and its head have moved."""

    def closure() -> Tensor:
        model.zero_grad()
        with torch.enable_grad():
            loss = nn.functional.mse_loss(model(inputs), targets)
            torch.autograd.backward(loss)
        return loss

    with torch.random.fork_rng(devices=[]), torch.compiler.set_stance("force_eager"):
        torch.default_generator.manual_seed(0)
        hidden, head = nn.Linear(8, 8), nn.Linear(8, 4)
        model = nn.Sequential(hidden, nn.Tanh(), head)
        inputs, targets = torch.randn(16, 8), torch.randn(16, 4)
        starts = {layer.weight: layer.weight.detach().clone() for layer in (hidden, head)}
        optimizer: Any = optimizer_and_scheduler(
            recipe, model, steps=STEPS, hyperparameters=values, lr_multipliers=factors
        )[0]
        if recipe.schedule_free:
            optimizer.train()
        call, _ = step_caller(optimizer.step, recipe.declared.get("closure", True))
        for _ in range(STEPS):
            closure()
            call(optimizer.step, closure, closure)
    return [float((weight.detach() - start).norm()) for weight, start in starts.items()]
