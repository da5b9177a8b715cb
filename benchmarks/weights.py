"""What keeping the weights of a large model costs in disk and memory.

python -m benchmarks.weights [--postgresql] [--width 13400]
"""

import argparse
import tempfile
import threading
import time
from contextlib import ExitStack, contextmanager

import psutil
import psycopg

from app.jobs.janitor import TIDY_SECONDS
from harness.postgres import Postgres
from harness.processes import Cluster

MB = 1e6


def database_size(cluster, url):
    if not url:
        return sum(file.stat().st_size for file in cluster.home.glob("optbench.db*"))
    with psycopg.connect(url) as connection:
        return connection.execute("SELECT pg_database_size(current_database())").fetchone()[0]


@contextmanager
def watching(what, process):
    """Print how long the block takes, and how much memory the process gains at its peak."""
    watched, done = psutil.Process(process.pid), threading.Event()
    sizes, began = [watched.memory_info().rss], time.perf_counter()

    def sample():
        while not done.wait(0.005):
            sizes.append(watched.memory_info().rss)

    threading.Thread(target=sample, daemon=True).start()
    yield
    done.set()
    print(f"{what}: {time.perf_counter() - began:.1f} s, +{(max(sizes) - sizes[0]) / MB:.0f} MB")


def measure(cluster, url, width):
    def show_size(when):
        time.sleep(3)  # for the worker to tidy up
        print(f"database {when}: {database_size(cluster, url) / MB:,.0f} MB")

    request = {"optimizers": ["sgd"], "dataset": "mnist-mini", "model": "mlp", "epochs": 3}
    request |= {"model_options": {"width": width, "depth": 2}, "keep_weights": True}
    request |= {"train_size": 128, "validation_size": 0, "trials": 0, "seeds": 1}
    api, worker = cluster.serve(workers=0), cluster.worker(checkpoint_seconds=0)
    cluster.wait_for_workers(1)
    show_size("at first")
    with watching("a run with two checkpoints; its worker's supervisor", worker):
        study, _, [job] = cluster.run_study(**request)
    assert job["status"] == "succeeded", job["error"]
    show_size("after the run")
    with watching("three reuses; the supervisor", worker):
        studies = [study, *(cluster.run_study(**request)[0] for _ in range(3))]
    assert [each["progress"]["reused"] for each in studies] == [0, 1, 1, 1]
    show_size("after the reuses")
    with watching("a download; the API", api):
        with cluster.http.stream("GET", f"/jobs/{job['id']}/weights") as response:
            size = sum(map(len, response.iter_raw()))
        print(f"the weights: {size / MB:.0f} MB")
    with watching("deleting all four; the API", api):
        for each in studies:
            cluster.http.delete(f"/studies/{each['id']}").raise_for_status()
    show_size("after the deletions")
    time.sleep(TIDY_SECONDS + 15)  # a deletion's own tidying has a time limit
    show_size("after the janitor's round")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--postgresql", action="store_true")
    parser.add_argument("--width", type=int, default=13400, help="13400 gives 100 million weights")
    arguments = parser.parse_args()
    with ExitStack() as stack:
        url = stack.enter_context(Postgres()).new_database() if arguments.postgresql else None
        home = stack.enter_context(tempfile.TemporaryDirectory())
        measure(stack.enter_context(Cluster(home, database_url=url)), url, arguments.width)
