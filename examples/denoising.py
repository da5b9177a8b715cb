"""A task of your own. Name this module in OPTBENCH_PLUGINS, and ask for the model `denoiser`."""

import torch
from torch import nn

from app.plugins import register_model, register_task
from workers.training.tasks import Reconstruction


class Denoising(Reconstruction):
    """Give back each image without the noise that was added to it."""

    def pair(self, images, labels):
        return images + 0.3 * torch.randn_like(images), images


def denoiser(data):
    """Two convolutions."""
    widen, narrow = (
        nn.Conv2d(data.channels, 8, 3, padding=1),
        nn.Conv2d(8, data.channels, 3, padding=1),
    )
    return nn.Sequential(widen, nn.ReLU(), narrow, nn.Sigmoid())


register_task("denoising", Denoising)
register_model("denoiser", denoiser, task="denoising", capturable=True)
