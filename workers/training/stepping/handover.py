"""Lets an optimizer step from Python between replays of the forward and backward passes."""

from collections.abc import Callable, Sequence

import torch

from workers.training.errors import ReplayError
from workers.training.learner import Learner


class Handover:
    """A graph works at fixed addresses, while optimizers clear, keep and rebind their tensors."""

    def __init__(self, learner: Learner) -> None:
        """Create it before the first step."""
        self._learner = learner
        self._params = list(learner.model.parameters())
        self._weights = [param.data for param in self._params]

    def note_graph(self) -> None:
        """Call it just after capture."""
        rebinds = self._rebound()
        self._weights = [param.data for param in self._params]
        self._trained = [param for param in self._params if param.grad is not None]
        self._grads = [param.grad for param in self._params if param.grad is not None]
        self._required = [param.requires_grad for param in self._params]
        for index in rebinds:  # it may keep the old tensor, so it must never get the graph's
            self._params[index].data = self._weights[index].clone()

    def step(self, replay: Callable[[], None]) -> None:
        if rebound := self._rebound():
            torch._foreach_copy_(
                [self._weights[index] for index in rebound],
                [self._params[index].data for index in rebound],
            )
        replay()
        grads: Sequence[torch.Tensor] = self._grads
        if self._learner.implementation == "plugin":  # it may keep what the next replay overwrites
            grads = torch._foreach_mul(self._grads, 1)
        for param, grad in zip(self._trained, grads, strict=True):
            param.grad = grad
        self._learner.update()

    def check(self) -> None:
        """Raises if the optimizer has done what the recorded passes cannot follow."""
        required = [param.requires_grad for param in self._params]
        if self._learner.needs_python or required != self._required:
            raise ReplayError("the optimizer added a hook or froze a weight after capture")

    def _rebound(self) -> list[int]:
        pairs = enumerate(zip(self._params, self._weights, strict=True))
        return [index for index, (param, weight) in pairs if param.data_ptr() != weight.data_ptr()]
