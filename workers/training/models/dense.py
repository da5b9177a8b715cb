"""Models of dense layers alone."""

from itertools import pairwise

from torch import Tensor, nn

from optbench.schema.catalog import DatasetInfo


class Perceptron(nn.Sequential):
    """Dense layers with ReLU between them."""

    def __init__(self, *widths: int) -> None:
        super().__init__(*(nn.Linear(*pair) for pair in pairwise(widths)))

    def forward(self, x: Tensor) -> Tensor:
        *hidden, output = self
        x = x.flatten(1)
        for layer in hidden:
            x = layer(x).relu_()
        logits: Tensor = output(x)
        return logits


def logreg(data: DatasetInfo) -> nn.Module:
    return Perceptron(data.channels * data.height * data.width, data.classes)


def mlp(data: DatasetInfo) -> nn.Module:
    return Perceptron(data.channels * data.height * data.width, 256, 128, data.classes)
