"""The service's own costs: start-up, latency, idling, many clients, many jobs, and recovery.

python -m benchmarks.service start|clients|polling|soak|recovery [--postgresql]
"""

import argparse
import signal
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from statistics import median

import httpx
import numpy as np
import psutil

from harness.postgres import Postgres
from harness.processes import Cluster, is_gone, wait_until

ONE_STEP = {"epochs": 1, "train_size": 128, "validation_size": 0}


def family(process):
    return [psutil.Process(process.pid), *psutil.Process(process.pid).children(recursive=True)]


def drain(cluster):
    active = {"status": ["queued", "running"], "limit": 1}
    wait_until(lambda: not cluster.get("/jobs", **active)["jobs"], 1200, pause=0.5)


def start(cluster):
    """Start-up, the wait for a first training step, and what an idle service costs."""
    for database in ("new", "existing"):
        began = time.perf_counter()
        service = cluster.serve(workers=2)
        print(f"serve to answering, {database} database: {time.perf_counter() - began:.2f} s")
        cluster.wait_for_workers(2)
        print(f"serve to two warm workers: {time.perf_counter() - began:.1f} s")
        if database == "new":
            service.terminate()
            service.wait()
    waits = []
    for _ in range(30):
        time.sleep(0.23)
        began = time.perf_counter()
        path = f"/jobs/{cluster.submit(**ONE_STEP)}"
        wait_until(lambda path=path: cluster.get(path)["epochs_done"], pause=0.005)
        waits.append(time.perf_counter() - began)
    print(
        f"submit to a recorded one-step epoch: median {median(waits):.3f} s, max {max(waits):.3f} s"
    )
    time.sleep(2)
    processes = family(service)
    before = sum(sum(process.cpu_times()[:2]) for process in processes)
    time.sleep(10)
    used = sum(sum(process.cpu_times()[:2]) for process in processes) - before
    print(f"idle, API and two workers: {used / 10:.1%} of a core")


def clients(cluster):
    """50 clients, each submitting four jobs in turn and polling them five times a second."""
    cluster.serve(workers=2)
    cluster.wait_for_workers(2)
    statuses, waits = Counter(), []

    def client(seed):
        with httpx.Client(base_url=cluster.url, timeout=60, verify=False, trust_env=False) as http:

            def call(method, path, body=None):
                response = http.request(method, path, json=body)
                statuses[response.status_code] += 1
                waits.append(response.elapsed.total_seconds())
                return response.json()

            for _ in range(4):
                body = {"dataset": "mnist-mini", "optimizer": "adam", "seed": seed} | ONE_STEP
                job = call("POST", "/jobs", body)
                while job["status"] in ("queued", "running"):
                    time.sleep(0.2)
                    job = call("GET", f"/jobs/{job['id']}/results")
                statuses[job["status"]] += 1
                call("GET", "/leaderboard")

    with ThreadPoolExecutor(50) as pool:
        list(pool.map(client, range(50)))
    print(dict(statuses), f"p95 {1000 * np.percentile(waits, 95):.0f} ms")
    print("'locked' in the log:", cluster.log.count("locked"))


def polling(cluster):
    """Epoch times on two busy workers, alone and beside clients that keep the API at work."""
    cluster.serve(workers=2)
    cluster.wait_for_workers(2)
    epochs = {0: [], 10: [], 100: []}
    for rate in [*epochs] * 3:
        ids = [cluster.submit(epochs=30, seed=seed) for seed in range(2)]
        if not rate:
            time.sleep(3)
        while cluster.get(f"/jobs/{ids[1]}/results")["status"] in ("queued", "running"):
            time.sleep(1 / (rate or 1))
        drain(cluster)
        for job_id in ids:
            epochs[rate] += [e["seconds"] for e in cluster.get(f"/jobs/{job_id}/results")["epochs"]]
    for rate, seconds in epochs.items():
        ratio = np.mean(seconds) / np.mean(epochs[0])
        print(f"up to {rate} requests a second: {1000 * np.mean(seconds):.1f} ms, {ratio:.2f}×")


def soak(cluster):
    """One worker's memory over 500 jobs of several models and optimizers."""
    service = cluster.serve(workers=1)
    cluster.wait_for_workers(1)
    processes = family(service)
    print("| jobs | API | supervisor | training child |\n|---|---|---|---|")
    for done in range(100, 501, 100):
        for number in range(100):
            model = "2c2d" if number == 50 else ("mlp", "logreg")[number % 2]
            optimizer = ("adam", "lamb", "sgd", "nadam", "lion")[number % 5]
            cluster.submit(model=model, optimizer=optimizer, seed=done + number, **ONE_STEP)
        drain(cluster)
        print(f"| {done} |", *(f"{process.memory_info().rss >> 20} MB |" for process in processes))


def recovery(cluster):
    """Seconds from a fault until the job trains elsewhere, at the default timeouts."""
    cluster.serve(workers=0)
    for _ in range(4):
        cluster.worker()
    pids = {worker["id"]: worker["pid"] for worker in cluster.wait_for_workers(4)}
    path = f"/jobs/{cluster.submit(epochs=10_000)}"

    def training(attempt):
        return cluster.wait_for(path, lambda j: (j["attempt"], j["stage"]) == (attempt, "training"))

    for attempt, fault in enumerate((signal.SIGTERM, signal.SIGKILL, signal.SIGSTOP), 1):
        worker = psutil.Process(pids[training(attempt)["worker_id"]])
        time.sleep(1)
        began = time.perf_counter()
        worker.send_signal(fault)
        job = training(attempt + 1)
        print(f"{fault.name}: {time.perf_counter() - began:.1f} s")
    [child] = psutil.Process(pids[job["worker_id"]]).children()
    began = time.perf_counter()
    cluster.post(f"{path}/cancel")
    wait_until(lambda: is_gone(child) or child.cpu_percent(0.05) == 0, pause=0)
    print(f"cancel until the training process is idle: {time.perf_counter() - began:.2f} s")


def main():
    every = start, clients, polling, soak, recovery
    benchmarks = {function.__name__: function for function in every}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmark", choices=benchmarks)
    parser.add_argument("--postgresql", action="store_true")
    arguments = parser.parse_args()
    with ExitStack() as stack:
        url = stack.enter_context(Postgres()).new_database() if arguments.postgresql else None
        home = stack.enter_context(tempfile.TemporaryDirectory())
        benchmarks[arguments.benchmark](stack.enter_context(Cluster(home, database_url=url)))


if __name__ == "__main__":
    main()
