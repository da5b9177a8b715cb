"""DeepOBS's convolutional networks, with TensorFlow's initialisation."""

import math

from torch import Tensor, nn

from optbench.schema.catalog import DatasetInfo
from workers.training.models.dense import Perceptron
from workers.training.models.layers import ConvPool, in_fastest_order

# The deviation of a standard normal distribution that is cut at two deviations.
TRUNCATED_DEVIATION = 0.8796256610342398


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


def net_2c2d(data: DatasetInfo) -> nn.Module:
    blocks = [ConvPool(data.channels, 32, 5, 2, window=2), ConvPool(32, 64, 5, 2, window=2)]
    model = ConvNet(data, blocks, 1024)
    for parameter in model.parameters():
        if parameter.ndim == 1:
            nn.init.constant_(parameter, 0.05)
        else:
            _truncated_normal(parameter, 0.05)
    return model


def net_3c3d(data: DatasetInfo) -> nn.Module:
    blocks = [
        ConvPool(data.channels, 64, 5, 0, window=3),
        ConvPool(64, 96, 3, 0, window=3),
        ConvPool(96, 128, 3, 1, window=3),
    ]
    model = ConvNet(data, blocks, 512, 256)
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
    """By the inverse of the distribution function, which is quicker than torch's rejection."""
    bound = math.erf(2 / math.sqrt(2))
    weight.detach().uniform_(-bound, bound).erfinv_().mul_(deviation * math.sqrt(2))
