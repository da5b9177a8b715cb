"""What a job's optimizer needs at each step beyond gradients, and where it cannot have it."""

import inspect
import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.optim import Optimizer

from optbench.schema.job import JobSpec
from optim.registry.needs import needs_closure, needs_graph
from workers.training.errors import TrainingError, first_line
from workers.training.holdings import held_by, unwrapped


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
    """Shampoo's decompositions raise when the numbers overflow. That is a result, not a fault."""
    is_linear_algebra = isinstance(error, torch.linalg.LinAlgError)  # type: ignore[attr-defined]
    return is_linear_algebra and ("non-finite" in str(error) or not math.isfinite(loss))


def explain_missing_graph(error: RuntimeError, name: str) -> None:
    """Raises a better error, if that is what a step's is about."""
    if "does not require grad" in str(error):
        raise TrainingError(
            f"{name} differentiates what has no graph ({first_line(error)}). "
            "Give its class `is_second_order = True`, and the loss and gradients will have one."
        ) from error
