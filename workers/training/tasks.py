"""What a model is trained to do. A plug-in's task is a subclass of one of these."""

import copy
import json
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable
from typing import ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from app.catalog import models, plugin_of
from app.catalog.info import STANDARD_TASKS
from app.catalog.options import with_options
from optbench.schema.catalog import TaskInfo
from optbench.schema.job import JobSpec
from workers.training.data.batches import Batch, Batches
from workers.training.data.images import ImageBatches, Scaling
from workers.training.data.resident import Dataset, Images, Text
from workers.training.data.text import TextBatches
from workers.training.models import architecture_of


class Task(ABC):
    """A job's batches, its loss and its scores. Its methods get the model's outputs in float32."""

    info: ClassVar[TaskInfo]

    def __init__(self, data: Dataset, spec: JobSpec) -> None:
        self.data, self.spec = data, spec
        self.batches = self.make_batches()

    @property
    def name(self) -> str:
        """Its name in the catalog."""
        return models()[self.spec.model].task

    @property
    def shapes(self) -> Hashable:
        """A key that is equal for jobs whose models and batches have the same shapes."""
        options = json.dumps(self.spec.model_options, sort_keys=True)
        return self.name, self.spec.model, options, self.data.info, self.batches.size

    @property
    def metadata(self) -> dict[str, str]:
        """What a user needs beside the model's weights, to make its inputs."""
        return {"alphabet": self.data.alphabet} if isinstance(self.data, Text) else {}

    @property
    def classes(self) -> int:
        return self.data.info.classes

    @property
    @abstractmethod
    def untrained_loss(self) -> float:
        """The loss of a model that has learnt nothing. A diverged run counts as having it."""

    def make_model(self) -> nn.Module:
        """Build the job's model afresh, with its `model_options`."""
        options = copy.deepcopy(self.spec.model_options)  # a factory may change a list
        return architecture_of(self.spec.model).build(self.data.info, **options)

    @abstractmethod
    def make_batches(self) -> Batches: ...

    @abstractmethod
    def output_shape(self, targets: Tensor) -> tuple[int, ...]: ...

    @abstractmethod
    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Return the batch's mean loss, which training lowers."""

    def total_loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Return the loss for evaluation, summed over the batch's examples."""
        return self.loss(outputs, targets) * len(targets)

    def correct(self, outputs: Tensor, targets: Tensor) -> Tensor | int:
        """Count the examples that are right, if the task has an accuracy."""
        return 0

    def blind_output(self, targets: Iterable[Tensor]) -> Tensor | None:
        """Return the single output that best fits all these targets, or None if it is unknown."""
        return None


class OnImages(Task):
    """A task whose data set is images."""

    scaling: ClassVar[Scaling | None] = None  # the model's own, if None
    data: Images

    def make_batches(self) -> Batches:
        scaling = self.scaling or architecture_of(self.spec.model).scaling
        return ImageBatches(self.data, self.spec, scaling, self.pair)

    @abstractmethod
    def pair(self, images: Tensor, labels: Tensor) -> Batch:
        """Make inputs and targets from a batch that has been augmented and scaled."""


class WithLabels(Task):
    """A task whose loss is cross-entropy over the last dimension. Only training smooths labels."""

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
        """Return the logarithms of the labels' counts."""
        labels = torch.cat(list(targets))
        if labels.is_floating_point() or self.output_shape(labels)[:-1] != labels.shape:
            return None
        counts = labels[labels >= 0].long().bincount(minlength=self.output_shape(labels)[-1])
        return counts.float().clamp(min=1e-9).log()


class Classification(OnImages, WithLabels):
    """Maps N images to N × `classes` logits."""

    info = STANDARD_TASKS["classification"]

    def pair(self, images: Tensor, labels: Tensor) -> Batch:
        return images, labels

    def correct(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return (outputs.argmax(1) == targets).sum()


class Reconstruction(OnImages):
    """Maps images, with pixels from 0 to 1, to themselves. The loss is the mean squared error."""

    info = STANDARD_TASKS["reconstruction"]
    scaling = "unit"

    @property
    def untrained_loss(self) -> float:
        """The loss of a grey image, which is what a sigmoid gives at first."""
        mean, deviation = self.data.mean / 255, self.data.deviation / 255
        return float(((mean - 0.5).square() + deviation.square()).mean())

    def pair(self, images: Tensor, labels: Tensor) -> Batch:
        return images, images

    def output_shape(self, targets: Tensor) -> tuple[int, ...]:
        return tuple(targets.shape)

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return functional.mse_loss(outputs, targets)

    def blind_output(self, targets: Iterable[Tensor]) -> Tensor | None:
        """Return the mean image."""
        sums, count = [], 0
        for images in targets:
            if not images.is_floating_point() or self.output_shape(images) != images.shape:
                return None
            sums.append(images.sum(0))
            count += len(images)
        return torch.stack(sums).sum(0) / count


class Language(WithLabels):
    """Maps N × T characters to N × T × `classes` logits of the next. The loss is in nats."""

    info = STANDARD_TASKS["language"]
    data: Text

    def make_batches(self) -> Batches:
        context = with_options(models()[self.spec.model], self.spec.model_options).context
        assert context
        return TextBatches(self.data, self.spec, context)


BUILT_IN = {task.info.name: task for task in (Classification, Reconstruction, Language)}


def task_of(model: str) -> Callable[..., Task]:
    """Return the class of the task that this model is trained on."""
    name = models()[model].task
    return plugin_of("task", name) or BUILT_IN[name]
