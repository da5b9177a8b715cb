"""ResNet-18 (He et al., 2016), with the stem that is usual for 32-pixel images."""

from itertools import pairwise

from torch import Tensor, nn
from torch.nn import functional

from optbench.schema.catalog import DatasetInfo
from workers.training.models.layers import Conv, in_fastest_order


class Residual(nn.Module):
    def __init__(self, channels_in: int, channels: int, stride: int) -> None:
        super().__init__()
        self.first = _normalised_conv(channels_in, channels, 3, stride)
        self.second = _normalised_conv(channels, channels, 3, 1)
        self.shortcut = (
            nn.Identity() if stride == 1 else _normalised_conv(channels_in, channels, 1, stride)
        )

    def forward(self, x: Tensor) -> Tensor:
        return functional.relu_(self.second(self.first(x).relu_()).add_(self.shortcut(x)))


class ResNet18(nn.Module):
    def __init__(self, data: DatasetInfo) -> None:
        super().__init__()
        widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
        self.stem = _normalised_conv(data.channels, widths[0], 3, 1)
        self.blocks = nn.Sequential(*(Residual(a, b, b // a) for a, b in pairwise(widths)))
        self.output = nn.Linear(widths[-1], data.classes)

    def forward(self, x: Tensor) -> Tensor:
        x = self.stem(in_fastest_order(x)).relu_()
        logits: Tensor = self.output(self.blocks(x).mean((2, 3)))
        return logits


def _normalised_conv(channels_in: int, channels: int, size: int, stride: int) -> nn.Module:
    conv = Conv(channels_in, channels, size, stride)
    nn.init.kaiming_normal_(conv.weight, mode="fan_out", nonlinearity="relu")
    return nn.Sequential(conv, nn.BatchNorm2d(channels))
