"""The layers of the built-in models: plain torch, and our convolution kernels on a CPU."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from workers.training import cpu
from workers.training.cpu.lanes import LANES
from workers.training.cpu.pooling import FIRST_SIZE, FirstBlock, MaxPool, pooled_size
from workers.training.cpu.products import Linear
from workers.training.cpu.winograd import Convolution
from workers.training.precision import in_second_order_pass, is_emulated

FEWEST_TILED_PIXELS = 400  # in a batch; with fewer, transforming large filters costs too much


class Conv(nn.Conv2d):
    """A convolution without a bias that keeps the image's size, apart from its stride."""

    def __init__(self, channels_in: int, channels: int, size: int, stride: int) -> None:
        super().__init__(channels_in, channels, size, stride, size // 2, bias=False)
        self.tiled = size == 3 and stride == 1 and channels_in % LANES == channels % LANES == 0

    def forward(self, x: Tensor) -> Tensor:
        if self.tiled and x.numel() >= FEWEST_TILED_PIXELS * self.in_channels and _suits_kernels(x):
            return _in_fp32(lambda x, w: Convolution.apply(x, w, 1), x, self.weight)
        return _convolve(self, x, None)


class ConvPool(nn.Conv2d):
    """A convolution, ReLU, and max-pooling at stride 2: 2×2, or 3×3 with "same" padding."""

    def __init__(self, channels_in: int, channels: int, size: int, pad: int, window: int) -> None:
        super().__init__(channels_in, channels, size, padding=pad)
        self.pad = pad
        self.window = window

    def pooled_size(self, size: int) -> int:
        return pooled_size(size + 2 * self.pad - self.kernel_size[0] + 1, self.window)

    def forward(self, x: Tensor) -> Tensor:
        if _suits_kernels(x) and self.out_channels % LANES == 0:
            if self.in_channels % LANES == 0:
                return _in_fp32(self._tiled, x, *self.parameters())
            if self.in_channels <= 3 and self.kernel_size[0] == FIRST_SIZE and not x.requires_grad:
                return _in_fp32(self._first, x, *self.parameters())
        # ReLU and the bias commute with the maximum, and after it have a quarter of the values.
        if cpu.has_kernels(x.device):  # a CPU's convolutions add the bias at no cost
            return self._pool(_convolve(self, x, self.bias)).relu()
        assert self.bias is not None
        x = self._pool(_convolve(self, x, None))
        return (x + self.bias.to(x.dtype)[:, None, None]).relu_()

    def _pool(self, x: Tensor) -> Tensor:
        same = self.window == 3
        # TensorFlow pads an odd side at both ends, and an even one at its far end like ceil_mode.
        margins = [size % 2 if same else 0 for size in x.shape[2:]]
        return functional.max_pool2d(x, self.window, 2, margins, ceil_mode=same)

    def _tiled(self, x: Tensor, weight: Tensor, bias: Tensor) -> Any:
        return MaxPool.apply(Convolution.apply(x, weight, self.pad), bias, self.window)

    def _first(self, x: Tensor, weight: Tensor, bias: Tensor) -> Any:
        return FirstBlock.apply(x, weight, bias, self.pad, self.window)


class ChannelsLastFilters(torch.autograd.Function):
    """Rounds and reorders filters in one pass each way, where autocast and cuDNN take five.

    The parameters keep torch's usual order, since many optimizers call `view` on them.
    """

    @staticmethod
    def forward(context: Any, weight: Tensor, dtype: torch.dtype) -> Tensor:
        context.dtype = weight.dtype
        return weight.to(dtype, memory_format=torch.channels_last, copy=True)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient.to(context.dtype, memory_format=torch.contiguous_format, copy=True), None


def in_fastest_order(images: Tensor) -> Tensor:
    """Put the channels last, except in a GPU's plain fp32, which uses no matrix units."""
    is_plain = images.is_cuda and not _uses_matrix_units(images)
    order = torch.contiguous_format if is_plain else torch.channels_last
    return images.contiguous(memory_format=order)


def _convolve(layer: nn.Conv2d, x: Tensor, bias: Tensor | None) -> Tensor:
    weight: Tensor = layer.weight
    if not cpu.has_kernels(x.device) and _uses_matrix_units(x):
        weight = ChannelsLastFilters.apply(weight, _compute_dtype(x))
    output: Tensor = layer._conv_forward(x, weight, bias)
    return output


def _uses_matrix_units(x: Tensor) -> bool:
    return _compute_dtype(x) != torch.float32 or torch.backends.cudnn.allow_tf32


def _compute_dtype(x: Tensor) -> torch.dtype:
    kind = "cuda" if x.is_cuda else "cpu"
    return torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else x.dtype


def _suits_kernels(x: Tensor) -> bool:
    if in_second_order_pass.get():
        return False
    dtype = _compute_dtype(x)
    return cpu.has_kernels(x.device) and (dtype == torch.float32 or is_emulated(dtype))


def _in_fp32(function: Callable[..., Tensor], x: Tensor, *parameters: Tensor) -> Tensor:
    """Run a function of N×H×W×C images. 16 bits are emulated by rounding its inputs and output."""
    dtype = _compute_dtype(x)
    operands = (tensor.to(dtype).float().contiguous() for tensor in (x.movedim(1, 3), *parameters))
    with torch.autocast("cpu", enabled=False):
        return function(*operands).to(dtype).movedim(3, 1)


class Perceptron(nn.Sequential):
    """Dense layers with ReLU between them."""

    def __init__(self, *widths: int) -> None:
        super().__init__(*(Linear(*pair) for pair in pairwise(widths)))

    def forward(self, x: Tensor) -> Tensor:
        *hidden, output = self
        x = x.flatten(1)
        for layer in hidden:
            x = layer(x).relu_()
        logits: Tensor = output(x)
        return logits
