"""On a GPU: steps and a study beside the expert's script, and the findings of real jobs.

python -m benchmarks.gpu steps --data-dir DIR [--colour NAME] [--cases mlp:fp32 ...]
python -m benchmarks.gpu study --data-dir DIR [--trials 8]
python -m benchmarks.gpu findings --data-dir DIR [--jobs 10]
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import contextmanager
from datetime import datetime
from pathlib import Path
from statistics import median

import torch

from app.catalog import models
from benchmarks import expert, gpu_expert
from harness.processes import Cluster
from optbench.schema.job import JobSpec
from workers.training import process
from workers.training.run import Run

CASES = [
    "mlp:fp32",
    "3c3d:bf16",
    "resnet18:bf16",
    "vit:bf16",
    "autoencoder:fp32",
    "gpt:bf16",
    "gpt-mini:fp32",
]
DEVICE = torch.device("cuda:0")
STEPS = {"mlp": 400, "logreg": 400}  # in a timed epoch; other models take 60
ON_MNIST = ("logreg", "mlp", "2c2d", "autoencoder")
EAGER_EVERY = 6  # the eager script is timed on every sixth job, and scaled
BUSY = "import torch\nx = torch.ones(4096, 4096, device='cuda')\nwhile True: x @ x"


def step_times(model, precision, options):
    """For each contender, microseconds a step: the median of three epochs after an untimed one."""
    context = models()[model].context
    dataset = "shakespeare" if context else "mnist" if model in ON_MNIST else options.colour
    examples = STEPS.get(model, 60) * gpu_expert.BATCH_SIZE
    sizes = {"train_size": (examples + 1) * context if context else examples, "validation_size": 0}
    folders = {"data_dir": options.data_dir, "cache_dir": options.cache_dir}

    def ours(lane_number, implementation="fused"):
        fields = {"dataset": dataset, "model": model, "optimizer": "adam", "epochs": 4, **sizes}
        spec = JobSpec(**fields, precision=precision, implementation=implementation)
        hooks = {"on_stage": lambda _: None, "tick": lambda: None}
        run = Run(spec, device=str(DEVICE), threads=4, lane_number=lane_number, **folders, **hooks)
        return [epoch.seconds / run.batches.steps for epoch in run.epochs()]

    def theirs(captured):
        trial = gpu_expert.Trial(data, model, "adam", {}, precision, captured)
        return [trial.train_epoch() for _ in range(4)]

    times = {"replayed": ours(0), "with torch's Adam": ours(0, "torch-fused"), "eager": ours(None)}
    data = gpu_expert.on_gpu(expert.load(dataset, model, *folders.values(), **sizes))
    times |= {"expert, captured": theirs(True), "expert, eager": theirs(False)}
    return {name: 1e6 * median(seconds[1:]) for name, seconds in times.items()}


def steps(options):
    for case in options.cases:
        times = step_times(*case.split(":"), options)
        cells = (f"{name} {us:,.0f} ({us / times['replayed']:.2f}×)" for name, us in times.items())
        print(f"{case}, µs a step:", "; ".join(cells), flush=True)


@contextmanager
def gpu_service(options):
    with Cluster(options.cache_dir / "home", data_dir=options.data_dir) as cluster:
        cluster.serve(workers=1)
        [worker] = cluster.wait_for_workers(1)
        assert worker["device"] == str(DEVICE), cluster.log
        yield cluster


def run_study(cluster, request):
    start = time.perf_counter()
    study_id = cluster.post("/studies", request | {"reuse": False})["id"]
    while cluster.get("/jobs", status=["queued", "running"], limit=1)["jobs"]:
        time.sleep(0.05)
    study = cluster.get(f"/studies/{study_id}")
    seconds = time.perf_counter() - start
    jobs = cluster.get("/jobs", study=study_id, limit=1000)["jobs"]
    assert study["status"] == "succeeded"
    assert {job["status"] for job in jobs} <= {"succeeded", "diverged"}
    tuned = max(job["finished_at"] for job in jobs if not job["board_key"])
    tuning = datetime.fromisoformat(tuned) - datetime.fromisoformat(study["created_at"])
    launches = dict(Counter(job["launch"] for job in jobs))
    findings = dict(Counter(kind for job in jobs for kind in job["finding_kinds"]))
    print(
        f"{seconds:.2f} s, tuning {tuning.total_seconds():.2f} s; {launches}; {findings}",
        flush=True,
    )
    return seconds, jobs


def run_expert(data, jobs, captured):
    start = time.perf_counter()
    for spec in (job["spec"] for job in jobs):
        rate = {"lr": spec["hyperparameters"]["lr"]}
        trial = gpu_expert.Trial(data, "mlp", spec["optimizer"], rate, "fp32", captured)
        for _ in range(spec["epochs"]):
            trial.train_epoch()
            trial.evaluate()
    return time.perf_counter() - start


def study(options):
    request = {"dataset": "mnist", "optimizers": ["momentum", "adam", "nadam"], "epochs": 3}
    request |= {"trials": options.trials, "spread": options.trials, "seeds": 5, "tuning": "once"}
    with gpu_service(options) as cluster:
        print("The first study also decodes the data and compiles the kernels.")
        _, *runs = [run_study(cluster, request) for _ in range(4)]
    seconds, jobs = median(seconds for seconds, _ in runs), runs[0][1]

    process.reset_flags(DEVICE, threads=4, tf32=False)
    data = gpu_expert.on_gpu(expert.load("mnist", "mlp", options.data_dir, options.cache_dir))
    sample = sorted(jobs, key=lambda job: job["spec"]["optimizer"])[::EAGER_EVERY]
    run_expert(data, sample, captured=True)  # first calls
    captured = run_expert(data, jobs, captured=True)
    eager = run_expert(data, sample, captured=False) * len(jobs) / len(sample)
    print(f"{len(jobs)} jobs through the API: {seconds:.2f} s")
    for name, theirs in ("captured", captured), ("eager", eager):
        print(f"expert, {name}: {theirs:.1f} s ({theirs / seconds:.2f}×)")


def findings(options):
    """Healthy jobs, and then one that a busy process joins half way."""
    fields = {"dataset": "mnist", "optimizer": "nadam", "epochs": 20, "train_size": 25_600}

    def verdict(job_id):
        cluster.wait_for(f"/jobs/{job_id}")
        results = cluster.get(f"/jobs/{job_id}/results")
        if options.output:
            with options.output.open("a") as file:
                print(json.dumps(results), file=file)
        timing = [each for each in results["findings"] if "slow" in each["kind"]]
        return ", ".join(f"{f['kind']} ({f['blame']}, {f['cause']})" for f in timing) or "none"

    with gpu_service(options) as cluster:
        for implementation in "fused", "torch-foreach":
            seeds = range(options.jobs)
            ids = [cluster.submit(**fields, implementation=implementation, seed=s) for s in seeds]
            print(f"healthy, {implementation}:", dict(Counter(map(verdict, ids))), flush=True)
        job_id = cluster.submit(**fields | {"epochs": 500, "train_size": 54_000})
        cluster.wait_for(f"/jobs/{job_id}", lambda job: job["epochs_done"] > 20)
        with subprocess.Popen([sys.executable, "-c", BUSY]) as neighbour:
            cluster.wait_for(f"/jobs/{job_id}/results", has_long_had_company)
            cluster.post(f"/jobs/{job_id}/cancel")
            neighbour.kill()
        print("with a neighbour:", verdict(job_id))


def has_long_had_company(results):
    return sum(bool(e["evidence"].get("gpu_other_processes")) for e in results["epochs"]) > 40


def main():
    benchmarks = {"steps": steps, "study": study, "findings": findings}
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("--data-dir", type=Path, required=True)
    parser.add_argument("--colour", default="cifar10", help="the data set of the other models")
    parser.add_argument("--cases", nargs="+", default=CASES, help="MODEL:fp32 or MODEL:bf16")
    parser.add_argument("--trials", type=int, default=8, help="for each optimizer")
    parser.add_argument("--jobs", type=int, default=10, help="healthy ones, of each kind")
    parser.add_argument("--output", type=Path, help="gains each job's results, as JSON lines")
    options = parser.parse_args()
    torch.backends.cuda.preferred_blas_library("cublaslt")  # as in a worker, and for the expert too
    with tempfile.TemporaryDirectory() as scratch:
        options.cache_dir = Path(scratch)
        benchmarks[options.benchmark](options)


if __name__ == "__main__":
    main()
