"""Computes a batch's loss and its gradients."""

from collections.abc import Callable
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from optim.registry.plugin_build import MODULE_HOOKS, count_hooks
from workers.training import cpu, process
from workers.training.cpu.dense import DensePasses
from workers.training.models.layers import Perceptron
from workers.training.precision import Arithmetic, twice_differentiable
from workers.training.tasks import Classification, Regression, Task


class Passes(Protocol):
    def outputs(self, inputs: Tensor) -> Tensor: ...

    def forward(self, inputs: Tensor, targets: Tensor) -> Tensor | float:
        """Return the task's loss."""

    def backward(self, scale: Tensor | None) -> None:
        """Replace each parameter's gradient with that of the last loss, times `scale`."""


class Autograd:
    def __init__(self, model: nn.Module, arithmetic: Arithmetic, task: Task) -> None:
        self.model = model
        self.parameters = list(model.parameters())
        self.arithmetic, self.task = arithmetic, task

    def outputs(self, inputs: Tensor) -> Tensor:
        return self.task.scored_outputs(self.model, self.arithmetic, inputs)

    def forward(self, inputs: Tensor, targets: Tensor) -> Tensor:
        for parameter in self.parameters:
            parameter.grad = None
        outputs = self.task.training_outputs(self.model, self.arithmetic, inputs)
        self.loss = self.task.loss(outputs, targets)
        return self.loss.detach().double()  # an epoch's sum would round in fp32

    def backward(self, scale: Tensor | None) -> None:
        with self.arithmetic.products():
            torch.autograd.backward(self.loss, scale)


class WithGraph(Autograd):
    """Computes gradients that can be differentiated again. They include the L2 penalty's."""

    def forward(self, inputs: Tensor, targets: Tensor) -> Tensor:
        with twice_differentiable():
            super().forward(inputs, targets)
        if self.task.spec.l2:
            self.loss = self.loss + Penalty(self.model, self.task.spec.l2).value()
        return self.loss.detach().double()

    def backward(self, scale: Tensor | None) -> None:
        trained = [param for param in self.parameters if param.requires_grad]
        with self.arithmetic.products():
            grads = torch.autograd.grad(self.loss, trained, create_graph=True, allow_unused=True)
        for param, grad in zip(trained, grads, strict=True):
            # In its parameter's layout and in memory of its own, as `backward` would leave it.
            param.grad = None if grad is None else torch.empty_like(param).copy_(grad)

    def loss_for_optimizer(self) -> Tensor:
        """Return the loss, whose `backward` replaces the gradients, as it would double them."""
        loss, params = self.loss, self.parameters

        def backward(*args: Any, **kwargs: Any) -> None:
            for param in params:
                param.grad = None
            loss.backward(*args, **kwargs | {"retain_graph": True})  # type: ignore[no-untyped-call]

        with torch.enable_grad():
            shown = loss.clone()
        vars(shown)["backward"] = backward
        return shown

    def on_each_product(self, count: Callable[[], None]) -> None:
        """Call `count` at each backward pass through the present gradients."""
        grads = [param.grad for param in self.parameters if param.grad is not None]
        torch.autograd.graph.register_multi_grad_hook(grads, lambda _: count(), mode="any")

    def release(self) -> None:
        """Free the graph. It forms a cycle with the parameters that the collector cannot see."""
        for param in self.parameters:
            param.grad = None
        del self.loss


class DenseRegression(DensePasses):
    """The written-out passes, with the mean squared error as their loss."""

    def forward(self, inputs: Tensor, targets: Tensor) -> float:
        errors = self.outputs(inputs).sub_(targets)
        self.d_logits = errors * (2 / len(errors))
        return float(errors.double().square_().mean())


class DenseUnlessWatched:
    """Leaves a step to autograd if a plug-in has since added a hook, or frozen a weight."""

    def __init__(self, dense: DensePasses, autograd: Autograd) -> None:
        self._dense, self._autograd, model = dense, autograd, autograd.model
        self._tables = [
            getattr(module, kind) for module in model.modules() for kind in MODULE_HOOKS
        ]
        self._tables += process.global_hooks()

    def outputs(self, inputs: Tensor) -> Tensor:
        return (self._autograd if any(self._tables) else self._dense).outputs(inputs)

    def forward(self, inputs: Tensor, targets: Tensor) -> Tensor | float:
        is_watched = any(self._tables) or any(
            param._backward_hooks or param._post_accumulate_grad_hooks or not param.requires_grad
            for param in self._autograd.parameters
        )
        self._chosen: Passes = self._autograd if is_watched else self._dense
        return self._chosen.forward(inputs, targets)

    def backward(self, scale: Tensor | None) -> None:
        self._chosen.backward(scale)


class Penalty:
    """The L2 penalty, ½·l2·‖weights‖², on matrices and filters but not on vectors."""

    def __init__(self, model: nn.Module, l2: float) -> None:
        self.l2 = l2
        self.weights = [p for p in model.parameters() if p.ndim > 1 and p.requires_grad]

    def value(self) -> Tensor | float:
        # Not vector_norm, which loses the fourth digit over millions of weights on a CPU.
        return self.l2 / 2 * sum(weight.float().square().sum() for weight in self.weights)

    @torch.no_grad()
    def add_gradient(self, scale: Tensor | None) -> None:
        for weight in self.weights:
            if weight.grad is None:
                weight.grad = torch.zeros_like(weight)
            if scale is None:
                weight.grad.add_(weight, alpha=self.l2)
            else:
                weight.grad.addcmul_(weight, self.l2 * scale)


def passes_for(model: nn.Module, arithmetic: Arithmetic, task: Task) -> Passes:
    in_fp32_on_cpu = arithmetic.dtype == torch.float32 and cpu.has_kernels(arithmetic.device)
    is_plain = type(task) in (Classification, Regression) and not task.spec.label_smoothing
    if type(model) is Perceptron and is_plain and in_fp32_on_cpu and not count_hooks(model):
        dense = (DenseRegression if type(task) is Regression else DensePasses)(model)
        if task.spec.implementation == "plugin":
            return DenseUnlessWatched(dense, Autograd(model, arithmetic, task))
        return dense
    return Autograd(model, arithmetic, task)
