"""What narrow state costs: the error of AdamW's steps, and studies on images and on text.

python -m benchmarks.state_bits [--seeds 5] [--trials 0] [--models mlp gpt-mini]

With no trials, the rates are fixed.
"""

import argparse
import tempfile

import torch
from torch.nn.functional import cross_entropy

import optbench
import optim
from app.catalog.arrays import Tokens
from app.catalog.datasets import find_dataset
from app.catalog.info import STANDARD_MODELS
from app.settings import load_settings
from harness.processes import Cluster
from workers.training.models import architecture_of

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


def real_step_errors(problem, rate, steps=500):
    """Train with float32 state, and return the narrow widths' errors on the same gradients.

    Each is the root mean square over the last fifth of the steps, as a share of float32's.
    """
    torch.manual_seed(0)
    data = find_dataset(problem["dataset"], load_settings().data).load(lambda: None)
    if isinstance(data, Tokens):
        windows = (
            torch.tensor(data.numbers)
            .long()
            .unfold(0, STANDARD_MODELS[problem["model"]].context + 1, 1)
        )
        info, inputs, targets = data.info, windows[:, :-1], windows[:, 1:]
    else:
        info, targets = data.describe("images"), torch.tensor(data.train_labels)
        inputs = torch.tensor(data.train_images).float()
        inputs = (inputs - inputs.mean()) / inputs.std()
    model = architecture_of(problem["model"]).build(info)
    trainer = optim.AdamW(model.parameters(), rate)
    shadows = [[torch.zeros_like(param) for param in model.parameters()] for _ in WIDTHS]
    optimizers = [optim.AdamW(each, state_bits=b) for each, b in zip(shadows, WIDTHS, strict=True)]
    squares = torch.zeros(len(WIDTHS))
    for step, batch in enumerate(torch.randint(len(inputs), (steps, 128))):
        trainer.zero_grad()
        cross_entropy(model(inputs[batch]).flatten(0, -2), targets[batch].flatten()).backward()
        trainer.step()
        for shadow, optimizer in zip(shadows, optimizers, strict=True):
            for twin, param in zip(shadow, model.parameters(), strict=True):
                twin.zero_().grad = param.grad
            optimizer.step()
        if step >= 0.8 * steps:
            wide, *narrow = (torch.cat([twin.flatten() for twin in each]) for each in shadows)
            squares += torch.stack([wide, *(each - wide for each in narrow)]).square().sum(1)
    return (squares[1:] / squares[0]).sqrt().tolist()


def main():
    parser = argparse.ArgumentParser()
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--trials", type=int, default=0)
    parser.add_argument("--models", nargs="+", default=["mlp", "gpt-mini"])
    given = parser.parse_args()
    studies = [each for each in STUDIES if each[0]["model"] in given.models]
    for scale, spread in (1e-7, 0), (1, 0), (1e4, 0), (1, 0.5), (1, 1), (1, 2):
        for steps in 200, 3000:
            in_16, in_8 = step_errors(scale, spread, steps)
            print(f"size {scale:g}, spread {spread}, step {steps}: {in_16:.1%}, {in_8:.1%}")
    for problem, rate in studies:
        in_16, in_8 = real_step_errors(problem, rate)
        print(f"{problem['model']}'s gradients: {in_16:.1%}, {in_8:.1%}", flush=True)

    with (
        tempfile.TemporaryDirectory() as home,
        Cluster(home, data_dir=load_settings().data) as cluster,
    ):
        cluster.serve()
        with optbench.Client(cluster.url, progress=False) as client:
            for problem, rate in studies:
                fixed = {} if given.trials else {"lr": rate}
                keywords = {f"{bits} bits": fixed | {"state_bits": bits} for bits in WIDTHS}
                entries = [
                    {"name": "adamw", "label": label, "hyperparameters": each}
                    for label, each in keywords.items()
                ]
                effort = {"seeds": given.seeds, "trials": given.trials}
                study = client.compare(entries, **problem, **effort, schedule="cosine")
                print(study, flush=True)


if __name__ == "__main__":
    main()
