from collections.abc import Iterable

import torch
from torch import Tensor
from torch.nn import functional

from app.catalog.info import STANDARD_TASKS
from workers.training.data.batches import Batch
from workers.training.tasks.base import OnImages


class Reconstruction(OnImages):
    """From images, with pixels from 0 to 1, to the same. The loss is a pixel's squared error."""

    info = STANDARD_TASKS["reconstruction"]
    scaling = "unit"

    @property
    def untrained_loss(self) -> float:
        """That of a grey image, which is what a sigmoid gives at first."""
        mean, deviation = self.data.mean / 255, self.data.deviation / 255
        return float(((mean - 0.5).square() + deviation.square()).mean())

    def pair(self, images: Tensor, labels: Tensor) -> Batch:
        return images, images

    def output_shape(self, targets: Tensor) -> tuple[int, ...]:
        return tuple(targets.shape)

    def loss(self, outputs: Tensor, targets: Tensor) -> Tensor:
        return functional.mse_loss(outputs, targets)

    def blind_output(self, targets: Iterable[Tensor]) -> Tensor | None:
        """The mean image."""
        sums, count = [], 0
        for images in targets:
            if not images.is_floating_point() or self.output_shape(images) != images.shape:
                return None
            sums.append(images.sum(0))
            count += len(images)
        return torch.stack(sums).sum(0) / count
