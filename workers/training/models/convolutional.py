"""The convolutional models: DeepOBS's two networks, ResNet-18 and an autoencoder."""

import math
from itertools import pairwise

from torch import Tensor, nn
from torch.nn import functional

from optbench.schema.catalog import DatasetInfo
from workers.training.models.layers import Conv, ConvPool, Perceptron, in_fastest_order

# The deviation of a standard normal distribution that is cut at two deviations.
TRUNCATED_DEVIATION = 0.8796256610342398
SHRINKAGE = 4  # of each side, by two convolutions of stride 2


class ConvNet(nn.Module):
    """Convolutions with pooling, then dense layers."""

    def __init__(self, data: DatasetInfo, blocks: list[ConvPool], *hidden: int) -> None:
        super().__init__()
        height, width = data.height, data.width
        for block in blocks:
            height, width = block.pooled_size(height), block.pooled_size(width)
        self.blocks = nn.Sequential(*blocks)
        self.dense = Perceptron(height * width * blocks[-1].out_channels, *hidden, data.classes)

    def forward(self, x: Tensor) -> Tensor:
        features = self.blocks(in_fastest_order(x))
        logits: Tensor = self.dense(features.permute(0, 2, 3, 1))
        return logits


def net_2c2d(data: DatasetInfo, width: int) -> nn.Module:
    """Build DeepOBS's 2c2d, with TensorFlow's initialisation."""
    blocks = [ConvPool(data.channels, width, 5, 2, 2), ConvPool(width, 2 * width, 5, 2, 2)]
    model = ConvNet(data, blocks, 32 * width)
    for parameter in model.parameters():
        if parameter.ndim == 1:
            nn.init.constant_(parameter, 0.05)
        else:
            _truncated_normal(parameter, 0.05)
    return model


def net_3c3d(data: DatasetInfo, width: int) -> nn.Module:
    """Build DeepOBS's 3c3d, with TensorFlow's initialisation."""
    blocks = [
        ConvPool(data.channels, width, 5, 0, window=3),
        ConvPool(width, 3 * width // 2, 3, 0, window=3),
        ConvPool(3 * width // 2, 2 * width, 3, 1, window=3),
    ]
    model = ConvNet(data, blocks, 8 * width, 4 * width)
    for parameter in model.parameters():
        if parameter.ndim == 1:
            nn.init.zeros_(parameter)
        elif parameter.ndim == 2:
            nn.init.xavier_uniform_(parameter)
        else:  # TensorFlow's Xavier normal is truncated, and widened to keep its variance
            fans = parameter[0].numel() + parameter[:, 0].numel()
            _truncated_normal(parameter, math.sqrt(2 / fans) / TRUNCATED_DEVIATION)
    return model


def _truncated_normal(weight: Tensor, deviation: float) -> None:
    """Fill a weight by inverting the distribution function, which is quicker than torch's way."""
    bound = math.erf(2 / math.sqrt(2))
    weight.detach().uniform_(-bound, bound).erfinv_().mul_(deviation * math.sqrt(2))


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
    """ResNet-18 (He et al., 2016), with the stem that is usual for 32-pixel images."""

    def __init__(self, data: DatasetInfo, width: int, depth: int) -> None:
        super().__init__()
        widths = [width, *(width << stage for stage in range(4) for _ in range(depth))]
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


CODE, HIDDEN = 16, 128


class Autoencoder(nn.Module):
    """A convolutional autoencoder, with the 16-number code of NAdam's paper (Dozat, 2016)."""

    def __init__(self, data: DatasetInfo, width: int) -> None:
        super().__init__()
        outer, inner = width, 2 * width
        self.grid = math.ceil(data.height / SHRINKAGE), math.ceil(data.width / SHRINKAGE), inner
        self.down = nn.Sequential(
            nn.Conv2d(data.channels, outer, 3, 2, 1),
            nn.ReLU(inplace=True),
            nn.Conv2d(outer, inner, 3, 2, 1),
            nn.ReLU(inplace=True),
        )
        self.encode = Perceptron(math.prod(self.grid), HIDDEN, CODE)
        self.decode = Perceptron(CODE, HIDDEN, math.prod(self.grid))
        self.up = nn.Sequential(
            nn.ConvTranspose2d(inner, outer, 4, 2, 1),
            nn.ReLU(inplace=True),
            nn.ConvTranspose2d(outer, data.channels, 4, 2, 1),
        )

    def forward(self, images: Tensor) -> Tensor:
        code = self.encode(self.down(in_fastest_order(images)).permute(0, 2, 3, 1))
        features = self.decode(code).relu_().view(-1, *self.grid).permute(0, 3, 1, 2)
        enlarged: Tensor = self.up(in_fastest_order(features))
        return enlarged[..., : images.shape[2], : images.shape[3]].sigmoid()
