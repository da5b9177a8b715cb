"""The built-in models, each with its initialisation and the inputs that it expects."""

from collections.abc import Callable
from typing import Any, NamedTuple

from torch import nn

from app.catalog import plugin_of
from app.catalog.options import sizes_of
from optbench.schema.catalog import DatasetInfo
from workers.training.data.images import Scaling
from workers.training.models.convolutional import Autoencoder, ResNet18, net_2c2d, net_3c3d
from workers.training.models.layers import Perceptron
from workers.training.models.transformers import Gpt, VisionTransformer


class Architecture(NamedTuple):
    build: Callable[..., nn.Module]  # takes a DatasetInfo, and the model's options
    scaling: Scaling = "standardised"
    has_attention: bool = False  # attention's usual GPU kernels do not repeat exactly


def logreg(data: DatasetInfo) -> nn.Module:
    return Perceptron(data.inputs, data.classes)


def mlp(data: DatasetInfo, width: int = 256, depth: int = 2) -> nn.Module:
    """Build `depth` hidden layers. The last of several is half as wide."""
    hidden = [width] * (depth - 1) + [max(1, width // 2) if depth > 1 else width]
    return Perceptron(data.inputs, *hidden, data.classes)


def _sized(name: str, architecture: Architecture) -> Architecture:
    """Give a built-in model the catalog's default for each option that a job leaves out."""

    def build(data: DatasetInfo, **options: Any) -> nn.Module:
        return architecture.build(data, **sizes_of(name, options))

    return architecture._replace(build=build)


_UNSIZED = {
    "logreg": Architecture(logreg),
    "mlp": Architecture(mlp),
    "2c2d": Architecture(net_2c2d, "unit"),
    "3c3d": Architecture(net_3c3d, "each"),
    "resnet18": Architecture(ResNet18),
    "vit": Architecture(VisionTransformer, has_attention=True),
    "autoencoder": Architecture(Autoencoder),
    "gpt-mini": Architecture(Gpt, has_attention=True),
    "gpt": Architecture(Gpt, has_attention=True),
}
ARCHITECTURES = {name: _sized(name, each) for name, each in _UNSIZED.items()}


def architecture_of(name: str) -> Architecture:
    factory = plugin_of("model", name)
    return Architecture(factory) if factory else ARCHITECTURES[name]
