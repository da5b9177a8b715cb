"""What narrow state costs: the error of AdamW's steps, and studies on images and on text.

python -m benchmarks.state_bits [--seeds 5] [--trials 0]     # with no trials, the rates are fixed
"""

import argparse
import tempfile

import torch

import optbench
import optim
from app.settings import load_settings
from harness.processes import Cluster

WIDTHS = (32, 16, 8)
STUDIES = [
    ({"dataset": "fashion-mnist", "model": "mlp", "epochs": 3}, 2e-3),
    ({"dataset": "shakespeare", "model": "gpt-mini", "epochs": 3, "steps_per_epoch": 300}, 1e-2),
]


def step_errors(scale, spread, steps):
    """Return the last step's error at each narrow width, as a share of float32's step.

    The gradients are normal noise, and the logarithm of each element's size has this spread.
    """
    torch.manual_seed(0)
    sizes = scale * torch.randn(4096).mul(spread).exp()
    params = [torch.nn.Parameter(torch.zeros(4096)) for _ in WIDTHS]
    optimizers = [optim.AdamW([p], state_bits=b) for p, b in zip(params, WIDTHS, strict=True)]
    for _ in range(steps):
        grad = sizes * torch.randn(4096)
        for param, optimizer in zip(params, optimizers, strict=True):
            param.data.zero_()
            param.grad = grad
            optimizer.step()
    return [((param - params[0]).norm() / params[0].norm()).item() for param in params[1:]]


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--trials", type=int, default=0)
    given = parser.parse_args()
    for scale, spread in (1e-7, 0), (1, 0), (1e4, 0), (1, 0.5), (1, 1), (1, 2):
        for steps in 200, 3000:
            in_16, in_8 = step_errors(scale, spread, steps)
            print(f"size {scale:g}, spread {spread}, step {steps}: {in_16:.1%}, {in_8:.1%}")

    with (
        tempfile.TemporaryDirectory() as home,
        Cluster(home, data_dir=load_settings().data) as cluster,
    ):
        cluster.serve()
        with optbench.Client(cluster.url, progress=False) as client:
            for problem, rate in STUDIES:
                fixed = {} if given.trials else {"lr": rate}
                keywords = {f"{bits} bits": fixed | {"state_bits": bits} for bits in WIDTHS}
                entries = [
                    {"name": "adamw", "label": label, "hyperparameters": each}
                    for label, each in keywords.items()
                ]
                study = client.compare(entries, **problem, schedule="cosine", **vars(given))
                print(study, flush=True)


if __name__ == "__main__":
    main()
