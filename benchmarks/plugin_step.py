"""Times a job's step with a plug-in model and optimizer, beside a plain loop over the same classes.

python -m benchmarks.plugin_step [--epochs 40]

The two take turns, an epoch at a time. The plain loop indexes images that are already scaled.
"""

import argparse
import tempfile
import time
from itertools import pairwise
from pathlib import Path
from statistics import median

import torch
from torch import nn
from torch.nn.functional import cross_entropy

import optim
from app.catalog import register_model
from optbench.schema.job import JobSpec
from workers.training.run import Run

WIDTHS = {"narrow": (784, 16, 10), "wide": (784, 256, 256, 10)}
OPTIMIZERS = {"sgd": torch.optim.SGD, "adam": torch.optim.Adam}
RATE = 1e-3


def network(widths):
    layers = [part for sizes in pairwise(widths) for part in (nn.Linear(*sizes), nn.ReLU())]
    return nn.Sequential(nn.Flatten(), *layers[:-1])


def plain_loop(widths, kind, batches):
    """Yield after each epoch."""
    model = network(widths)
    optimizer = kind(model.parameters(), lr=RATE)
    images, labels = map(torch.cat, zip(*batches, strict=True))
    while True:
        total = 0.0
        for rows in torch.randperm(len(labels)).view(len(batches), -1):
            optimizer.zero_grad()
            loss = cross_entropy(model(images[rows]), labels[rows])
            loss.backward()
            optimizer.step()
            total += loss.item()
        yield


def compare(model, optimizer, epochs, folder):
    """Return the seconds of a step in the job and in the plain loop."""
    names = {"dataset": "mnist-mini", "model": model, "optimizer": f"torch-{optimizer}"}
    sizes = {"epochs": epochs, "train_size": 4096, "validation_size": 0}
    spec = JobSpec(**names, **sizes, implementation="plugin", hyperparameters={"lr": RATE})
    folders = {"data_dir": folder, "cache_dir": folder}
    run = Run(spec, device="cpu", threads=1, on_stage=str, tick=lambda: None, **folders)
    batches = [run.batches.batch(picks) for picks in run.batches.epoch(0, 1).each_step()]
    plain, times = plain_loop(WIDTHS[model], OPTIMIZERS[optimizer], batches), []
    for _ in range(epochs):
        began = time.perf_counter()
        list(run.take_steps())
        between = time.perf_counter()
        next(plain)
        times.append((between - began, time.perf_counter() - between))
    return [median(side) / len(batches) for side in zip(*times, strict=True)]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=40)
    epochs = parser.parse_args().epochs
    for name, widths in WIDTHS.items():
        register_model(name, lambda _, widths=widths: network(widths))
    for name, kind in OPTIMIZERS.items():
        optim.register(f"torch-{name}", kind)
    print("| model | optimizer | job, µs | plain loop, µs | ratio |")
    with tempfile.TemporaryDirectory() as folder:
        for model in WIDTHS:
            for optimizer in OPTIMIZERS:
                job, plain = compare(model, optimizer, epochs, Path(folder))
                cells = f"{1e6 * job:.0f}", f"{1e6 * plain:.0f}", f"{job / plain:.2f}"
                print("", model, optimizer, *cells, "", sep=" | ")


if __name__ == "__main__":
    main()
