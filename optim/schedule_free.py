"""Switches a Schedule-Free optimizer's weights between training and evaluation."""

from typing import Any

import torch
from torch import Tensor

from optim.optimizer import FusedOptimizer


class ScheduleFreeOptimizer(FusedOptimizer):
    """The weights are y = beta1·x + (1 − beta1)·z in training, and the average x in evaluation."""

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        super().add_param_group(param_group)
        param_group["train_mode"] = self.param_groups[0].get("train_mode", True)

    def train(self) -> None:
        """Put the weights that gradients are taken at into the model. It starts in this mode."""
        self._switch(training=True)

    def eval(self) -> None:
        """Put the averaged weights into the model, to evaluate or to save it."""
        self._switch(training=False)

    @torch.no_grad()
    def _switch(self, training: bool) -> None:
        for group in self.param_groups:
            if group["train_mode"] != training:
                beta1 = float(group["betas"][0])
                for param in group["params"]:
                    if "z" in (state := self.state.get(param, {})):
                        _move(param, state, 1 - beta1 if training else 1 - 1 / beta1)
                group["train_mode"] = training

    def _check_ready(self) -> None:
        if not all(group["train_mode"] for group in self.param_groups):
            raise RuntimeError("the model has its averaged weights: call optimizer.train() first")


def _move(param: Tensor, state: dict[str, Any], share: float) -> None:
    weight = param.to(torch.promote_types(param.dtype, torch.float32))
    master = state.get("master") if weight.dtype != param.dtype else None
    if master is not None:  # as in a step, a weight that was changed from outside wins
        weight = master.copy_(torch.where(master.to(param) == param, master.to(weight), weight))
    param.copy_(weight.lerp_(state["z"].to(weight), share))
