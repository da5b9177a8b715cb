"""What a model is trained to do. A plug-in's task is a subclass of one of these."""

import copy
import json
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any, ClassVar

import torch
from torch import Tensor, nn
from torch.nn import functional

from app.catalog import models, plugin_of
from app.catalog.info import STANDARD_TASKS, task_name
from app.catalog.options import with_options
from app.catalog.tables.targets import predicting
from optbench.schema.catalog import TaskInfo
from optbench.schema.job import JobSpec
from workers.training.data.batches import Batch, Batches
from workers.training.data.images import ImageBatches, Scaling
from workers.training.data.problems import ProblemData
from workers.training.data.resident import Dataset, Images, Text
from workers.training.data.tables import Table, TableBatches
from workers.training.data.text import TextBatches
from workers.training.data.tokens import MappedTokens, TokenBatches
from workers.training.models import architecture_of
from workers.training.precision import Arithmetic


class Task(ABC):
    """A job's batches, its loss and its scores. Its methods get the model's outputs in float32."""

    info: TaskInfo
    score_names: Sequence[str] = ("loss", "accuracy")  # of its `totals`
    notes: Sequence[str] = ()  # what a reader of its results must know

    def __init__(self, data: Dataset, spec: JobSpec) -> None:
        self.data, self.spec = data, spec
        self.batches = self.make_batches()

    @property
    def name(self) -> str:
        """Its name in the catalog."""
        return task_name(models()[self.spec.model], self.batches.info)

    @property
    def shapes(self) -> Hashable:
        """A key that is equal for jobs whose models and batches have the same shapes."""
        options = json.dumps(self.spec.model_options, sort_keys=True)
        return self.name, self.spec.model, options, self.batches.info, self.batches.size

    @property
    def metadata(self) -> dict[str, str]:
        """What a user needs beside the model's weights, to make its inputs."""
        if isinstance(self.batches, TableBatches):
            return {"columns": json.dumps(self.batches.encoded.recipe)}
        return {"alphabet": self.data.alphabet} if isinstance(self.data, Text) else {}

    @property
    def classes(self) -> int:
        return self.batches.info.classes

    @property
    @abstractmethod
    def untrained_loss(self) -> float:
        """The loss of a model that has learnt nothing. A diverged run counts as having it."""

    def make_model(self) -> nn.Module:
        """Build the job's model afresh, with its `model_options`."""
        options = copy.deepcopy(self.spec.model_options)  # a factory may change a list
        return architecture_of(self.spec.model).build(self.batches.info, **options)

    def training_outputs(self, model: nn.Module, arithmetic: Arithmetic, inputs: Any) -> Tensor:
        """Run the model on a batch, and return what `loss` takes."""
        return arithmetic.outputs(model, inputs)

    def scored_outputs(self, model: nn.Module, arithmetic: Arithmetic, inputs: Any) -> Tensor:
        """Run the model on a batch, and return what `totals` takes."""
        return arithmetic.outputs(model, inputs)

    def last_layer_output(self, model: nn.Module, arithmetic: Arithmetic, inputs: Any) -> Tensor:
        """Run the model on a batch, and return a tensor from which its head can be found."""
        return arithmetic.outputs(model, inputs)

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

    def totals(self, outputs: Tensor, targets: Tensor) -> Sequence[Tensor | int]:
        """Return each of `score_names`, summed over the batch's examples."""
        return self.total_loss(outputs, targets), self.correct(outputs, targets)

    def references(self, tick: Callable[[], None]) -> dict[str, Any]:
        """Measure what theory does not tell of an untrained model, as fields of `Environment`."""
        return {}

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
    """Maps N images, or N rows of a table, to N × `classes` logits."""

    info = STANDARD_TASKS["classification"]

    def make_batches(self) -> Batches:
        data: Dataset = self.data
        return TableBatches(data, self.spec) if isinstance(data, Table) else super().make_batches()

    def pair(self, images: Tensor, labels: Tensor) -> Batch:
        return images, labels

    def correct(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return (outputs.argmax(1) == targets).sum()


class WithSquaredError(Task):
    """A task whose outputs have its targets' shape, and whose loss is the mean squared error."""

    def output_shape(self, targets: Tensor) -> tuple[int, ...]:
        return tuple(targets.shape)

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return functional.mse_loss(outputs, targets)

    def blind_output(self, targets: Iterable[Tensor]) -> Tensor | None:
        """Return the mean target."""
        sums, count = [], 0
        for batch in targets:
            if not batch.is_floating_point() or self.output_shape(batch) != batch.shape:
                return None
            sums.append(batch.sum(0))
            count += len(batch)
        return torch.stack(sums).sum(0) / count


class Reconstruction(OnImages, WithSquaredError):
    """Maps images, with pixels from 0 to 1, to themselves."""

    info = STANDARD_TASKS["reconstruction"]
    scaling = "unit"

    @property
    def untrained_loss(self) -> float:
        """The loss of a grey image, which is what a sigmoid gives at first."""
        mean, deviation = self.data.mean / 255, self.data.deviation / 255
        return float(((mean - 0.5).square() + deviation.square()).mean())

    def pair(self, images: Tensor, labels: Tensor) -> Batch:
        return images, images


class Regression(WithSquaredError):
    """Maps N rows of a table to N × 1 values of its target, which is standardised."""

    info = STANDARD_TASKS["regression"]
    data: Table

    @property
    def untrained_loss(self) -> float:
        """The loss of always giving the training rows' mean."""
        return 1.0

    def make_batches(self) -> Batches:
        return TableBatches(self.data, self.spec)


class Language(WithLabels):
    """Maps N × T tokens to N × T × `classes` logits of the next. The loss is in nats."""

    info = STANDARD_TASKS["language"]
    data: Text | MappedTokens

    def make_batches(self) -> Batches:
        context = with_options(models()[self.spec.model], self.spec.model_options).context
        assert context
        if isinstance(self.data, MappedTokens):
            return TokenBatches(self.data, self.spec, context)
        return TextBatches(self.data, self.spec, context)

    def blind_output(self, targets: Iterable[Tensor]) -> Tensor | None:
        if isinstance(self.batches, TokenBatches):
            # The evaluated tokens are too few for a large vocabulary: their own counts would fit
            # them better than a model that has learnt much.
            return (self.batches.counts() + 0.1).log()
        return super().blind_output(targets)


BUILT_IN = {task.info.name: task for task in (Classification, Reconstruction, Regression, Language)}


def task_of(model: str) -> Callable[..., Task]:
    """Return what makes this model's task from a job's data and spec."""

    def make(data: Dataset, spec: JobSpec) -> Task:
        if isinstance(data, ProblemData):
            from workers.training.own_task import OwnTask  # which builds on this module

            return OwnTask(data, spec)
        info = predicting(data.info, spec.predict) if isinstance(data, Table) else data.info
        name = task_name(models()[model], info)
        task: Task = (plugin_of("task", name) or BUILT_IN[name])(data, spec)
        return task

    return make
