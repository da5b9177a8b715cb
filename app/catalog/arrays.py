"""Data sets as NumPy arrays, as a `DataKind` loads them. Imported only to load one."""

import hashlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from app.catalog.info import ProblemError, dataset_info
from optbench.schema.catalog import DatasetInfo

MAX_CLASSES = 100_000
MOST_CHANNELS = 4  # of an ordinary image
AS_TABLE = "If these are a table's rows, save them as NAME.csv in the data folder"


class Arrays(NamedTuple):
    """Labelled images. They are N×C×H×W with pixels from 0 to 255, and the labels are int64."""

    train_images: NDArray[Any]
    train_labels: NDArray[Any]
    test_images: NDArray[Any]
    test_labels: NDArray[Any]

    def describe(self, name: str) -> DatasetInfo:
        classes = int(max(self.train_labels.max(), self.test_labels.max())) + 1
        sizes = len(self.train_labels), len(self.test_labels)
        return dataset_info(name, self.train_images.shape[1:], classes, *sizes)

    @property
    def fingerprint(self) -> str:
        digest = hashlib.sha256()
        for array in self:
            digest.update(f"{array.dtype}{array.shape}".encode())
            digest.update(np.ascontiguousarray(array).data)
        return digest.hexdigest()[:16]


class Tokens(NamedTuple):
    """A text as one number for each character."""

    info: DatasetInfo
    fingerprint: str
    alphabet: str  # the characters, in the order of their numbers
    numbers: NDArray[Any]  # the training set, and then the test set


def call_loader(name: str, loader: Callable[[], Any], layout: str | None) -> Arrays:
    """Call a plug-in's loader, and check what it returns."""
    try:
        train, test = loader()
        arrays = Arrays(*_checked(train, layout), *_checked(test, layout))
        if arrays.train_images.shape[1:] != arrays.test_images.shape[1:]:
            raise ValueError("the training and the test images differ in shape")
        if not 2 <= arrays.describe(name).classes <= MAX_CLASSES:
            raise ValueError(f"there must be from 2 to {MAX_CLASSES:,} classes")
    except Exception as error:
        raise ProblemError(
            f"The plug-in data set {name} cannot be loaded: {type(error).__name__}: {error}"
        ) from error
    return arrays


def _checked(split: Any, layout: str | None) -> tuple[NDArray[Any], NDArray[Any]]:
    if not isinstance(split, tuple | list) or len(split) != 2:
        raise TypeError("return (train_images, train_labels), (test_images, test_labels)")
    images, labels = map(np.asarray, split)
    if images.ndim == 3:
        images, layout = images[:, None], "NCHW"
    if images.ndim != 4 or images.size == 0:
        advice = f". {AS_TABLE}" if images.ndim == 2 else ""
        raise ValueError(
            f"images must be N×H×W or N×C×H×W and not empty, not {images.shape}{advice}"
        )
    if (layout or _layout(*images.shape[1:])) == "NHWC":
        images = images.transpose(0, 3, 1, 2)  # N×H×W×C, as torchvision's CIFAR holds them
    if labels.shape != (len(images),) or labels.dtype.kind not in "iu" or labels.min() < 0:
        raise ValueError("labels must be one integer for each image, counted from 0")
    if images.dtype.kind == "f":
        images = images.astype(np.float32) * 255
        if not np.isfinite(images).all():
            raise ValueError("the images hold values that are not finite")
    elif images.dtype != np.uint8:
        raise ValueError(f"images must be uint8 or floating point, not {images.dtype}")
    return np.array(images, order="C"), labels.astype(np.int64)


def _layout(first: int, middle: int, last: int) -> str:
    """Tell from an image's shape where its channels are. Raises if they could be at either end."""
    if last > MOST_CHANNELS or first == last == 1 or max(first, middle) <= MOST_CHANNELS:
        return "NCHW"
    if min(first, middle) > MOST_CHANNELS and last in (1, 3):
        return "NHWC"
    if last not in (1, 3) and min(first, middle) <= MOST_CHANNELS:
        return "NCHW"
    raise ValueError(
        f"the layout of N×{first}×{middle}×{last} is ambiguous: the channels could be {first} or "
        f"{last}. Give register_dataset layout='NCHW' or layout='NHWC'. {AS_TABLE}"
    )
