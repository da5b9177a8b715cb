"""Has a release itself write a database for the migration tests: real processes, both engines.

The files that it writes stand for users' databases. When a test of them fails, mend the migration.
"""

import argparse
import tempfile
from pathlib import Path

import psutil

from harness.postgres import Postgres
from harness.processes import is_gone, wait_until
from tests.migration.frozen import cluster_of, execute, freeze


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


def answers_of(cluster):
    paths = ["/jobs", "/studies", "/leaderboard"]
    for study in cluster.get("/studies")["studies"]:
        paths += [f"/studies/{study['id']}", f"/studies/{study['id']}/trials"]
    for job in cluster.get("/jobs")["jobs"]:
        paths += [f"/jobs/{job['id']}", f"/jobs/{job['id']}/results"]
    for board in cluster.get("/leaderboard")["boards"]:
        entries = "".join(f"&entry={entry['key']}" for entry in board["entries"])
        paths.append(f"/curves?board={board['key']}{entries}")
    return {path: cluster.get(path) for path in paths}


def record_format(revision, work_until_killed, **settings):
    """Writes format_REVISION/ with the checkout that the command line names."""
    parser = argparse.ArgumentParser()
    parser.add_argument("release", type=Path, help="a checkout of the release")
    release = parser.parse_args().release.resolve()
    if max(path.name[:4] for path in release.glob("migrations/versions/*.py")) != revision:
        parser.error(f"{release} is not a checkout whose latest format is {revision}")

    def write(home, database_url):
        with cluster_of(release, home, database_url, **settings) as cluster:
            cluster.serve(workers=0)
            requests, losses = work_until_killed(cluster)
            # The worker must look dead whatever the clock says where the test runs.
            execute(database_url, "UPDATE workers SET heartbeat_at = 0")
            answers = answers_of(cluster)
        record = {"requests": requests, "undisturbed_losses": losses, "answers": answers}
        freeze(database_url, record, Path(__file__).with_name(f"format_{revision}"))

    with tempfile.TemporaryDirectory() as home, Postgres() as postgres:
        write(Path(home, "sqlite"), f"sqlite:///{home}/optbench.db")
        write(Path(home, "postgresql"), postgres.new_database())


def interrupt(cluster, worker, study_fields, job_fields, ended):
    """Kills the worker within a job and a study. Returns both, and the job's right losses."""
    undisturbed = submit(cluster, "/jobs", job_fields)
    cluster.wait_for(undisturbed["path"])
    losses = cluster.losses(undisturbed["id"])
    cluster.http.delete(undisturbed["path"]).raise_for_status()

    study = submit(cluster, "/studies", study_fields, "study-key")
    wait_until(lambda: cluster.get(study["path"])["progress"]["ended"] >= ended, pause=0)
    running = submit(cluster, "/jobs", job_fields)
    wait_until(lambda: cluster.get(running["path"])["epochs_done"] >= 5, pause=0)
    kill(worker)
    assert cluster.get(running["path"])["status"] == "running", "it ended too soon: try again"
    assert cluster.get(study["path"])["progress"]["by_status"].get("queued"), "so did the study"
    return {"study": study, "running": running}, losses
