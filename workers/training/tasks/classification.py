from torch import Tensor

from app.catalog.info import STANDARD_TASKS
from workers.training.data.batches import Batch
from workers.training.tasks.base import OnImages, WithLabels


class Classification(OnImages, WithLabels):
    """From N images to N × `classes` logits."""

    info = STANDARD_TASKS["classification"]

    def pair(self, images: Tensor, labels: Tensor) -> Batch:
        return images, labels

    def correct(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return (outputs.argmax(1) == targets).sum()
