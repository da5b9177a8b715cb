"""Times a Problem's job beside a plain loop with a DataLoader, and compares their losses.

Run it as `python -m benchmarks.problems`.
"""

import argparse
import tempfile
import time
from pathlib import Path
from statistics import fmean, median

import torch
from torch import nn
from torch.nn.functional import cross_entropy, mse_loss
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, Dataset, TensorDataset

from app.catalog import Catalog
from app.jobs.resolving import resolve
from app.plugins import register_problem
from optbench import Problem
from optbench.schema.job import JobRequest
from workers.training import process
from workers.training.run import Run, warm_up

CPU, RATE = torch.device("cpu"), 1e-3


class Rows(Dataset):
    def __init__(self, x, y, noise=0.0):
        self.x, self.y, self.noise = x, y, noise

    def __len__(self):
        return len(self.x)

    def __getitem__(self, row):
        x = self.x[row]
        return x + self.noise * torch.randn_like(x) if self.noise else x, self.y[row]


def dense(form, inputs=20, width=64):
    x = torch.randn(22_000, inputs)
    y = x[:, :1].sin() + x[:, 1:2] * x[:, 2:3]

    def model():
        hidden = nn.Linear(inputs, width), nn.ReLU(), nn.Linear(width, width), nn.ReLU()
        return nn.Sequential(*hidden, nn.Linear(width, 1))

    sets = form(x[2000:], y[2000:]), form(x[:2000], y[:2000])
    return Problem(model, *sets, lambda model, batch: mse_loss(model(batch[0]), batch[1]))


def ragged():
    texts = [torch.randint(1, 1000, [int(n)]) for n in torch.randint(5, 40, [22_000])]
    examples = [(text, int(text.float().mean() > 500)) for text in texts]

    def collate(rows):
        words, labels = zip(*rows, strict=True)
        return {"words": pad_sequence(words, batch_first=True), "labels": torch.tensor(labels)}

    return Problem(
        lambda: nn.Sequential(nn.EmbeddingBag(1000, 32, padding_idx=0), nn.Linear(32, 2)),
        examples[2000:],
        examples[:2000],
        lambda model, batch: cross_entropy(model(batch["words"]), batch["labels"]),
        collate_fn=collate,
    )


CASES = {  # the problem, and the batch size
    "tensors, batch 32": (lambda: dense(TensorDataset), 32),
    "tensors, batch 128": (lambda: dense(TensorDataset), 128),
    "tensors, batch 512": (lambda: dense(TensorDataset), 512),
    "tensors, width 512": (lambda: dense(TensorDataset, 256, 512), 128),
    "Dataset": (lambda: dense(Rows), 128),
    "random Dataset": (lambda: dense(lambda x, y: Rows(x, y, 0.1)), 128),
    "collate_fn": (ragged, 128),
}


def job(problem, size, epochs, folder, implementation="fused"):
    """Return the seconds before the first step, each epoch's, and the training losses."""
    register_problem("mine", lambda: problem)
    fields = {"batch_size": size, "epochs": epochs, "hyperparameters": {"lr": RATE}}
    request = JobRequest(dataset="mine", optimizer="adam", implementation=implementation, **fields)
    spec = resolve(request, Catalog.of_this_process(folder), gpu_is_live=False)
    places = {"data_dir": folder, "cache_dir": folder, "on_stage": str, "tick": lambda: None}
    began = time.perf_counter()
    run = Run(spec, device="cpu", threads=1, **places)
    return timed(began, (epoch.train_loss for epoch in run.epochs()))


def loop(problem, size, epochs, _):
    """Train as the tutorials do, from a job's first weights and in its order."""
    began = time.perf_counter()
    process.seed_everything(0, 0, CPU)
    model = problem.model()
    optimizer = torch.optim.Adam(model.parameters(), lr=RATE)
    common = {"batch_size": size, "collate_fn": problem.collate_fn, "generator": torch.Generator()}

    def epoch(number):
        process.seed_everything(0, number, CPU)
        order = process.data_generator(0, number).permutation(len(problem.train)).tolist()
        losses = []
        for batch in DataLoader(problem.train, sampler=order, drop_last=True, **common):
            optimizer.zero_grad()
            loss = problem.loss(model, batch)
            loss.backward()
            optimizer.step()
            losses.append(loss.item())
        with torch.no_grad():
            sum(problem.loss(model, b).item() for b in DataLoader(problem.validation, **common))
        return fmean(losses)

    return timed(began, map(epoch, range(1, epochs + 1)))


def timed(began, epochs):
    marks, losses = [time.perf_counter()], []
    for loss in epochs:
        marks.append(time.perf_counter())
        losses.append(loss)
    return marks[0] - began, (marks[-1] - marks[0]) / len(losses), losses


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--repeats", type=int, default=3)
    given = parser.parse_args()
    warm_up("cpu", 1)
    print("data | loop's epoch | job's | speed-up | job's set-up | losses' gap | with torch's Adam")
    with tempfile.TemporaryDirectory() as folder:
        for name, (make, size) in CASES.items():
            torch.manual_seed(0)
            work = make(), size, given.epochs, Path(folder)
            pairs = [(loop(*work), job(*work)) for _ in range(given.repeats)]
            theirs, ours = (median(pair[side][1] for pair in pairs) for side in (0, 1))
            setup = median(pair[1][0] for pair in pairs)
            gaps = (
                max(abs(a / b - 1) for a, b in zip(losses, pairs[0][0][2], strict=True))
                for losses in (pairs[0][1][2], job(*work, "torch-loop")[2])
            )
            times = f"{1e3 * theirs:.0f} ms | {1e3 * ours:.0f} ms | {theirs / ours:.1f}×"
            print(name, times, f"{1e3 * setup:.0f} ms", *(f"{g:.0e}" for g in gaps), sep=" | ")


if __name__ == "__main__":
    main()
