"""Which models exist, and which data each can train on."""

import inspect

from app.problems.info import STANDARD_MODELS, DatasetInfo, ModelInfo, ProblemError
from app.problems.plugins import registered

# Smaller images leave nothing after the unpadded convolutions and the pooling.
SMALLEST_SIDE = {"2c2d": 4, "3c3d": 9}
RESNET_STRIDE = 8


def models() -> dict[str, ModelInfo]:
    descriptions = STANDARD_MODELS | {
        name: inspect.cleandoc(factory.__doc__ or "A plug-in model.").partition("\n")[0]
        for name, factory in registered("model").items()
    }
    return {name: ModelInfo(name=name, description=text) for name, text in descriptions.items()}


def check_fit(
    model: str, dataset_info: DatasetInfo, precision: str, batch_size: int, train_size: int
) -> None:
    """Raise ProblemError if the model cannot train on this data. All run in every precision."""
    height, width = dataset_info.height, dataset_info.width
    if model not in models():
        raise ProblemError(f"There is no model {model!r}; choose from {', '.join(models())}.")
    if min(height, width) < (side := SMALLEST_SIDE.get(model, 1)):
        raise ProblemError(
            f"{model} needs images of at least {side}×{side} pixels, and those of "
            f"{dataset_info.name} are {width}×{height}. Choose mlp, logreg or resnet18."
        )
    one_value_per_channel = min(batch_size, train_size) == 1 and max(height, width) <= RESNET_STRIDE
    if model == "resnet18" and one_value_per_channel:
        raise ProblemError(
            "On images this small, resnet18's batch normalisation needs a batch_size and a "
            "train_size of at least 2."
        )
