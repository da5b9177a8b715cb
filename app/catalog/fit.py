"""Checks that a model can train on a data set, and counts the examples in a pass."""

from app.catalog.info import ProblemError
from app.catalog.snapshot import Catalog
from optbench.schema.catalog import DatasetInfo, ModelInfo

# Smaller images leave nothing after the unpadded convolutions and the pooling.
SMALLEST_SIDE = {"2c2d": 4, "3c3d": 9}
RESNET_STRIDE = 8
NOUNS = {"table": "a table", "problem": "only its own problem's data"}
UNITS = {"text": "characters", "tokens": "tokens"}


def count_examples(model: ModelInfo, train_size: int) -> int:
    """Count the examples in one pass. A text's are windows, less one to leave room to shift."""
    return max(1, train_size // model.context - 1) if model.context else train_size


def check_fit(
    catalog: Catalog,
    model: str,
    dataset_info: DatasetInfo,
    precision: str,
    batch_size: int,
    train_size: int,
) -> None:
    """Raise ProblemError if the model cannot train on this data. All run in every precision."""
    height, width = dataset_info.height, dataset_info.width
    if model not in catalog.models:
        raise ProblemError(f"There is no model {model!r}; choose from {', '.join(catalog.models)}.")
    reads = {name: each.reads for name, each in catalog.models.items()}
    if dataset_info.kind == "problem":
        if model != dataset_info.name:
            raise ProblemError(f"The problem {dataset_info.name} has its own model: name none.")
        return
    if (kind := dataset_info.kind) not in reads[model]:
        suited = ", ".join(name for name, kinds in reads.items() if kind in kinds)
        own, found = (NOUNS.get(each, each) for each in (reads[model][0], kind))
        raise ProblemError(
            f"{model} reads {own}, and {dataset_info.name} is {found}. Choose from {suited}."
        )
    if context := catalog.models[model].context:
        if train_size <= context:
            raise ProblemError(
                f"{model} reads {context} {UNITS[kind]} at a time, so it needs more than that to "
                f"train on, and has {train_size}."
            )
    elif min(height, width) < (side := SMALLEST_SIDE.get(model, 1)):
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
