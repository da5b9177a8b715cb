"""The built-in models, each with its initialisation and the inputs that it expects."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from torch import nn

from app.catalog import plugin_of
from optbench.schema.catalog import DatasetInfo
from workers.training.data.images import Scaling
from workers.training.models.convolutional import Autoencoder, ResNet18, net_2c2d, net_3c3d
from workers.training.models.layers import Perceptron
from workers.training.models.transformers import Gpt, VisionTransformer


class Architecture(NamedTuple):
    build: Callable[[DatasetInfo], nn.Module]
    scaling: Scaling = "standardised"
    has_attention: bool = False  # attention's usual GPU kernels do not repeat exactly


def logreg(data: DatasetInfo) -> nn.Module:
    return Perceptron(data.channels * data.height * data.width, data.classes)


def mlp(data: DatasetInfo) -> nn.Module:
    return Perceptron(data.channels * data.height * data.width, 256, 128, data.classes)


ARCHITECTURES = {
    "logreg": Architecture(logreg),
    "mlp": Architecture(mlp),
    "2c2d": Architecture(net_2c2d, "unit"),
    "3c3d": Architecture(net_3c3d, "each"),
    "resnet18": Architecture(ResNet18),
    "vit": Architecture(VisionTransformer, has_attention=True),
    "autoencoder": Architecture(Autoencoder),
    "gpt-mini": Architecture(
        partial(Gpt, name="gpt-mini", layers=2, heads=3, width=48), has_attention=True
    ),
    "gpt": Architecture(partial(Gpt, name="gpt", layers=4, heads=4, width=128), has_attention=True),
}


def architecture_of(name: str) -> Architecture:
    factory = plugin_of("model", name)
    return Architecture(factory) if factory else ARCHITECTURES[name]
