import numpy as np
import pytest
import torch

import optim
from app.catalog import register_dataset
from workers.training.data.resident import load_dataset

DEVICES = [
    "cpu",
    pytest.param(
        "cuda:0", marks=pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
    ),
]


class Hoarder(torch.optim.SGD):
    """Keeps 16 MiB more at each step, and as much in subnormal numbers."""

    def step(self):
        state = self.state[self.param_groups[0]["params"][0]]
        state["tiny"] = torch.full([2**22], 1e-40)
        state.setdefault("hoard", []).append(torch.ones(2**22))


def results(epochs):
    return [(e.epoch, e.train_loss, e.val_loss, e.val_accuracy, e.test_accuracy) for e in epochs]


def load(name, data_dir, on_stage=lambda _: None, tick=lambda: None):
    cache_dir = data_dir.parent / "cache"
    return load_dataset(name, torch.device("cpu"), data_dir, cache_dir, on_stage, tick)


def noise(shape=(3, 12, 12), classes=3):
    """Registers a tiny data set, and returns the fields of a job on it."""
    random = np.random.default_rng(0)
    splits = [
        (random.integers(0, 256, (count, *shape), np.uint8), np.arange(count) % classes)
        for count in (24, 8)
    ]
    register_dataset("noise", lambda: splits)
    return {"dataset": "noise", "train_size": 16, "validation_size": 8, "batch_size": 8}


def plug_in(optimizer_class):
    """Registers an optimizer, and returns the fields of a job with it."""
    name = f"training-{optimizer_class.__name__}".lower()
    optim.register(name, optimizer_class)
    return {"optimizer": name, "implementation": "plugin"}


def prose(data_dir):
    """Writes a tiny text, and returns the fields of a job on it."""
    (data_dir / "prose.txt").write_text("the quick brown fox jumps over the lazy dog. " * 40)
    sizes = {"train_size": 1000, "validation_size": 200, "batch_size": 4, "steps_per_epoch": 4}
    return {"dataset": "prose", **sizes}
