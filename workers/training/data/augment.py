"""DeepOBS's CIFAR preprocessing, on whole batches, with TensorFlow's definition of each step."""

import math

import torch
from torch import Tensor
from torch.nn import functional

PADDING = 2
BRIGHTNESS = 63 / 255  # DeepOBS adds this to pixels that run from 0 to 255
SATURATION = 0.5, 1.5
CONTRAST = 0.2, 1.8
DRAWS = 6  # uniform numbers for each image: top, left, flip, brightness, saturation, contrast


def augment(images: Tensor, draws: Tensor) -> Tensor:
    count, channels, height, width = images.shape
    top, left = (draws[:, :2] * (2 * PADDING + 1)).long().unbind(1)
    windows = functional.pad(images, [PADDING] * 4).unfold(2, height, 1).unfold(3, width, 1)
    images = windows[torch.arange(count, device=images.device), :, top, left].float()
    flip, brightness, saturation, contrast = draws[:, 2:, None, None, None].unbind(1)
    images += (2 * brightness - 1) * BRIGHTNESS
    if channels == 3:  # grey sets are often digits or letters, which a mirror would change
        images = torch.where(flip < 0.5, images.flip(3), images)
        images = _saturate(images, _between(SATURATION, saturation))
    return images.mean((2, 3), keepdim=True).lerp(images, _between(CONTRAST, contrast))


def standardise_each(images: Tensor) -> Tensor:
    images = images.float()
    centred = images - images.mean((1, 2, 3), keepdim=True)
    root = math.sqrt(images[0].numel())
    deviation = torch.linalg.vector_norm(centred, dim=(1, 2, 3), keepdim=True) / root
    return centred.div_(deviation.clamp_(min=1 / root))


def _between(bounds: tuple[float, float], uniform: Tensor) -> Tensor:
    return bounds[0] + (bounds[1] - bounds[0]) * uniform


def _saturate(images: Tensor, factor: Tensor) -> Tensor:
    """Multiplies HSV's saturation, spread / value, up to 1. Hue and value stay."""
    value = images.amax(1, keepdim=True)
    spread = (value - images.amin(1, keepdim=True)).clamp_(min=1e-6)
    return value.lerp(images, torch.minimum(factor, value.clamp(min=0) / spread))
