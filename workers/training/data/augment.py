"""Augments whole batches of images, with random numbers that were drawn beforehand."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

BRIGHTNESS = 63 / 255  # DeepOBS adds this to pixels that run from 0 to 255
SATURATION = 0.5, 1.5
CONTRAST = 0.2, 1.8
DRAWS = 6  # uniform numbers for each image: top, left, flip, brightness, saturation, contrast


def crop_flip(images: Tensor, draws: Tensor, padding: int = 4) -> Tensor:
    count, channels, height, width = images.shape
    top, left = (draws[:, :2] * (2 * padding + 1)).long().unbind(1)
    windows = functional.pad(images, [padding] * 4).unfold(2, height, 1).unfold(3, width, 1)
    images = windows[torch.arange(count, device=images.device), :, top, left]
    if channels != 3:  # grey sets are often digits or letters, which a mirror would change
        return images
    return torch.where(draws[:, 2, None, None, None] < 0.5, images.flip(3), images)


def deepobs(images: Tensor, draws: Tensor) -> Tensor:
    """Apply DeepOBS's augmentation for CIFAR, with TensorFlow's definition of each step."""
    images = crop_flip(images, draws, padding=2).float()
    brightness, saturation, contrast = draws[:, 3:, None, None, None].unbind(1)
    images += (2 * brightness - 1) * BRIGHTNESS
    if images.shape[1] == 3:
        images = _saturate(images, _between(SATURATION, saturation))
    return images.mean((2, 3), keepdim=True).lerp(images, _between(CONTRAST, contrast))


AUGMENTATIONS: dict[str, Callable[[Tensor, Tensor], Tensor]] = {
    "crop-flip": crop_flip,
    "deepobs": deepobs,
}


def standardise_each(images: Tensor) -> Tensor:
    images = images.float()
    centred = images - images.mean((1, 2, 3), keepdim=True)
    root = math.sqrt(images[0].numel())
    deviation = torch.linalg.vector_norm(centred, dim=(1, 2, 3), keepdim=True) / root
    return centred.div_(deviation.clamp_(min=1 / root))


def _between(bounds: tuple[float, float], uniform: Tensor) -> Tensor:
    return bounds[0] + (bounds[1] - bounds[0]) * uniform


def _saturate(images: Tensor, factor: Tensor) -> Tensor:
    """Multiply HSV's saturation, spread / value, up to a limit of 1. Hue and value are kept."""
    value = images.amax(1, keepdim=True)
    spread = (value - images.amin(1, keepdim=True)).clamp_(min=1e-6)
    return value.lerp(images, torch.minimum(factor, value.clamp(min=0) / spread))
