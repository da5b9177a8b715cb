"""Layers of the built-in models."""

from torch import Tensor, nn
from torch.nn import functional


class ConvPool(nn.Conv2d):
    """A convolution, ReLU, and max-pooling at stride 2: 2×2, or 3×3 with "same" padding."""

    def __init__(self, channels_in: int, channels: int, size: int, pad: int, window: int) -> None:
        super().__init__(channels_in, channels, size, padding=pad)
        self.pad = pad
        self.window = window

    def pooled_size(self, size: int) -> int:
        convolved = size + 2 * self.pad - self.kernel_size[0] + 1
        return (convolved + self.window - 2) // 2

    def forward(self, x: Tensor) -> Tensor:
        x = super().forward(x)
        same = self.window == 3
        margins = [size % 2 if same else 0 for size in x.shape[2:]]
        if same and min(x.shape[2:]) == 2:
            x = functional.pad(x.relu(), (0, 1 - margins[1], 0, 1 - margins[0]))
        # ReLU commutes with the maximum, and after it has a quarter of the values to visit.
        return functional.max_pool2d(x, self.window, 2, margins, ceil_mode=same).relu()
