"""Runs short jobs while workers, the API and PostgreSQL are killed, frozen and restarted.

python -m benchmarks.faults sqlite|postgresql [--jobs 200] [--workers 3] [--seed 0]
"""

import argparse
import itertools
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from typing import NamedTuple

import httpx
import sqlalchemy as sa

from app.store import tables
from app.store.database import Database
from tests.support.postgres import Postgres
from tests.support.processes import ENDED, Cluster, wait_until

WORKER_TIMEOUT = 3
SPECS = [
    {"dataset": "mnist-mini", "optimizer": optimizer, "epochs": 8, "seed": seed}
    for seed, optimizer in enumerate(("nadam", "lamb", "momentum"))
]


class Report(NamedTuple):
    faults: Counter
    attempts: Counter
    problems: list[str]


class Saboteur:
    def __init__(self, cluster, postgres, workers, seed):
        self.cluster, self.postgres, self.random = cluster, postgres, random.Random(seed)
        self.workers = [cluster.worker() for _ in range(workers)]
        self.api = cluster.serve(workers=0)
        self.faults = {
            "kill a worker": lambda: self.replace_worker(signal.SIGKILL),
            "stop a worker": lambda: self.replace_worker(signal.SIGTERM),
            "freeze a worker": lambda: self.freeze(self.pick_worker().send_signal),
            "kill the API": self.restart_api,
            "freeze the API": lambda: self.freeze(self.api.send_signal),
        }
        if postgres:
            self.faults["kill PostgreSQL"] = self.restart_postgres
            self.faults["freeze PostgreSQL"] = lambda: self.freeze(postgres.send)

    def strike_until(self, finished):
        """Rounds of every fault in a random order, at random moments."""
        struck = Counter()
        while not struck or not finished():
            for name in self.random.sample(sorted(self.faults), len(self.faults)):
                time.sleep(self.random.uniform(0.2, 2))
                self.faults[name]()
                struck[name] += 1
                self.workers = [
                    w if w.poll() is None else self.cluster.worker() for w in self.workers
                ]
        return struck

    def pick_worker(self):
        """A busy one if there is any, as an idle one has nothing to lose."""
        listed = persistently(lambda: self.cluster.get("/workers"))["workers"]
        busy = {worker["pid"] for worker in listed if worker["state"] == "busy"}
        return self.random.choice([w for w in self.workers if w.pid in busy] or self.workers)

    def replace_worker(self, number):
        worker = self.pick_worker()
        worker.send_signal(number)
        worker.wait()

    def freeze(self, send):
        send(signal.SIGSTOP)
        time.sleep(self.random.uniform(0.5, 1.8) * WORKER_TIMEOUT)
        send(signal.SIGCONT)

    def restart_api(self):
        self.api.kill()
        self.api.wait()
        self.api = self.cluster.serve(workers=0)

    def restart_postgres(self):
        self.postgres.kill()
        time.sleep(self.random.uniform(0, 1.5) * WORKER_TIMEOUT)
        self.postgres.start()


def persistently(request):
    """Repeat a request through outages. Any other error is a fault of the service."""

    def attempt():
        try:
            with suppress(httpx.TransportError):
                return request()
        except httpx.HTTPStatusError as error:
            if error.response.status_code != 503:
                raise
        return None

    return wait_until(attempt, pause=0.2)


def submit_and_watch(cluster, job_count):
    """Each job as it was when first seen to have ended. A few are kept waiting all along."""
    ended, waiting, numbers = {}, set(), iter(range(job_count))

    def submit(number):
        headers = {"Idempotency-Key": str(number)}
        response = cluster.http.post("/jobs", json=SPECS[number % len(SPECS)], headers=headers)
        return response.raise_for_status().json()["id"]

    def look():
        for number in itertools.islice(numbers, 8 - len(waiting)):
            waiting.add(persistently(lambda n=number: submit(n)))
        for job in persistently(lambda: cluster.get("/jobs", limit=100))["jobs"]:
            if job["id"] in waiting and job["status"] in ENDED:
                waiting.remove(job["id"])
                ended[job["id"]] = job
        return len(ended) == job_count

    wait_until(look, timeout=180 + 3 * job_count, pause=0.5)
    return ended


def run_with_faults(home, database_url, postgres, job_count, workers, seed):
    settings = {"worker_timeout_seconds": WORKER_TIMEOUT, "checkpoint_seconds": 0.1}
    with Cluster(home, database_url=database_url, **settings) as cluster:
        saboteur = Saboteur(cluster, postgres, workers, seed)
        references = [cluster.wait_for(f"/jobs/{cluster.submit(**spec)}") for spec in SPECS]
        losses = {job["spec"]["optimizer"]: cluster.losses(job["id"]) for job in references}
        with ThreadPoolExecutor() as pool:
            watching = pool.submit(submit_and_watch, cluster, job_count)
            faults = saboteur.strike_until(watching.done)
        ended = watching.result()

        problems = []
        for job_id, job in ended.items():
            if job["status"] != "succeeded":
                problems.append(f"job {job_id} is {job['status']}: {job['error']}")
            elif cluster.losses(job_id) != losses[job["spec"]["optimizer"]]:
                problems.append(f"job {job_id} has other epochs than an undisturbed run")
            if cluster.get(f"/jobs/{job_id}") != job:
                problems.append(f"job {job_id} changed after it ended")
        problems += check_totals(database_url, job_count + len(SPECS))
        if "Exception in ASGI application" in cluster.log:
            problems.append("the API answered 500")
    return Report(faults, Counter(job["attempt"] for job in ended.values()), problems)


def check_totals(database_url, expected):
    """A board's version rises each time that a job ends on it."""
    totals = {
        "jobs": (sa.func.count(tables.jobs.c.id), expected),
        "endings": (sa.func.sum(tables.boards.c.version), expected),
        "checkpoints left": (sa.func.count(tables.checkpoint_parts.c.part), 0),
    }
    database = Database(database_url)
    with database.read() as connection:
        found = {name: connection.scalar(sa.select(total)) for name, (total, _) in totals.items()}
    database.engine.dispose()
    return [f"{found[n]} {n}, not {right}" for n, (_, right) in totals.items() if found[n] != right]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("database", choices=["sqlite", "postgresql"])
    parser.add_argument("--jobs", type=int, default=200)
    parser.add_argument("--workers", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    home = tempfile.mkdtemp(prefix="optbench-faults-")
    print(f"logs: {home}/processes.log", flush=True)
    with ExitStack() as stack:
        postgres = stack.enter_context(Postgres()) if arguments.database == "postgresql" else None
        url = postgres.new_database() if postgres else f"sqlite:///{home}/optbench.db"
        report = run_with_faults(
            home, url, postgres, arguments.jobs, arguments.workers, arguments.seed
        )
    print("faults:", dict(report.faults))
    print("jobs by attempts:", dict(sorted(report.attempts.items())))
    print(
        *report.problems or ["Every job ended once, with the losses of an undisturbed run."],
        sep="\n",
    )
    sys.exit(bool(report.problems))


if __name__ == "__main__":
    main()
