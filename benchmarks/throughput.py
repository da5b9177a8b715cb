"""A study over HTTP, first request to last result, beside the expert script on the same trials.

python -m benchmarks.throughput [--dataset mnist] [--epochs 3] [--workers 2 1]
"""

import argparse
import tempfile
import time

import torch

from app.settings import load_settings
from benchmarks import expert
from harness.processes import ENDED, Cluster, wait_until


def run_study(cluster, request):
    start = time.perf_counter()
    path = f"/studies/{cluster.post('/studies', request | {'reuse': False})['id']}"
    study = wait_until(lambda: (s := cluster.get(path))["status"] in ENDED and s, 3600, pause=0.25)
    seconds = time.perf_counter() - start
    jobs = cluster.get("/jobs", study=study["id"], limit=1000)["jobs"]
    assert {job["status"] for job in jobs} <= {"succeeded", "diverged"}
    return seconds, jobs


def run_batch(cluster, jobs):
    start = time.perf_counter()
    for job in jobs:
        cluster.post("/jobs", job["spec"])
    active = {"status": ["queued", "running"], "limit": 1}
    wait_until(lambda: not cluster.get("/jobs", **active)["jobs"], 3600, pause=0.1)
    return time.perf_counter() - start


def run_expert(data, jobs):
    start = time.perf_counter()
    for job in jobs:
        spec = job["spec"]
        rate = {"lr": spec["hyperparameters"]["lr"]}
        expert.train_trial(
            data,
            spec["model"],
            spec["optimizer"],
            rate,
            epochs=job["epochs_done"],
            seed=spec["seed"],
        )
    return time.perf_counter() - start


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--dataset", default="mnist")
    parser.add_argument("--model", default="mlp")
    parser.add_argument("--optimizers", nargs="+", default=["momentum", "adam", "nadam"])
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--trials", type=int, default=2)
    parser.add_argument("--seeds", type=int, default=2)
    parser.add_argument("--workers", type=int, nargs="+", default=[2])
    parser.add_argument("--tuning", default="once")
    request = vars(parser.parse_args())
    counts, data_dir = request.pop("workers"), load_settings().data
    times = {}
    with tempfile.TemporaryDirectory() as home:
        for count in counts:
            with Cluster(f"{home}/{count}", data_dir=data_dir) as cluster:
                cluster.serve(workers=count)
                cluster.wait_for_workers(count)
                # Both sides start with their imports done and the data in memory.
                run_study(cluster, request | {"epochs": 1, "trials": 0, "seeds": count})
                times[f"study, {count} workers"], jobs = run_study(cluster, request)
                times[f"batch, {count} workers"] = run_batch(cluster, jobs)
        data = expert.load(request["dataset"], request["model"], data_dir, home)
        run_expert(data, [jobs[0] | {"epochs_done": 1}])
        baseline = run_expert(data, jobs)
    print(f"{len(jobs)} jobs; expert script on {torch.get_num_threads()} threads: {baseline:.1f} s")
    for name, seconds in times.items():
        print(f"{name}: {seconds:.1f} s, {baseline / seconds:.2f}×")


if __name__ == "__main__":
    main()
