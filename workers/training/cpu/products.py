"""Gives dense layers the kernel of `optim.matrices.products`, where it beats torch's library."""

from functools import cache
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from optim.matrices import products
from workers.training import cpu

LIBRARY_RUN = 192  # terms that the library sums before it adds them to the output
FEWEST_MULTIPLICATIONS = 1 << 21  # for a layer to repay a backward pass in Python


def product(left: Tensor, right: Tensor) -> Tensor:
    """Multiply two float32 matrices to the same bits as torch. Either may be a transposed view."""
    layout = left.shape, left.stride(), right.shape, right.stride()
    if run := _matching_run(*layout, torch.get_num_threads()):
        return products.multiply(left, right, run=run)
    return torch.mm(left, right)


@cache
def _matching_run(
    shape: torch.Size,
    stride: tuple[int, ...],
    other: torch.Size,
    other_stride: tuple[int, ...],
    _threads: int,
) -> int | None:
    """Find the order of sums that gives the library's bits for such matrices, if there is one."""
    left, right = torch.empty_strided(shape, stride), torch.empty_strided(other, other_stride)
    if not products.gains(left, right):
        return None
    draws, depth = torch.Generator().manual_seed(0), shape[1]
    expected = torch.mm(left.normal_(generator=draws), right.normal_(generator=draws))
    runs = (run for run in (depth, depth // 2, LIBRARY_RUN) if run <= products.LONGEST_RUN)
    matching = (r for r in runs if torch.equal(products.multiply(left, right, run=r), expected))
    return next(matching, None)


class Linear(nn.Linear):
    def forward(self, x: Tensor) -> Tensor:
        return linear(x, self.weight, self.bias)


def linear(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """Do what `functional.linear` does."""
    if x.numel() * len(weight) >= FEWEST_MULTIPLICATIONS and takes_kernels(x):
        output: Tensor = Addmm.apply(x.reshape(-1, x.shape[-1]), weight, bias)
        return output.view(*x.shape[:-1], -1)
    return functional.linear(x, weight, bias)


def takes_kernels(x: Tensor) -> bool:
    """Tell whether a layer gets this input in plain float32, on a processor where torch is slow."""
    is_plain = not (torch.is_autocast_enabled("cpu") or torch._C._are_functorch_transforms_active())
    return cpu.has_kernels(x.device) and products.suits_kernel(x) and is_plain


class Addmm(torch.autograd.Function):
    """Multiplies and adds, under the name by which a search of the graph finds an output layer."""

    @staticmethod
    def forward(context: Any, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.save_for_backward(x, weight)
        return products.product(x, weight.T, None if bias is None else bias.expand(len(x), -1))

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = context.saved_tensors
        # With gradients enabled here, these ones will be differentiated again.
        multiply: Any = torch.mm if torch.is_grad_enabled() else products.product
        for_x, for_weight, for_bias = context.needs_input_grad
        return (
            multiply(gradient, weight) if for_x else None,
            multiply(gradient.T, x) if for_weight else None,
            gradient.sum(0) if for_bias else None,
        )
