"""What a study's job costs when it has next to nothing to train, beside other installations.

python -m benchmarks.overhead [--postgresql] [OTHER/bin/optbench ...] [--studies NAME ...]

The installations take turns. Beside a job's share of the study's time, it prints the processor
time that each process spent on a job.
"""

import argparse
import tempfile
import time
from contextlib import ExitStack
from datetime import datetime

import numpy as np
import psutil

from app.settings import load_settings
from harness.postgres import Postgres
from harness.processes import OPTBENCH, Cluster
from optbench import Client

TINY = {"dataset": "mnist-mini", "optimizers": ["momentum", "adam", "nadam"], "epochs": 1}
TINY |= {"train_size": 3 * 128, "validation_size": 128, "reuse": False}
STUDIES = {
    "trials": {"trials": 40, "seeds": 1},
    "seeds": {"trials": 0, "seeds": 30},
    "default": {},
    "mnist": {"dataset": "mnist", "train_size": None, "validation_size": None},
}


def start(stack, command, workers, postgres):
    """Start a service whose workers have compiled what they need."""
    home = stack.enter_context(tempfile.TemporaryDirectory())
    url = postgres and postgres.new_database()
    cluster = stack.enter_context(Cluster(home, database_url=url, data_dir=load_settings().data))
    cluster.command = [command]
    cluster.serve(workers=0)
    for _ in range(workers):
        cluster.worker()
    cluster.wait_for_workers(workers)
    cluster.run_study(**TINY, trials=2, seeds=workers)
    return cluster


def processor_seconds(cluster):
    """Read the time used by the training children, the supervisors, the API and this client."""
    api, *supervisors = (psutil.Process(process.pid) for process in cluster.processes)
    children = [child for each in supervisors for child in each.children()]
    used = [sum(sum(p.cpu_times()[:2]) for p in kind) for kind in (children, supervisors, [api])]
    return np.array([*used, time.process_time()])


def measure(cluster, request):
    """Follow a study as a user would. Returns its jobs and each one's milliseconds."""
    before = processor_seconds(cluster)
    response = cluster.http.post("/studies", json=TINY | request).raise_for_status()
    Client(cluster.url, progress=False).study(response.json()["id"]).wait()
    used = processor_seconds(cluster) - before
    study = cluster.get(response.headers["Location"])
    assert study["status"] == "succeeded"
    began, ended = (datetime.fromisoformat(study[f"{at}_at"]) for at in ("created", "finished"))
    jobs = study["progress"]["total"]
    return jobs, *(1000 * seconds / jobs for seconds in [(ended - began).total_seconds(), *used])


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("others", nargs="*")
    parser.add_argument("--studies", nargs="+", choices=STUDIES, default=list(STUDIES)[:-1])
    parser.add_argument("--workers", type=int, default=1)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--postgresql", action="store_true")
    arguments = parser.parse_args()
    with ExitStack() as stack:
        postgres = stack.enter_context(Postgres()) if arguments.postgresql else None
        commands = [OPTBENCH, *arguments.others]
        clusters = {each: start(stack, each, arguments.workers, postgres) for each in commands}
        print("study | jobs | ms a job | child | supervisor | API | client | command")
        for name in arguments.studies:
            found = {command: [] for command in commands}
            for command in commands * arguments.repeats:
                found[command].append(measure(clusters[command], STUDIES[name]))
            for command, runs in found.items():
                jobs, *costs = np.median(runs, axis=0)
                cells = (f"{cost:.1f}" for cost in costs)
                print(name, int(jobs), *cells, command, sep=" | ", flush=True)


if __name__ == "__main__":
    main()
