"""Train every optimizer at rates up to 1e9, and count the useless runs that get no finding.

    python -m benchmarks.findings_sweep FILE [--record MODEL] [--epochs N] [--optimizers A,B]

`--record` appends runs to FILE. Without it, FILE's runs are judged.
"""

import argparse
import math
from collections import defaultdict
from itertools import pairwise
from pathlib import Path

from app.catalog import Catalog
from app.jobs.resolving import resolve
from app.logs.posted import LoggedEpochs
from benchmarks.findings_jobs import Recording, load
from benchmarks.findings_record import record
from optbench.schema.job import JobRequest
from optim.registry import recipes
from workers.training.run import warm_up

RATES = (1e-9, 1e-6, 1e-4, 1e-3, 0.01, 0.03, 0.1, 0.3, 1, 3, 10, 100, 1e3, 1e6, 1e9)
LEAST_LOGGED_EPOCHS = 5
TEXT = {"dataset": "shakespeare", "steps_per_epoch": 10, "batch_size": 8, "validation_size": 4000}
# Fixed for each task, and apart from the detectors: the held-out losses from which a run is
# useless, and below which it has plainly learnt. Guessing digits scores 2.30, the mean digit
# 0.067, and the frequencies of Shakespeare's letters 3.31.
USELESS_AND_GOOD = {
    "classification": (2.28, 0.5),
    "reconstruction": (0.09, 0.055),
    "language": (3.3, 2.9),
}


def sweep(file: Path, model: str, optimizers: list[str], epochs: int) -> None:
    warm_up("cpu", 1)
    data = TEXT if model.startswith("gpt") else {"dataset": "mnist-mini"}
    for optimizer in optimizers:
        for seed, rate in enumerate(RATES):
            settings = {"optimizer": optimizer, "hyperparameters": {"lr": rate}, "seed": seed}
            request = JobRequest(**data, **settings, model=model, epochs=epochs)
            run = record(
                "sweep",
                resolve(request, Catalog.of_this_process(file.parent), gpu_is_live=False),
                1,
                file.parent,
            )
            with file.open("a") as output:
                print(run.model_dump_json(), file=output)


def outcome(run: Recording) -> str:
    useless, good = USELESS_AND_GOOD[run.environment.task]
    loss = run.epochs[-1].val_loss
    if loss is not None and loss < useless:
        return "good" if loss < good else "between"
    losses = [run.environment.initial_loss, *(epoch.val_loss or math.inf for epoch in run.epochs)]
    return "slow" if all(b < 0.995 * a for a, b in pairwise(losses)) else "useless"


def print_counts(runs: list[Recording]) -> None:
    groups = defaultdict(list)
    for run in runs:
        findings = [f for f in run.diagnose().findings if f.kind not in ("slowdown", "overfitting")]
        groups[run.spec.model, run.spec.epochs, outcome(run)].append(bool(findings))
    ends = ("useless", "slow", "between", "good")  # a slow run is not there yet, but still falls
    print("| model | epochs |", *(f"{end} runs flagged |" for end in ends))
    print("|---" * (2 + len(ends)) + "|")
    for model, epochs in dict.fromkeys(key[:2] for key in groups):
        cells = [groups[model, epochs, end] for end in ends]
        print(f"| {model} | {epochs} |", *(f"{sum(cell)} of {len(cell)} |" for cell in cells))


def print_counts_as_logs(runs: list[Recording]) -> None:
    """A log lacks the untrained model. Losses that are not finite would be too easy."""
    print("| model | epochs | given | useless runs flagged | good runs flagged |")
    print("|---" * 5 + "|")
    for model, epochs in dict.fromkeys((run.spec.model, run.spec.epochs) for run in runs):
        own = [run for run in runs if (run.spec.model, run.spec.epochs) == (model, epochs)]
        for given in {"train_loss", "val_loss", "val_accuracy"}, {"train_loss"}:
            cells = defaultdict(list)
            for run in own:
                if run.epochs[-1].val_loss is not None:
                    rows = [e.model_dump(include=given, exclude_none=True) for e in run.epochs]
                    cells[outcome(run)].append(LoggedEpochs(epochs=rows).diagnose().regression)
            counts = (f"{sum(cells[end])} of {len(cells[end])} |" for end in ("useless", "good"))
            print(f"| {model} | {epochs} | {', '.join(sorted(given))} |", *counts)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--record", metavar="MODEL")
    parser.add_argument("--epochs", type=int, default=10)
    parser.add_argument("--optimizers", type=lambda names: names.split(","))
    args = parser.parse_args()
    if args.record:
        built_in = [name for name, recipe in recipes().items() if not recipe.plugin]
        sweep(args.file, args.record, args.optimizers or built_in, args.epochs)
    else:
        print_counts(runs := load([args.file]))
        print_counts_as_logs([run for run in runs if run.spec.epochs >= LEAST_LOGGED_EPOCHS])


if __name__ == "__main__":
    main()
