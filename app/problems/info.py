"""Descriptions of data sets and models, and those of the built-in ones."""

from pydantic import BaseModel, ConfigDict


class ProblemError(ValueError):
    """A data set or a model cannot be used as asked. The message is for the user."""


class DatasetInfo(BaseModel):
    model_config = ConfigDict(frozen=True)

    name: str
    channels: int
    height: int
    width: int
    classes: int
    train_size: int  # before any examples are held out for validation
    test_size: int
    default_model: str


class ModelInfo(BaseModel):
    name: str
    description: str


def dataset_info(
    name: str, shape: tuple[int, ...], classes: int, train_size: int, test_size: int
) -> DatasetInfo:
    channels, height, width = shape
    return DatasetInfo(
        name=name,
        channels=channels,
        height=height,
        width=width,
        classes=classes,
        train_size=train_size,
        test_size=test_size,
        default_model="mlp" if channels == 1 else "3c3d",
    )


STANDARD_DATASETS = {
    info.name: info
    for info in (
        dataset_info("mnist", (1, 28, 28), 10, 60_000, 10_000),
        dataset_info("fashion-mnist", (1, 28, 28), 10, 60_000, 10_000),
        dataset_info("cifar10", (3, 32, 32), 10, 50_000, 10_000),
        dataset_info("cifar100", (3, 32, 32), 100, 50_000, 10_000),
        dataset_info("mnist-mini", (1, 28, 28), 10, 6_000, 1_000),
    )
}

STANDARD_MODELS = {
    "logreg": "Multinomial logistic regression.",
    "mlp": "Dense layers of 256 and 128 units with ReLU.",
    "2c2d": "DeepOBS's two convolutions and two dense layers.",
    "3c3d": "DeepOBS's three convolutions and three dense layers, with its augmentation.",
    "resnet18": "ResNet-18 with a 3×3 stem for 32-pixel images.",
}
