"""Reads the rate, and each tensor's gradient, weight and update norms, at chosen steps."""

import math
from collections.abc import Container, Iterator
from contextlib import contextmanager
from typing import Any

import numba
import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from optbench.schema.inside import NORMS, Trace, trace_interval
from optim.masters import MasterWeights
from workers.training import cpu
from workers.training.cpu.cache import cached
from workers.training.learning.learner import Learner


class Watch:
    """Takes readings for a stepper, without changing the run or making a GPU wait.

    At each step that is in `numbers`, call `read_gradients` while the gradients are as the backward
    pass left them, and `before_update` and `after_update` around the optimizer's step. A reading
    that raises is left out, since a plug-in's tensors may be of any kind.
    """

    def __init__(self, learner: Learner) -> None:
        self._learner = learner
        self._params = dict(learner.model.named_parameters())
        self.names = list(self._params)
        spec = learner.task.spec
        sizes = spec.epochs * learner.task.batches.steps, len(self.names)
        self._every = trace_interval(spec.trace_every, *sizes) if spec.trace_every else 0
        self.choose(())

    def usual_steps(self, epoch: range) -> set[int]:
        """Pick an epoch's last step, and those of the job's trace."""
        return {*self._traced(epoch), epoch[-1]}

    def _traced(self, steps: range) -> range:
        return steps[(-1 - steps[0]) % self._every :: self._every] if self._every else range(0)

    def choose(self, numbers: Container[int]) -> None:
        """Watch these steps, which count from 0, and forget the earlier readings."""
        self.numbers = numbers
        self._readings: dict[int, dict[str, Any]] = {}

    def before_update(self, number: int) -> None:
        self._now = self._readings[number] = {}
        with self._harmless():
            groups = self._learner.optimizer.param_groups
            rate = max(groups, key=lambda group: sum(map(Tensor.numel, group["params"])))["lr"]
            self._now["lr"] = rate.clone() if isinstance(rate, Tensor) else float(rate)
        with self._harmless():
            scaler, device = self._learner.scaler, self._learner.arithmetic.device
            self._scale = scaler.scale(torch.ones((), device=device))
            self._before = [
                each.to(torch.promote_types(each.dtype, torch.float32), copy=True)
                for each in self._weights()
            ]

    def read_gradients(self) -> None:
        with self._harmless():
            gradients = [_gradient_of(param) for param in self._params.values()]
            self._now["gradient_norm"] = _norms(gradients) / self._scale

    def after_update(self) -> None:
        with self._harmless():
            weights, moves = self._weights(), vars(self).pop("_before")
            self._now["weight_norm"] = _norms(weights)
            torch._foreach_sub_(moves, weights)
            self._now["update_norm"] = _norms(moves)

    def weight_norms(self) -> NDArray[np.float64]:
        with torch.no_grad():
            return _norms(self._weights()).cpu().numpy()

    def by_tensor(self, number: int, norm: str) -> NDArray[np.float64]:
        """Give one of the `NORMS` for each tensor at a step, or NaNs if it was not read."""
        found = self._readings.get(number, {}).get(norm)
        return np.full(len(self.names), np.nan) if found is None else found.cpu().numpy()

    def totals(self, number: int) -> dict[str, float]:
        """Give a step's rate, and its norms over the whole model."""
        rate = float(self._readings.get(number, {}).get("lr", math.nan))
        return {"lr": rate} | {n: math.hypot(*self.by_tensor(number, n).tolist()) for n in NORMS}

    def trace(self, epoch: range, losses: NDArray[np.float64]) -> Trace | None:
        """Give an epoch's part of the trace. It has fewer losses than steps if it was cut short."""
        if not (numbers := self._traced(epoch[: len(losses)])):
            return None
        totals = [self.totals(number) for number in numbers]
        shape = len(numbers), len(self.names)
        tables = {
            n: np.reshape([self.by_tensor(step, n) for step in numbers], shape) for n in NORMS
        }
        return Trace.model_validate(
            {name: [each[name] for each in totals] for name in ("lr", *NORMS)}
            | {"every": self._every, "steps": [number + 1 for number in numbers]}
            | {"loss": [losses[number - epoch[0]] for number in numbers]}
            | {
                "tensors": {
                    name: {norm: table[:, place].tolist() for norm, table in tables.items()}
                    for place, name in enumerate(self.names)
                }
            }
        )

    def _weights(self) -> list[Tensor]:
        """Give the weights, or their masters: 16 bits would round a small update away."""
        optimizer, params = self._learner.optimizer, self._params.values()
        if isinstance(optimizer, MasterWeights):
            return [optimizer.masters.get(param, param).view(param.shape) for param in params]
        return [
            optimizer.state.get(param, {}).get("master", param) if param.itemsize < 4 else param
            for param in params
        ]

    @contextmanager
    def _harmless(self) -> Iterator[None]:
        try:
            with torch.no_grad():
                yield
        except Exception:
            vars(self).pop("_before", None)


def _gradient_of(param: Tensor) -> Tensor:
    if param.grad is None:
        return param.new_zeros(1)
    return param.grad.coalesce().values() if param.grad.is_sparse else param.grad


def _norms(tensors: list[Tensor]) -> Tensor:
    """Give each tensor's norm in float64, so that it is finite whenever the elements are."""
    if cpu.has_kernels(tensors[0].device) and all(t.dtype == torch.float32 for t in tensors):
        found = [_norm(tensor.detach().numpy().ravel("K")) for tensor in tensors]
        return torch.from_numpy(np.array(found))
    return torch.stack(torch._foreach_norm(tensors, 2, torch.float64))


@cached
@numba.njit(nogil=True, fastmath={"reassoc"})  # type: ignore[untyped-decorator]
def _norm(values: NDArray[np.float32]) -> float:
    total = 0.0
    for index in range(len(values)):
        total += np.float64(values[index]) ** 2
    return math.sqrt(total)
