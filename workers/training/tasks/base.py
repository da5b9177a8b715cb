"""What every task has: batches, a loss, and scores for evaluation."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import ClassVar

import torch
from torch import Tensor
from torch.nn import functional

from optbench.schema.catalog import TaskInfo
from optbench.schema.job import JobSpec
from workers.training.data.batches import Batch, Batches
from workers.training.data.images import ImageBatches, Scaling
from workers.training.data.resident import Dataset, Images
from workers.training.models import architecture_of


class Task(ABC):
    """Made for each job. The outputs that it is given are in float32."""

    info: ClassVar[TaskInfo]

    def __init__(self, data: Dataset, spec: JobSpec) -> None:
        self.data, self.spec = data, spec
        self.batches = self.make_batches()

    @property
    def classes(self) -> int:
        return self.data.info.classes

    @property
    @abstractmethod
    def untrained_loss(self) -> float:
        """What a model that has learnt nothing scores, and so what a diverged run is charged."""

    @abstractmethod
    def make_batches(self) -> Batches: ...

    @abstractmethod
    def output_shape(self, targets: Tensor) -> tuple[int, ...]: ...

    @abstractmethod
    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """The batch's mean, which training lowers."""

    def total_loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """For evaluation, summed over the batch's examples."""
        return self.loss(outputs, targets) * len(targets)

    def correct(self, outputs: Tensor, targets: Tensor) -> Tensor | int:
        """How many examples are right, if the task has an accuracy."""
        return 0

    def blind_output(self, targets: Iterable[Tensor]) -> Tensor | None:
        """The one output that best fits all these batches' targets, if it is known."""
        return None


class OnImages(Task):
    scaling: ClassVar[Scaling | None] = None  # the model's own, if None
    data: Images

    def make_batches(self) -> Batches:
        scaling = self.scaling or architecture_of(self.spec.model).scaling
        return ImageBatches(self.data, self.spec, scaling, self.pair)

    @abstractmethod
    def pair(self, images: Tensor, labels: Tensor) -> Batch:
        """Inputs and targets, from a batch that has been augmented and scaled."""


class WithLabels(Task):
    """Cross-entropy over the last dimension. Evaluation never smooths the labels."""

    @property
    def untrained_loss(self) -> float:
        return math.log(self.classes)

    def output_shape(self, targets: Tensor) -> tuple[int, ...]:
        return (*targets.shape, self.classes)

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        flat = outputs.flatten(0, -2), targets.flatten()
        return functional.cross_entropy(*flat, label_smoothing=self.spec.label_smoothing)

    def total_loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        total = functional.cross_entropy(outputs.flatten(0, -2), targets.flatten(), reduction="sum")
        return total / targets[0].numel()

    def blind_output(self, targets: Iterable[Tensor]) -> Tensor | None:
        """The logarithms of the labels' counts."""
        labels = torch.cat(list(targets))
        if labels.is_floating_point() or self.output_shape(labels)[:-1] != labels.shape:
            return None
        counts = labels[labels >= 0].long().bincount(minlength=self.output_shape(labels)[-1])
        return counts.float().clamp(min=1e-9).log()
