"""Published results, run through the API of the service at OPTBENCH_URL.

python -m benchmarks.published deepobs|nanogpt [--cifar cifar10] [--seeds 3]
"""

import argparse
import os
from statistics import mean, stdev

import httpx

from harness.processes import ENDED, wait_until

# Schneider, Balles and Hennig: test accuracy in percent after epochs 1 and 5, over 10 seeds.
DEEPOBS = [
    ("fashion-mnist", "2c2d", 2.51189e-4, 0, {1: "85.26 ± 0.57", 5: "89.67 ± 0.37"}),
    ("cifar10", "3c3d", 3.98107e-4, 0.002, {1: "54.23 ± 1.30", 5: "71.97 ± 0.92"}),
]
# Karpathy's run for a CPU, of 2,000 steps. Its validation set is our test set.
NANOGPT_LOSS = 1.88
NANOGPT = {
    "dataset": "shakespeare",
    "model": "gpt",
    "optimizer": "adamw",
    "hyperparameters": {"lr": 1e-3, "betas": [0.9, 0.99], "weight_decay": 0.1, "max_grad_norm": 1},
    "decay_biases": False,
    "batch_size": 12,
    "steps_per_epoch": 500,
    "epochs": 4,
    "schedule": "cosine",
    "warmup_epochs": 0.2,
    "min_lr_ratio": 0.1,
    "validation_size": 0,
}


def run_seeds(job, seeds):
    """Each seed's epochs."""

    def ended(job_id):
        results = http.get(f"/jobs/{job_id}/results").json()
        return results["status"] in ENDED and results

    url = os.environ.get("OPTBENCH_URL", "http://127.0.0.1:8000")
    with httpx.Client(base_url=url, timeout=60) as http:
        responses = [http.post("/jobs", json=job | {"seed": seed}) for seed in range(seeds)]
        ids = [response.raise_for_status().json()["id"] for response in responses]
        return [wait_until(lambda i=i: ended(i), timeout=36_000, pause=1)["epochs"] for i in ids]


def deepobs(arguments):
    print("| problem | epoch | ours | DeepOBS |\n|---|---|---|---|")
    for dataset, model, rate, l2, theirs in DEEPOBS:
        job = {
            "dataset": arguments.cifar if dataset == "cifar10" else dataset,
            "model": model,
            "optimizer": "adam",
            "hyperparameters": {"lr": rate},
            "l2": l2,
            "epochs": 5,
            "validation_size": 0,
        }
        runs = run_seeds(job, arguments.seeds)
        for epoch, published in theirs.items():
            ours = [100 * epochs[epoch - 1]["test_accuracy"] for epochs in runs]
            figures = f"{mean(ours):.2f} ± {stdev(ours):.2f} | {published}"
            print(f"| {job['dataset']}, `{model}` | {epoch} | {figures} |", flush=True)


def nanogpt(arguments):
    runs = run_seeds(NANOGPT, arguments.seeds)
    ours = [epochs[-1]["test_loss"] for epochs in runs]
    seconds = mean(sum(epoch["seconds"] for epoch in epochs) for epochs in runs)
    print(f"ours {mean(ours):.3f} ± {stdev(ours):.3f} in {seconds:.1f} s; nanoGPT {NANOGPT_LOSS}")


def main():
    sources = {"deepobs": deepobs, "nanogpt": nanogpt}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", choices=sources)
    parser.add_argument("--cifar", default="cifar10", help="or an image folder with its images")
    parser.add_argument("--seeds", type=int, default=3, choices=range(2, 11))
    arguments = parser.parse_args()
    sources[arguments.source](arguments)


if __name__ == "__main__":
    main()
