"""Plug-in models that claim to be capturable, and misbehave."""

import gc
import weakref

from torch import nn

from app.plugins import register_model


class Plain(nn.Linear):
    def __init__(self, data):
        super().__init__(784, data.classes)

    def forward(self, images):
        return super().forward(images.flatten(1))


class Counting(Plain):
    calls = 0

    def forward(self, images):
        self.calls += self.training
        return super().forward(images) * (1 + 1 / (1 + self.calls))


class Reading(Plain):
    def forward(self, images):
        return super().forward(images / images.max().item())


alive = weakref.WeakSet()


class Greedy(Plain):
    """Three fit on the device, with room for a rehearsal's second copy."""

    def __init__(self, data):
        super().__init__(data)
        gc.collect()
        alive.add(self)
        if len(alive) > 4:
            raise RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate`")


for model in Counting, Reading, Greedy:
    register_model(model.__name__, model, capturable=True)
