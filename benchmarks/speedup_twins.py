"""Measures how often a speed-up's interval holds the truth, in real studies where that is known.

The baseline is AdamW that skips every second step. Its twin skips the others, and so has a
speed-up of 1, and plain AdamW has one of 2.

OPTBENCH_PLUGINS=benchmarks.speedup_twins python -m benchmarks.speedup_twins [STUDIES]
"""

import math
import sys
from collections import defaultdict

import numpy as np
import torch

import optbench
from optim.registry import register

TRUTHS = {"twin": 1, "adamw": 2}
STUDY = {
    "dataset": "mnist-mini",
    "model_options": {"width": 32},
    "batch_size": 32,
    "steps_per_epoch": 12,
    "hyperparameters": {"lr": 3e-3},
    "trials": 0,
    "seeds": 4,
    "objective": "val_loss",
    "baseline": "skipping",
}
OPTIMIZERS = ["skipping", {"name": "skipping", "label": "twin", "hyperparameters": {"turn": 1}}]


class Skipping(torch.optim.AdamW):
    """AdamW that takes only every second step."""

    def __init__(self, params, lr=1e-3, turn=0):
        super().__init__(params, lr=lr)
        self.param_groups[0]["turn"] = turn

    def step(self):
        group = self.param_groups[0]
        group["turn"] = 1 - group["turn"]
        if group["turn"]:
            super().step()


def main(studies: int) -> None:
    found = defaultdict(list)
    with optbench.Client(progress=False) as client:
        for number in range(studies):
            request = STUDY | {"optimizers": [*OPTIMIZERS, "adamw"], "seed": 100 * number}
            swept = client.compare(**request, sweep={"epochs": [2, 4, 8]}, reuse=False)
            tables = {"3 horizons, overall": swept, "at the shortest": swept.problems[0]}
            tables["one horizon"] = client.compare(**request, epochs=8, reuse=False)
            for design, table in tables.items():
                for entry in table.entries:
                    found[design, entry.name].append(entry.speedup)
    for (design, name), intervals in found.items():
        if truth := TRUTHS.get(name):
            held = sum((i.low or 0) <= truth <= (i.high or math.inf) for i in intervals)
            widths = [i.high / i.low for i in intervals if i.low and i.high]
            middle = np.median([i.mean for i in intervals if i.mean])
            print(
                f"| {design} | {truth} | {held} of {studies} | {middle:.2f} "
                f"| {len(widths)} | {np.median(widths or [math.nan]):.2f} |"
            )


if __name__ == "__main__":
    main(int(sys.argv[1]) if sys.argv[1:] else 40)
else:
    register("skipping", Skipping)
