"""What an optimizer needs at each step beyond gradients: a closure, or the gradients' graph."""

import inspect
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from optbench.schema.job import JobSpec
from optim.registry.needs import needs_closure, needs_graph
from workers.training.errors import TrainingError, first_line
from workers.training.state.holdings import held_by, unwrapped


class Needs(NamedTuple):
    closure: bool = False
    graph: bool = False  # through the gradients, which it differentiates


def needs_of(optimizer: Optimizer, model: nn.Module, spec: JobSpec) -> Needs:
    if spec.implementation != "plugin":
        return Needs()
    (outer,) = unwrapped(optimizer)
    nested = [part for part in held_by([outer], [model]) if isinstance(part, Optimizer)]
    arguments = inspect.signature(outer.step).parameters.values()
    takes_closure = any("closure" in a.name or a.kind is a.VAR_POSITIONAL for a in arguments)
    closure = takes_closure and any(needs_closure(type(part)) for part in nested)
    graph = getattr(outer, "is_second_order", None)  # timm's convention
    if graph is None:
        graph = any(getattr(p, "is_second_order", False) or needs_graph(type(p)) for p in nested)
    if graph and spec.precision in ("fp16", "fp16-master", "bf16-master"):
        raise TrainingError(
            f"{spec.optimizer} differentiates its gradients, which it cannot do through "
            f"{spec.precision}'s loss scaling or float32 masters: choose fp32 or bf16."
        )
    return Needs(closure, bool(graph))


def is_divergence(error: RuntimeError, loss: Tensor | float) -> bool:
    """Tell whether an error only means that the numbers overflowed, as Shampoo's can."""
    is_linear_algebra = isinstance(error, torch.linalg.LinAlgError)  # type: ignore[attr-defined]
    return is_linear_algebra and ("non-finite" in str(error) or not math.isfinite(loss))


def explain_missing_graph(error: RuntimeError, name: str) -> None:
    """Raise a clearer error if the step failed because its gradients have no graph."""
    if "does not require grad" in str(error):
        raise TrainingError(
            f"{name} differentiates what has no graph ({first_line(error)}). "
            "Give its class `is_second_order = True`, and the loss and gradients will have one."
        ) from error


class Closures:
    """Makes the closure for an optimizer that evaluates the loss itself, such as SAM or L-BFGS.

    Each step's first pass is taken before the optimizer is called, since SAM expects that.
    """

    def __init__(self, model: nn.Module, unscaled_later: bool) -> None:
        """Pass `unscaled_later` if the gradients will be unscaled in place, and so not copied."""
        self._copies_grads = not unscaled_later
        self._params = list(model.parameters())
        self._with_buffers = [module for module in model.modules() if module._buffers]

    @contextmanager
    def after_first_pass(
        self, loss: Tensor, evaluate: Callable[[], Tensor]
    ) -> Iterator[Callable[[], Tensor]]:
        """Yield the closure. Its first call reuses the first pass if no weight has changed."""
        params, is_first = self._params, True
        weights = [param.detach().clone() for param in params]
        grads = [
            p.grad.clone() if p.grad is not None and self._copies_grads else p.grad for p in params
        ]

        def closure() -> Tensor:
            nonlocal is_first
            was_first, is_first = is_first, False
            if was_first and all(map(torch.equal, params, weights)):
                for param, grad in zip(params, grads, strict=True):
                    param.grad = grad
                return loss
            with torch.enable_grad():
                return evaluate()

        with self._statistics_kept():
            yield closure

    @contextmanager
    def _statistics_kept(self) -> Iterator[None]:
        """Let further passes update only copies of the buffers, so each batch counts once."""
        kept = [(m, dict(m._buffers), vars(m).get("momentum")) for m in self._with_buffers]
        for module, buffers, _ in kept:
            module._buffers.update({n: b.clone() for n, b in buffers.items() if b is not None})
        try:
            yield
        finally:
            for module, buffers, momentum in kept:
                module._buffers.update(buffers)
                if "momentum" in vars(module):  # WSAM zeroes it until its next call
                    vars(module)["momentum"] = momentum
