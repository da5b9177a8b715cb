"""Descriptions of data sets, models and tasks, and those of the built-in ones."""

from optbench.schema.catalog import DatasetInfo, ModelInfo, ProblemInfo, TableInfo, TaskInfo
from optbench.schema.job import own_augment

STANDARD_TASKS = {
    info.name: info
    for info in (
        TaskInfo(
            name="classification",
            description="Name the class of each image or row.",
            data="images",
            has_accuracy=True,
        ),
        TaskInfo(
            name="reconstruction",
            description="Give each image back, with the least squared error.",
            data="images",
            has_labels=False,
        ),
        TaskInfo(name="language", description="Predict each next character or token.", data="text"),
        TaskInfo(
            name="regression",
            description="Predict a table's column of numbers, with the least squared error.",
            data="table",
            has_labels=False,
        ),
        TaskInfo(
            name="problem",
            description="Lower the loss of an optbench.Problem of your own.",
            data="problem",
            has_labels=False,
        ),
    )
}
STANDARD_MODELS = {
    info.name: info
    for info in (
        ModelInfo(
            name="logreg", description="Logistic or linear regression.", reads=["images", "table"]
        ),
        ModelInfo(
            name="mlp",
            description="Dense layers of 256 and 128 units with ReLU.",
            reads=["images", "table"],
            options={"width": 256, "depth": 2},
        ),
        ModelInfo(
            name="2c2d",
            description="DeepOBS's two convolutions and two dense layers.",
            options={"width": 32},
        ),
        ModelInfo(
            name="3c3d",
            description="DeepOBS's three convolutions and three dense layers, augmented.",
            augment=own_augment("3c3d"),
            options={"width": 64},
        ),
        ModelInfo(
            name="resnet18",
            description="ResNet-18 with a 3×3 stem for 32-pixel images.",
            options={"width": 64, "depth": 2},
        ),
        ModelInfo(
            name="vit",
            description="A vision transformer of 4 layers and width 64.",
            options={"width": 64, "depth": 4, "heads": 4},
        ),
        ModelInfo(
            name="autoencoder",
            description="A convolutional autoencoder with a code of 16 numbers.",
            task="reconstruction",
            options={"width": 16},
        ),
        ModelInfo(
            name="gpt-mini",
            description="A transformer of 2 layers and width 48, for a quick study on a CPU.",
            task="language",
            reads=["text", "tokens"],
            context=16,
            options={"width": 48, "depth": 2, "heads": 3, "context": 16},
            steps_per_epoch=30,
        ),
        ModelInfo(
            name="gpt",
            description="nanoGPT's size for a CPU: 4 layers of width 128.",
            task="language",
            reads=["text", "tokens"],
            context=64,
            options={"width": 128, "depth": 4, "heads": 4, "context": 64},
        ),
    )
}


class ProblemError(ValueError):
    """A data set or a model cannot be used as asked. The message is for the user."""


def task_name(model: ModelInfo, data: DatasetInfo) -> str:
    """Name a job's task. On a table the target decides, unless the model has a plug-in's task."""
    by_target = data.task if isinstance(data, TableInfo) and model.task in STANDARD_TASKS else None
    return by_target or model.task


def own_task(problem: ProblemInfo) -> TaskInfo:
    """Describe a `Problem`'s task. A metric that is named `accuracy` becomes its objective."""
    has_accuracy = problem.own_metrics.objective == "val_accuracy"
    return STANDARD_TASKS["problem"].model_copy(update={"has_accuracy": has_accuracy})


def text_info(name: str, alphabet: int, length: int) -> DatasetInfo:
    """Describe a text. Its last tenth is the test set, which is nanoGPT's validation set."""
    train_size = length * 9 // 10
    return DatasetInfo(
        name=name,
        kind="text",
        classes=alphabet,
        train_size=train_size,
        test_size=length - train_size,
        default_model="gpt-mini",
    )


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
        text_info("shakespeare", 65, 1_115_394),
    )
}


def legible(text: str) -> str:
    """Escape a file name's bytes that are not UTF-8, which JSON and databases refuse."""
    return text.encode(errors="surrogateescape").decode(errors="backslashreplace")
