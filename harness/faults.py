"""Runs jobs and studies while workers, the API and PostgreSQL are killed, frozen and restarted."""

import itertools
import json
import math
import random
import signal
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import NamedTuple

import httpx
import sqlalchemy as sa

from app.database import tables
from app.database.engine import Database
from harness.processes import ENDED, Cluster, wait_until

WORKER_TIMEOUT = 3
SPECS = [
    {"dataset": "mnist-mini", "optimizer": optimizer, "epochs": 8, "seed": seed}
    for seed, optimizer in enumerate(("nadam", "lamb", "momentum"))
]
STUDY = {"dataset": "mnist-mini", "optimizers": ["adam", "lion"], "epochs": 8, "seeds": 2}


class Report(NamedTuple):
    faults: Counter
    attempts: Counter
    launches: Counter
    largest_cohort: int
    problems: list[str]


class Saboteur:
    def __init__(self, cluster, postgres, workers, seed):
        self.cluster, self.postgres, self.random = cluster, postgres, random.Random(seed)
        self.workers = [cluster.worker() for _ in range(workers)]
        self.api = cluster.serve(workers=0)
        self.had_round = threading.Event()
        self.largest_cohort = 0  # that a fault struck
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

    def strike_until(self, finished, rounds):
        """At most so many rounds of every fault, in a random order and at random moments.

        Each waits for work to strike, or a slow machine's workers would never finish starting.
        """
        struck = Counter()
        while not finished() and struck.total() < rounds * len(self.faults):
            for name in self.random.sample(sorted(self.faults), len(self.faults)):
                wait_until(lambda: finished() or self.has_work(), pause=0.2)
                time.sleep(self.random.uniform(0.2, 2))
                self.faults[name]()
                struck[name] += 1
            self.had_round.set()
        while not finished():
            self.replace_the_dead()
            time.sleep(0.5)
        return struck

    def replace_the_dead(self):
        self.workers = [w if w.poll() is None else self.cluster.worker() for w in self.workers]

    def has_work(self):
        self.replace_the_dead()
        return any(self.held().values())

    def held(self):
        """How many jobs each of the present workers holds, by its process id."""
        listed = persistently(lambda: self.cluster.get("/workers"))["workers"]
        counts = Counter({worker["pid"]: len(worker["job_ids"]) for worker in listed})
        return {worker.pid: counts[worker.pid] for worker in self.workers}

    def pick_worker(self):
        """One that holds the most jobs, as an idle one has nothing to lose."""
        held = self.held()
        most = max(held.values())
        self.largest_cohort = max(self.largest_cohort, most)
        return self.random.choice([w for w in self.workers if held[w.pid] == most])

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


def post_once(cluster, path, body, key):
    def post():
        response = cluster.http.post(path, json=body, headers={"Idempotency-Key": str(key)})
        return response.raise_for_status().json()["id"]

    return persistently(post)


def submit_and_watch(cluster, job_count, study, had_round):
    """Each job as it was when first seen to have ended, and the number of studies.

    Single jobs come in waves. Beside them a study runs again and again: once for every twenty of
    them, and until the saboteur has had a whole round.
    """
    ended, waiting, numbers, studies = {}, set(), iter(range(job_count)), []

    def look():
        latest = persistently(lambda: cluster.get("/studies", limit=1))["studies"][0]
        for number in itertools.islice(numbers, 0 if waiting else 8):
            waiting.add(post_once(cluster, "/jobs", SPECS[number % len(SPECS)], number))
        for job in persistently(lambda: cluster.get("/jobs", limit=200))["jobs"]:
            if job["status"] in ENDED:
                waiting.discard(job["id"])
                ended.setdefault(job["id"], job)
        if latest["status"] == "running":
            return False
        singles = sum(not job["study_id"] for job in ended.values()) - len(SPECS)
        if singles == job_count and 20 * len(studies) >= job_count and had_round.is_set():
            return True
        reuse = {"reuse": len(studies) % 3 == 2}  # most must train, for faults to strike them
        studies.append(post_once(cluster, "/studies", study | reuse, len(studies)))
        return False

    wait_until(look, timeout=300 + 10 * job_count, pause=0.5)
    return ended, len(studies)


def work_of(job):
    return json.dumps(job["spec"], sort_keys=True)


def run_with_faults(
    home, database_url, postgres, job_count, workers, seed, device, rounds=math.inf
):
    settings = {"worker_timeout_seconds": WORKER_TIMEOUT, "checkpoint_seconds": 0.1}
    study = STUDY | {"trials": 2 * workers, "epochs": 2 if device == "stand-in" else 8}
    with Cluster(home, database_url=database_url, **settings) as cluster:
        if device == "stand-in":
            cluster.stand_in_for_gpus()
        else:
            cluster.device = device
        saboteur = Saboteur(cluster, postgres, workers, seed)
        cluster.wait_for_workers(1)  # or the study would not know which device to choose
        references = [cluster.wait_for(f"/jobs/{cluster.submit(**spec)}") for spec in SPECS]
        _, trials, seeds = cluster.run_study(**study)
        losses = {work_of(job): cluster.losses(job["id"]) for job in references + trials + seeds}
        statuses = {work_of(job): job["status"] for job in trials}  # one may explode, and stop
        with ThreadPoolExecutor() as pool:
            watching = pool.submit(submit_and_watch, cluster, job_count, study, saboteur.had_round)
            faults = saboteur.strike_until(watching.done, rounds)
        ended, repeats = watching.result()

        problems = []
        for job_id, job in ended.items():
            if job["status"] != statuses.get(work_of(job), "succeeded"):
                problems.append(f"job {job_id} is {job['status']}: {job['error']}")
            elif cluster.losses(job_id) != losses.get(work_of(job)):
                problems.append(f"job {job_id} has other epochs than an undisturbed run")
            if cluster.get(f"/jobs/{job_id}") != job:
                problems.append(f"job {job_id} changed after it ended")
        ranked = job_count + len(SPECS) + (1 + repeats) * len(seeds)
        expected = ranked + (1 + repeats) * len(trials)
        problems += check_totals(database_url, expected, ranked)
        if len(ended) != expected:
            problems.append(f"{len(ended)} jobs were seen to end, not {expected}")
        if "Exception in ASGI application" in cluster.log:
            problems.append("the API answered 500")
    attempts, launches = (
        Counter(job[name] for job in ended.values()) for name in ("attempt", "launch")
    )
    return Report(faults, attempts, launches, saboteur.largest_cohort, problems)


def check_totals(database_url, jobs, ranked):
    """A board's version rises each time that a job ends on it."""
    totals = {
        "jobs": (sa.func.count(tables.jobs.c.id), jobs),
        "endings": (sa.func.sum(tables.boards.c.version), ranked),
        "checkpoints left": (sa.func.count(tables.checkpoint_parts.c.part), 0),
    }
    database = Database(database_url)
    with database.read() as connection:
        found = {name: connection.scalar(sa.select(total)) for name, (total, _) in totals.items()}
    database.engine.dispose()
    return [f"{found[n]} {n}, not {right}" for n, (_, right) in totals.items() if found[n] != right]
