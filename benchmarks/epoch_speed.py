"""Times a training epoch in optbench, in the expert script and in a DataLoader script.

    python -m benchmarks.epoch_speed --data-dir DIR [--threads N] [--colour NAME] [MODEL ...]

Each contender has a process of its own, and they take turns, an epoch at a time.
"""

import argparse
import multiprocessing
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import torch
from torch.nn import functional
from torchvision import datasets, transforms

from app.catalog import models
from benchmarks import expert
from optbench.schema.job import JobSpec
from optbench.schema.measures import Epoch
from workers.training.data.resident import load_dataset
from workers.training.run import Run

BATCH_SIZE = 128
EXPERTS = ["expert", "expert, channels-last"]
# Model: its optimizer, the steps in a timed epoch, and who runs beside optbench in fp32.
CASES = {
    "mlp": ("nadam", 468, ["expert", "dataloader"]),
    "logreg": ("nadam", 468, ["expert"]),
    "2c2d": ("adam", 8, [*EXPERTS, "bf16", "fp16", "bf16-master", "fp16-master"]),
    "3c3d": ("adam", 8, EXPERTS),
    "resnet18": ("adam", 1, EXPERTS),
    "vit": ("adamw", 4, ["expert"]),
    "autoencoder": ("nadam", 60, EXPERTS),
    "gpt-mini": ("adamw", 40, ["expert"]),
    "gpt": ("adamw", 2, ["expert"]),
}
DATASETS = {"mlp": "mnist", "logreg": "mnist", "autoencoder": "mnist", "2c2d": "fashion-mnist"}
contender = None  # in each contender's process: a function that trains an epoch


def train_size(model):
    examples, context = CASES[model][1] * BATCH_SIZE, models()[model].context
    return (examples + 1) * context if context else examples


def ours(precision, model, dataset, options):
    optimizer = CASES[model][0]
    spec = JobSpec(
        dataset=dataset,
        model=model,
        optimizer=optimizer,
        precision=precision,
        validation_size=0,
        train_size=train_size(model),
    )
    run = Run(
        spec,
        device="cpu",
        threads=options.threads,
        data_dir=options.data_dir,
        cache_dir=options.cache_dir,
        on_stage=lambda _: None,
        tick=lambda: None,
    )

    def train_epoch():
        """With its instruments, and without the evaluation."""
        list(run.take_steps())
        return run.describe_epoch()

    return train_epoch


def expert_script(model, dataset, options, channels_last):
    optimizer = CASES[model][0]
    folders = options.data_dir, options.cache_dir
    data = expert.load(dataset, model, *folders, validation_size=0, train_size=train_size(model))
    return expert.Trial(data, model, optimizer, {}, channels_last=channels_last).train_epoch


def dataloader_script(options):
    data = load_dataset(
        "mnist", torch.device("cpu"), options.data_dir, options.cache_dir, str, lambda: None
    )

    class Mnist(datasets.MNIST):
        """torchvision's, but for the reading of files, which it wants unzipped."""

        def _check_exists(self):
            return True

        def _load_data(self):
            return data.train_images[:, 0], data.train_labels

    scale = transforms.Compose([transforms.ToTensor(), transforms.Normalize(0.1307, 0.3081)])
    digits = Mnist(options.data_dir, transform=scale)
    loader = torch.utils.data.DataLoader(digits, BATCH_SIZE, shuffle=True, drop_last=True)
    model = expert.build_model("mlp", data.info)
    optimizer = torch.optim.NAdam(model.parameters())

    def train_epoch():
        for images, labels in loader:
            optimizer.zero_grad()
            functional.cross_entropy(model(images), labels).backward()
            optimizer.step()

    return train_epoch


def prepare(name, model, options):
    global contender
    torch.set_num_threads(options.threads)
    usual = "shakespeare" if models()[model].context else options.colour
    dataset = options.dataset or DATASETS.get(model, usual)
    if name == "dataloader":
        contender = dataloader_script(options)
    elif name.startswith("expert"):
        contender = expert_script(model, dataset, options, name.endswith("channels-last"))
    else:
        contender = ours(name, model, dataset, options)


def time_epoch():
    """The seconds, and the share of them that optbench spends beside its steps, on evidence."""
    start = time.perf_counter()
    epoch = contender()
    seconds = time.perf_counter() - start
    return seconds, 1 - epoch.seconds / seconds if isinstance(epoch, Epoch) else 0


def compare(model, options):
    names = [name for name in ["fp32", *CASES[model][2]] if name not in options.skip]
    spawn = multiprocessing.get_context("spawn")
    with ExitStack() as stack:
        pools = {name: stack.enter_context(ProcessPoolExecutor(1, spawn)) for name in names}
        for ready in [pool.submit(prepare, name, model, options) for name, pool in pools.items()]:
            ready.result()
        rounds = {name: [] for name in names}
        for _ in range(options.rounds + 1):
            for name, pool in pools.items():
                rounds[name].append(pool.submit(time_epoch).result())
    medians = {name: np.median(found[1:], axis=0) for name, found in rounds.items()}
    for name, (seconds, evidence) in medians.items():
        label = f"optbench {name}" if evidence else name
        step, ratio = seconds / CASES[model][1] * 1000, seconds / medians["fp32"][0]
        share = f"{evidence:.2%}" if evidence else ""
        print(f"| {model} | {label} | {step:.2f} | {ratio:.2f} | {share} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("models", nargs="*", default=list(CASES), help=", ".join(CASES))
    parser.add_argument("--data-dir", type=Path, required=True)
    parser.add_argument("--cache-dir", type=Path, help="keeps decoded data between runs")
    parser.add_argument(
        "--colour", default="cifar10", help="the data set of the other image models"
    )
    parser.add_argument("--dataset", help="another data set for every model")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--rounds", type=int, default=5, help="timed epochs, after one untimed")
    parser.add_argument("--skip", action="append", default=[], metavar="CONTENDER")
    options = parser.parse_args()
    print(
        "| model | contender | ms a step | time / optbench fp32 | evidence |\n" + "|---" * 5 + "|"
    )
    with tempfile.TemporaryDirectory() as scratch:
        options.cache_dir = options.cache_dir or Path(scratch)
        for model in options.models:
            compare(model, options)


if __name__ == "__main__":
    main()
