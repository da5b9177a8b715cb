"""The script that an expert would write without optbench, as the benchmarks' baseline.

Plain torch: the data is resident and already scaled, batches are augmented whole, and the
optimizer is torch's in its fastest form. Of optbench it has the reading of files, which no
benchmark times, and the transformers and the autoencoder, which are plain torch.
"""

import inspect
import time
from dataclasses import dataclass
from pathlib import Path

import torch
import torchvision
from torch import nn
from torch.nn import functional

from app.catalog import models
from optbench.schema.catalog import DatasetInfo
from workers.training.data.augment import DRAWS, deepobs, standardise_each
from workers.training.data.resident import load_dataset
from workers.training.models import ARCHITECTURES

OPTIMIZERS = {name.lower(): getattr(torch.optim, name) for name in torch.optim.__all__}


@dataclass
class Data:
    info: DatasetInfo
    train: tuple[torch.Tensor, torch.Tensor]
    validation: tuple[torch.Tensor, torch.Tensor]
    test: tuple[torch.Tensor, torch.Tensor]


def load(dataset, model, data_dir, cache_dir, *, validation_size=None, train_size=None):
    """The split that a job with these sizes gets, scaled for this model."""
    data = load_dataset(
        dataset, torch.device("cpu"), Path(data_dir), Path(cache_dir), lambda _: None, lambda: None
    )
    available = data.info.train_size
    kept = available - (available // 10 if validation_size is None else validation_size)
    if context := models()[model].context:
        texts = data.train[:kept][:train_size], data.train[kept - context - 1 :], data.test
        windows = (text.long().unfold(0, context + 1, context) for text in texts)
        return Data(data.info, *((w[:, :-1].contiguous(), w[:, 1:].contiguous()) for w in windows))
    train, validation = data.order[:kept][:train_size], data.order[kept:]

    def scaled(images):
        if model == "3c3d":
            return standardise_each(images) if len(images) else images
        return images / 255 if model == "2c2d" else (images - data.mean) / data.deviation

    images = data.train_images[train]
    if model == "autoencoder":
        parts = images, data.train_images[validation], data.test_images
        return Data(data.info, *((part / 255,) * 2 for part in parts))
    return Data(
        data.info,
        (images if model == "3c3d" else scaled(images), data.train_labels[train]),
        (scaled(data.train_images[validation]), data.train_labels[validation]),
        (scaled(data.test_images), data.test_labels),
    )


def loss_of(outputs, targets):
    if targets.is_floating_point():
        return functional.mse_loss(outputs, targets)
    return functional.cross_entropy(outputs.flatten(0, -2), targets.flatten())


def build_model(name, info):
    if name in ("vit", "autoencoder", "gpt", "gpt-mini"):
        return ARCHITECTURES[name].build(info)
    shape, channels, classes = (info.channels, info.height, info.width), info.channels, info.classes
    if name == "resnet18":
        model = torchvision.models.resnet18(num_classes=classes)
        model.conv1, model.maxpool = nn.Conv2d(channels, 64, 3, 1, 1, bias=False), nn.Identity()
        return model
    convolutions, pool, widths = {
        "logreg": ([], None, []),
        "mlp": ([], None, [256, 128]),
        "2c2d": ([(32, 5, 2), (64, 5, 2)], nn.MaxPool2d(2), [1024]),
        "3c3d": (
            [(64, 5, 0), (96, 3, 0), (128, 3, 1)],
            nn.MaxPool2d(3, 2, ceil_mode=True),
            [512, 256],
        ),
    }[name]
    model = nn.Sequential()
    for filters, size, padding in convolutions:
        model.extend([nn.Conv2d(channels, filters, size, padding=padding), nn.ReLU(True), pool])
        channels = filters
    features = model.append(nn.Flatten())(torch.zeros(1, *shape)).shape[1]
    for width in widths:
        model.extend([nn.Linear(features, width), nn.ReLU(True)])
        features = width
    return model.append(nn.Linear(features, classes))


def fastest_optimizer(name, parameters, hyperparameters):
    """torch's fused form where it has one, and its foreach form otherwise."""
    if name in ("momentum", "nesterov"):
        hyperparameters = {"momentum": 0.9, "nesterov": name == "nesterov"} | hyperparameters
        name = "sgd"
    keywords = inspect.signature(OPTIMIZERS[name]).parameters
    form = {"fused": True} if "fused" in keywords else {"foreach": True}
    return OPTIMIZERS[name](parameters, **form | hyperparameters)


class Trial:
    def __init__(
        self, data, model, optimizer, hyperparameters, batch_size=128, seed=0, channels_last=False
    ):
        torch.manual_seed(seed)
        self.data, self.batch_size, self.augmented = data, batch_size, model == "3c3d"
        self.layout = torch.channels_last if channels_last else torch.contiguous_format
        self.model = build_model(model, data.info)
        self.model.to(memory_format=self.layout)
        self.optimizer = fastest_optimizer(optimizer, self.model.parameters(), hyperparameters)

    def train_epoch(self):
        start = time.perf_counter()
        self.model.train()
        images, labels = self.data.train
        steps = len(labels) // self.batch_size
        total = torch.zeros(())
        for rows in torch.randperm(len(labels)).split(self.batch_size)[:steps]:
            batch = images.index_select(0, rows)
            if self.augmented:
                batch = standardise_each(deepobs(batch, torch.rand(len(rows), DRAWS)))
            logits = self.model(batch.contiguous(memory_format=self.layout))
            loss = loss_of(logits, labels[rows])
            self.optimizer.zero_grad()
            loss.backward()
            self.optimizer.step()
            total += loss.detach()
        return {"seconds": time.perf_counter() - start, "train_loss": total.item() / steps}

    @torch.inference_mode()
    def score(self, images, labels):
        self.model.eval()
        logits = torch.cat([self.model(batch) for batch in images.split(512)])
        accuracy = (logits.argmax(1) == labels).float().mean()
        return functional.cross_entropy(logits, labels).item(), accuracy.item()


def train_trial(data, model, optimizer, hyperparameters, *, epochs, batch_size=128, seed=0):
    """One whole trial on `load`'s data, evaluated after each epoch as a job is."""
    trial = Trial(data, model, optimizer, hyperparameters, batch_size, seed)
    results = []
    for number in range(1, epochs + 1):
        epoch = {"epoch": number} | trial.train_epoch()
        if len(data.validation[1]):
            epoch["val_loss"], epoch["val_accuracy"] = trial.score(*data.validation)
        results.append(epoch | {"test_accuracy": trial.score(*data.test)[1]})
    return results
