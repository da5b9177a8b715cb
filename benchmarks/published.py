"""Two of DeepOBS's published baselines, run through the API of the service at OPTBENCH_URL.

python -m benchmarks.published [--cifar cifar10] [--seeds 3]
"""

import argparse
import os
from statistics import mean, stdev

import httpx

from tests.support.processes import ENDED, wait_until

# Schneider, Balles and Hennig: test accuracy in percent after epochs 1 and 5, over 10 seeds.
BASELINES = [
    ("fashion-mnist", "2c2d", 2.51189e-4, 0, {1: "85.26 ± 0.57", 5: "89.67 ± 0.37"}),
    ("cifar10", "3c3d", 3.98107e-4, 0.002, {1: "54.23 ± 1.30", 5: "71.97 ± 0.92"}),
]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cifar", default="cifar10", help="or an image folder with its images")
    parser.add_argument("--seeds", type=int, default=3, choices=range(2, 11))
    arguments = parser.parse_args()
    http = httpx.Client(
        base_url=os.environ.get("OPTBENCH_URL", "http://127.0.0.1:8000"), timeout=60
    )

    def epochs_of(job_id):
        results = http.get(f"/jobs/{job_id}/results").json()
        return results["status"] in ENDED and results

    print("| problem | epoch | ours | DeepOBS |\n|---|---|---|---|")
    for dataset, model, rate, l2, theirs in BASELINES:
        job = {
            "dataset": arguments.cifar if dataset == "cifar10" else dataset,
            "model": model,
            "optimizer": "adam",
            "hyperparameters": {"lr": rate},
            "l2": l2,
            "epochs": 5,
            "validation_size": 0,
        }
        responses = [http.post("/jobs", json=job | {"seed": s}) for s in range(arguments.seeds)]
        ids = [response.raise_for_status().json()["id"] for response in responses]
        runs = [wait_until(lambda i=i: epochs_of(i), timeout=36_000, pause=2) for i in ids]
        for epoch, published in theirs.items():
            ours = [100 * run["epochs"][epoch - 1]["test_accuracy"] for run in runs]
            figures = f"{mean(ours):.2f} ± {stdev(ours):.2f} | {published}"
            print(f"| {job['dataset']}, `{model}` | {epoch} | {figures} |", flush=True)


if __name__ == "__main__":
    main()
