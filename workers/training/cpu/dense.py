"""Backpropagation through dense layers, written out: autograd would add a fifth to a step."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from workers.training.cpu.kernels import serial
from workers.training.cpu.products import product
from workers.training.cpu.sparse import SparseBatch


class Views(NamedTuple):
    """A layer's memory, outside autograd and in each form that a step needs."""

    weight: Tensor
    transposed: Tensor
    bias: Tensor
    weight_array: Any
    bias_array: Any

    @classmethod
    def of(cls, weight: Tensor, bias: Tensor) -> "Views":
        weight, bias = weight.detach(), bias.detach()
        return cls(weight, weight.t(), bias, weight.numpy(), bias.numpy())


class DensePasses:
    """Runs both passes through fp32 linear layers with ReLU between them.

    Gradients are new tensors at each step, as with autograd, since an optimizer may keep them.
    """

    def __init__(self, model: nn.Sequential) -> None:
        self.layers: list[tuple[Any, Any]] = [(layer.weight, layer.bias) for layer in model]
        self._places: list[object] = []

    def _follow_weights(self) -> None:
        """Make the views again if an optimizer has given a parameter other memory."""
        places: list[object] = [(p.data_ptr(), p.stride()) for pair in self.layers for p in pair]
        if places != self._places:
            self._places, self._views = places, [Views.of(*pair) for pair in self.layers]

    def outputs(self, inputs: Tensor) -> Tensor:
        self._follow_weights()
        output = inputs.flatten(1)
        self.inputs = [(output, output.numpy())]
        self.sparse = SparseBatch.of(self.inputs[0][1], self._views[0].weight_array)
        for depth, layer in enumerate(self._views, 1):
            if self.sparse and depth == 1:
                output = self.sparse.product(layer.weight_array)
            else:
                output = product(output, layer.transposed)
            if depth < len(self.layers):
                _add_and_rectify(array := output.numpy(), layer.bias_array)
                self.inputs.append((output, array))
        return output.add_(layer.bias)

    def forward(self, inputs: Tensor, targets: Tensor) -> Tensor | float:
        self.d_logits = self.outputs(inputs)
        loss: float = _cross_entropy(self.d_logits.numpy(), targets.numpy())
        return loss

    def backward(self, scale: Tensor | None) -> None:
        gradient = self.d_logits if scale is None else self.d_logits * scale
        d_bias = gradient.sum(0)
        for (weight, bias), layer in zip(self.layers[::-1], self._views[::-1], strict=True):
            x, array = self.inputs.pop()
            weight.grad = None  # freed first, so that the new one lands in memory that is in cache
            bias.grad = d_bias
            if self.sparse and not self.inputs:
                weight.grad = self.sparse.weight_gradient(gradient, array.shape[1])
            else:
                weight.grad = product(gradient.t(), x)
            if self.inputs:
                gradient = product(gradient, layer.weight)
                d_bias = torch.empty(array.shape[1])
                _mask_and_sum(gradient.numpy(), array, d_bias.numpy())


@serial
def _add_and_rectify(hidden: Any, bias: Any) -> None:
    zero = np.float32(0)
    for row in range(hidden.shape[0]):
        for unit in range(hidden.shape[1]):
            value = hidden[row, unit] + bias[unit]
            hidden[row, unit] = zero if value < zero else value


@serial
def _mask_and_sum(gradient: Any, hidden: Any, total: Any) -> None:
    total[:] = zero = np.float32(0)
    for row in range(hidden.shape[0]):
        for unit in range(hidden.shape[1]):
            value = gradient[row, unit]
            value = zero if hidden[row, unit] <= zero else value
            gradient[row, unit] = value
            total[unit] += value


@serial
def _cross_entropy(logits: Any, labels: Any) -> float:
    """Return the mean loss, and replace the logits with its gradient."""
    count, classes = logits.shape
    loss = 0.0
    for row in range(count):
        largest, total = logits[row, 0], np.float32(0)
        for index in range(classes):
            largest = max(largest, logits[row, index])
        loss -= logits[row, labels[row]] - largest
        for index in range(classes):
            logits[row, index] = math.exp(logits[row, index] - largest)
            total += logits[row, index]
        loss += math.log(total)
        for index in range(classes):
            target = np.float32(index == labels[row])
            logits[row, index] = (logits[row, index] / total - target) / np.float32(count)
    return float(loss / count)
