"""Times what the default norms, and a trace, add to an epoch of the `mlp`.

    python -m benchmarks.readings --data-dir DIR

The runs take turns, an epoch at a time. A time covers the steps and the readings, not evaluation.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np

from optbench.schema.job import JobSpec
from workers.training.run import Run

CASES = {"mnist": (54_000, 40), "mnist-mini": (4_000, 300)}  # examples, and epochs to time
TRACES = {"no readings": None, "default": None, "trace_every=10": 10, "trace_every=1": 1}


def time_epoch(run):
    """Give an epoch's whole time, the time that it reports, and its loss."""
    run.finished_epochs, began = 0, time.perf_counter()
    list(run.take_steps())
    epoch = run.describe_epoch()
    return time.perf_counter() - began, epoch.seconds, epoch.train_loss


def compare(dataset, **folders):
    examples, epochs = CASES[dataset]
    job = {"dataset": dataset, "model": "mlp", "optimizer": "nadam", "epochs": 1}
    job |= {"train_size": examples, "validation_size": 0}
    how = {"device": "cpu", "threads": 1, "on_stage": str, "tick": lambda: None} | folders
    runs = {name: Run(JobSpec(**job, trace_every=every), **how) for name, every in TRACES.items()}
    watch = runs["no readings"].stepper.watch
    watch.choose, watch.totals = (lambda numbers: None), (lambda number: {})
    found, random = {name: [] for name in runs}, np.random.default_rng(0)
    for _ in range(epochs):
        for name in random.permutation(list(runs)):
            found[name].append(time_epoch(runs[name]))
    plain = np.array(found.pop("no readings"))
    print(f"{dataset}: {1000 * np.median(plain[:, 0]):.1f} ms an epoch with no readings")
    for name, own in found.items():
        whole, reported, _ = np.median(own / plain, axis=0) - 1
        losses = "the same" if (np.array(own)[:, 2] == plain[:, 2]).all() else "OTHER"
        print(f"  {name}: {whole:+.1%} in all, {reported:+.1%} reported, {losses} losses")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data-dir", type=Path, required=True)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as cache:
        for dataset in CASES:
            compare(dataset, data_dir=options.data_dir, cache_dir=Path(cache))
