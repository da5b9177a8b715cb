"""The client and the report, on a small study and on one of 10,000 jobs, with scripted results.

python -m benchmarks.client [--home DIR]

`--home` keeps the two studies for the next run.
"""

import argparse
import math
import os
import random
import subprocess
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path
from statistics import median

import optbench
from app.database import tables
from app.jobs import job_rows
from app.jobs.routing import Router
from app.ranking.summary import SUMMARY
from app.studies.advancing import carry_on
from harness.processes import OPTBENCH, Cluster
from harness.scripted import Scripted

OPTIMIZERS = "adam adamw sgd nadam lamb lion radam rmsprop adamax adagrad".split()  # noqa: SIM905
STUDIES = {
    "135 jobs": {"optimizers": OPTIMIZERS[:3], "trials": 8, "spread": 8, "seeds": 5},
    "10,000 jobs": {"optimizers": OPTIMIZERS, "trials": 49, "spread": 49, "seeds": 20},
}
REPEATS = 3


def accuracy(job):
    place, noise = OPTIMIZERS.index(job.optimizer), random.Random(job.id).gauss(0, 0.002)
    miss = math.log10(job.spec["hyperparameters"]["lr"] / 3e-3) ** 2
    return 0.97 - 0.004 * place - 0.03 * miss + noise


def queued(api, *conditions):
    with api.service.database.read() as connection:
        query = tables.jobs.select().filter_by(status="queued").where(*conditions)
        return connection.execute(query.order_by("id")).all()


def copy_trials(api):
    """One is recorded, and the others are its copies with scores of their own, for speed."""
    first, *others = queued(api)
    done = api.row(api.finish(first.id, accuracy(first)))
    kept = ("status", "epochs_done", "environment", "diagnosis", "started_at", "finished_at")
    summary, shared = SUMMARY.validate_json(done.summary), {n: done._mapping[n] for n in kept}
    with api.service.database.write() as connection:
        for job in others:
            own = replace(summary, job_id=job.id, val_accuracy=accuracy(job))
            job_rows.update(connection, job.id, **shared, summary=SUMMARY.dump_json(own).decode())
        carry_on(Router(api.service, connection), first.study_id)


def record(home):
    """The studies' ids."""
    api, ids = Scripted(home), []
    for name, fields in STUDIES.items():
        request, key = {"dataset": "mnist-mini", "epochs": 5} | fields, {"Idempotency-Key": name}
        study = api.http.post("/studies", json=request, headers=key).json()
        ids.append(study["id"])
        if not study["progress"]["ended"]:
            copy_trials(api)
        while seeds := queued(api, tables.jobs.c.ticket > 0):
            for job in seeds:
                api.finish(job.id, accuracy(job), seconds=1 + OPTIMIZERS.index(job.optimizer) / 10)
    api.close()
    return ids


def seconds(action):
    times = []
    for _ in range(REPEATS):
        start = time.perf_counter()
        action()
        times.append(time.perf_counter() - start)
    return median(times)


def command(*words, env=None):
    return lambda: subprocess.run(list(map(str, words)), env=env, check=True, capture_output=True)


def measure(cluster, study_id, folder):
    path, report = f"/studies/{study_id}", (OPTBENCH, "report", study_id, "--output", folder)
    alone = {name: value for name, value in cluster.env.items() if name != "OPTBENCH_URL"}
    with optbench.Client(cluster.url) as client:
        study = client.study(study_id)
        actions = {
            "`GET /studies/{id}` with httpx": lambda: cluster.get(path),
            "`client.study(id)`": lambda: client.study(study_id),
            "displaying it": study._repr_html_,
            "`to_pandas()`": study.to_pandas,
            "`plot()`, as a PNG": lambda: study.plot()._repr_png_(),
            "`report(folder)`": lambda: study.report(folder),
            "`optbench report`": command(*report, env=cluster.env),
            "`optbench report`, with no service": command(*report, env=alone),
        }
        return {name: seconds(action) for name, action in actions.items()}


def further_study(keep_warm):
    """With real workers, on a service of the client's own."""
    request = {"dataset": "mnist-mini", "epochs": 1, "trials": 0, "seeds": 2, "reuse": False}
    with optbench.Client(workers=1, keep_warm=keep_warm, progress=False) as client:
        assert client.has_own_service, "stop your own service first"
        client.compare(["adam"], **request)
        return seconds(lambda: client.compare(["adam"], **request))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--home", type=Path)
    with tempfile.TemporaryDirectory() as scratch:
        home = parser.parse_args().home or Path(scratch, "home")
        ids = record(home)
        with Cluster(home) as cluster:
            cluster.serve(workers=0)
            times = [measure(cluster, each, Path(scratch, each)) for each in ids]
        os.environ["OPTBENCH_HOME"] = str(Path(scratch, "own"))
        warm, cold = further_study(keep_warm=True), further_study(keep_warm=False)
    print(f"| seconds | {' | '.join(STUDIES)} |\n|---|---|---|")
    for name in times[0]:
        print(f"| {name} | {' | '.join(f'{each[name]:.3f}' for each in times)} |")
    print(f"a further study of two short jobs: {warm:.2f} s, or {cold:.2f} s on new workers")
    python = seconds(command(sys.executable, "-c", "pass"))
    for code in ("import optbench", "from optbench import Client"):
        print(f"`{code}`: {seconds(command(sys.executable, '-c', code)) - python:.3f} s")


if __name__ == "__main__":
    main()
