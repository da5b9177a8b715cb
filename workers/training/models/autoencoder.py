"""A convolutional autoencoder, with the 16-number code of NAdam's paper (Dozat, 2016)."""

import math

from torch import Tensor, nn

from optbench.schema.catalog import DatasetInfo
from workers.training.models.dense import Perceptron
from workers.training.models.layers import in_fastest_order

CODE, HIDDEN, CHANNELS = 16, 128, (16, 32)
SHRINKAGE = 4  # of each side, by two convolutions of stride 2


class Autoencoder(nn.Module):
    def __init__(self, data: DatasetInfo) -> None:
        super().__init__()
        outer, inner = CHANNELS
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
