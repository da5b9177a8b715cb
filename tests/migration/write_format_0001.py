"""Writes format_0001/ with the release itself: real processes, on both databases.

    python -m tests.migration.write_format_0001 CHECKOUT_OF_c80377c

Those files stand for users' databases. When a test of them fails, mend the migration.
"""

import argparse
import tempfile
from pathlib import Path

import psutil

from tests.migration.frozen import cluster_of, execute, freeze
from tests.support.postgres import Postgres
from tests.support.processes import is_gone, wait_until

MUON = {"model": "mlp", "optimizer": "muon", "epochs": 2, "train_size": 1024}
SCHEDULED = MUON | {"optimizer": "adamw", "schedule": "cosine", "warmup_epochs": 1}
FINISHED = {
    "muon": MUON,
    "muon's second seed": MUON | {"seed": 1},
    "scheduled": SCHEDULED,
    "diverged": MUON | {"optimizer": "sgd", "hyperparameters": {"lr": 1e38}},
    "one epoch": {"model": "logreg", "optimizer": "adam", "epochs": 1, "label": "première"},
}
# Small batches make these last long enough to be interrupted.
SLOW = {"model": "logreg", "batch_size": 16}
RUNNING = SLOW | {"optimizer": "nadam", "epochs": 16, "schedule": "linear", "priority": 1}
STUDY = SLOW | {
    "optimizers": ["adam", "momentum"],
    "epochs": 6,
    "trials": 4,
    "seeds": 2,
    "halving": True,
}


def submit(cluster, path, fields, key=None):
    """What the test needs to find the request's result, and to repeat it."""
    body = {"dataset": "mnist-mini"} | fields
    headers = {"Idempotency-Key": key} if key else {}
    found = cluster.http.post(path, json=body, headers=headers).raise_for_status().json()
    return {"id": found["id"], "path": f"{path}/{found['id']}", "body": body, "headers": headers}


def kill(worker):
    supervisor = psutil.Process(worker.pid)
    family = [supervisor, *supervisor.children(recursive=True)]
    for process in family:
        process.kill()
    wait_until(lambda: all(map(is_gone, family)))


def work_until_killed(cluster):
    """The requests by name, and the losses that the interrupted job should end with."""
    worker = cluster.worker(checkpoint_seconds=0)
    requests = {}
    for name, fields in FINISHED.items():
        requests[name] = submit(cluster, "/jobs", fields, "job-key" if name == "muon" else None)
        cluster.wait_for(requests[name]["path"])

    undisturbed = submit(cluster, "/jobs", RUNNING)
    cluster.wait_for(undisturbed["path"])
    losses = cluster.losses(undisturbed["id"])
    cluster.http.delete(undisturbed["path"]).raise_for_status()

    study = requests["study"] = submit(cluster, "/studies", STUDY, "study-key")
    wait_until(lambda: cluster.get(study["path"])["progress"]["ended"] >= 3, pause=0)
    running = requests["running"] = submit(cluster, "/jobs", RUNNING)
    wait_until(lambda: cluster.get(running["path"])["epochs_done"] >= 5, pause=0)
    kill(worker)
    assert cluster.get(running["path"])["status"] == "running", "it ended too soon: try again"
    assert cluster.get(study["path"])["progress"]["by_status"].get("queued"), "so did the study"
    return requests, losses


def answers_of(cluster, study):
    paths = ["/jobs", "/studies", study["path"], f"{study['path']}/trials", "/leaderboard"]
    for job in cluster.get("/jobs")["jobs"]:
        paths += [f"/jobs/{job['id']}", f"/jobs/{job['id']}/results"]
    for board in cluster.get("/leaderboard")["boards"]:
        entries = "".join(f"&entry={entry['key']}" for entry in board["entries"])
        paths.append(f"/curves?board={board['key']}{entries}")
    return {path: cluster.get(path) for path in paths}


def write(release, home, database_url):
    with cluster_of(release, home, database_url) as cluster:
        cluster.serve(workers=0)
        requests, losses = work_until_killed(cluster)
        # The worker must look dead whatever the clock says where the test runs.
        execute(database_url, "UPDATE workers SET heartbeat_at = 0")
        answers = answers_of(cluster, requests["study"])
    record = {"requests": requests, "undisturbed_losses": losses, "answers": answers}
    freeze(database_url, record, Path(__file__).with_name("format_0001"))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("release", type=Path, help="a checkout of the release")
    release = parser.parse_args().release.resolve()
    if [path.name[:4] for path in release.glob("migrations/versions/*.py")] != ["0001"]:
        parser.error(f"{release} is not a checkout whose only format is 0001")
    with tempfile.TemporaryDirectory() as home, Postgres() as postgres:
        write(release, Path(home, "sqlite"), f"sqlite:///{home}/optbench.db")
        write(release, Path(home, "postgresql"), postgres.new_database())


if __name__ == "__main__":
    main()
