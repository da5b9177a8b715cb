"""Real workers that are killed, frozen, stopped and unfit."""

import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from app.jobs.janitor import kill_if_blocking
from harness.processes import Cluster, is_gone, wait_until
from tests.support.proxy import Proxy

SLOW = {"optimizer": "troubled", "hyperparameters": {"trouble": "dawdle"}}


@pytest.fixture
def home(tmp_path):
    shutil.copy(Path(__file__).with_name("troubles.py"), tmp_path)
    return tmp_path


def test_a_job_outlives_its_workers_with_the_same_losses(home):
    """On PostgreSQL, the fault run sends the same signals, and a cut-off worker's job resumes."""
    settings = {"plugins": "troubles", "worker_timeout_seconds": 3, "checkpoint_seconds": 0}
    with Cluster(home, **settings) as cluster:
        workers = {process.pid: process for process in [cluster.worker() for _ in range(3)]}
        cluster.serve(workers=0)
        pids = {worker["id"]: worker["pid"] for worker in cluster.wait_for_workers(3)}
        reference = cluster.wait_for(f"/jobs/{cluster.submit(**SLOW, epochs=24)}")
        forking = SLOW | {"hyperparameters": {"trouble": "fork_and_dawdle"}}
        path = f"/jobs/{cluster.submit(**forking, epochs=24)}"

        def hit(number, attempt):
            job = cluster.wait_for(
                path, lambda job: job["attempt"] == attempt and job["stage"] == "training"
            )
            cluster.wait_for(path, lambda now: now["epochs_done"] >= job["epochs_done"] + 2)
            worker = psutil.Process(pids[job["worker_id"]])
            family = worker.children(recursive=True)
            assert len(family) == 2
            worker.send_signal(number)
            return worker, family

        stopped, _ = hit(signal.SIGTERM, 1)
        assert workers[stopped.pid].wait() == 0
        assert cluster.get(path)["error"] is None
        frozen, _ = hit(signal.SIGSTOP, 2)
        cluster.wait_for(path, lambda job: job["attempt"] == 3)
        frozen.resume()
        if is_gone(frozen):  # it held SQLite's write lock
            cluster.worker()
        _, orphans = hit(signal.SIGKILL, 3)
        wait_until(lambda: all(map(is_gone, orphans)))

        job = cluster.wait_for(path)
        assert (job["status"], job["attempt"], job["error"]) == ("succeeded", 4, None)
        assert cluster.losses(job["id"]) == cluster.losses(reference["id"])
        epochs = cluster.get(f"{path}/results")["epochs"]
        assert sum(bool(epoch["evidence"].get("resumed")) for epoch in epochs) >= 1


def test_crashed_and_hung_children_cost_only_their_jobs(home):
    with Cluster(home, plugins="troubles", stall_seconds=3, checkpoint_seconds=0) as cluster:
        cluster.serve(workers=1)
        spoiling = {"trouble": "spoil_checkpoints"}
        crash = cluster.submit(optimizer="troubled", hyperparameters=spoiling, epochs=5)
        hang = cluster.submit(optimizer="troubled", hyperparameters={"trouble": "hang"})
        healthy = cluster.submit()
        job = cluster.wait_for(f"/jobs/{crash}")
        assert (job["status"], job["attempt"]) == ("failed", 3) and "memory" in job["error"]
        assert cluster.log.count("the checkpoint cannot be loaded") == 2
        assert "hung" not in cluster.log  # though a fork held its pipe open
        wait_until(lambda: forks_are_gone(home))
        assert "hung" in cluster.wait_for(f"/jobs/{hang}", lambda job: job["error"])["error"]
        assert " in hang\n" in cluster.get(f"/jobs/{hang}/log")["text"]
        cluster.post(f"/jobs/{hang}/cancel")
        assert cluster.wait_for(f"/jobs/{healthy}")["status"] == "succeeded"


def forks_are_gone(home):
    pids = list(map(int, (home / "forks").read_text().split()))
    return pids and all(not psutil.pid_exists(pid) or is_gone(psutil.Process(pid)) for pid in pids)


def test_a_worker_that_is_cut_off_loses_its_job_and_comes_back(home, postgres):
    url = postgres.new_database()
    settings = {"worker_timeout_seconds": 3, "checkpoint_seconds": 0}
    with Proxy(postgres.port) as proxy, Cluster(home, database_url=url, **settings) as cluster:
        cluster.worker(database_url=url.replace(f":{postgres.port}/", f":{proxy.port}/"))
        cluster.serve(workers=0)
        reference = cluster.wait_for(f"/jobs/{cluster.submit(epochs=30)}")
        path = f"/jobs/{cluster.submit(epochs=30)}"
        cut = cluster.wait_for(path, lambda job: job["epochs_done"] >= 2)["worker_id"]
        proxy.is_joined.clear()
        other = cluster.worker()
        cluster.wait_for(path, lambda job: job["attempt"] == 2 and job["stage"] == "training")
        proxy.is_joined.set()  # what it had sent arrives now, while the other one trains

        job = cluster.wait_for(path)
        assert (job["status"], job["attempt"]) == ("succeeded", 2) and job["worker_id"] != cut
        assert cluster.losses(job["id"]) == cluster.losses(reference["id"])
        other.terminate()
        other.wait()
        assert cluster.wait_for(f"/jobs/{cluster.submit()}")["worker_id"] == cut
        assert cluster.get(path) == job


def test_an_unfit_worker_says_why_and_leaves_the_queue_alone(home):
    (home / "cache").write_text("in the way")
    with Cluster(home) as cluster:
        cluster.worker()
        cluster.worker(
            home=home / "other",
            database_url=f"sqlite:///{home}/optbench.db",
            min_free_disk_mb=10**12,
        )
        cluster.serve(workers=0)
        job_id = cluster.submit()
        paused = cluster.wait_for(
            "/workers", lambda found: [w["state"] for w in found["workers"]] == ["paused"] * 2
        )
        problems = " ".join(worker["problem"] for worker in paused["workers"])
        assert "is full" in problems and "cannot use" in problems
        job = cluster.get(f"/jobs/{job_id}")
        assert job["attempt"] == 0 and "no live worker" in job["waiting"]
        (home / "cache").unlink()
        assert cluster.wait_for(f"/jobs/{job_id}")["status"] == "succeeded"


def test_ctrl_c_leaves_no_process_and_a_restart_carries_on(home):
    with Cluster(home, plugins="troubles", checkpoint_seconds=0) as cluster:
        service = cluster.serve(workers=1)
        done = cluster.wait_for(f"/jobs/{cluster.submit()}")
        request = {"dataset": "mnist-mini", "optimizers": ["troubled"], "trials": 0, "seeds": 1}
        study = cluster.post("/studies", request | {"hyperparameters": {"trouble": "dawdle"}})
        cluster.wait_for("/jobs", lambda found: found["jobs"][0]["epochs_done"] >= 2)
        family = psutil.Process(service.pid).children(recursive=True)
        os.killpg(service.pid, signal.SIGINT)
        assert service.wait() == 0
        assert len(family) == 4  # a worker, its child, and two that inspect the plug-in
        wait_until(lambda: all(map(is_gone, family)), timeout=10)
        assert "Traceback" not in cluster.log

        service = cluster.serve(workers=1)
        assert cluster.get(f"/jobs/{done['id']}") == done
        assert cluster.wait_for(f"/studies/{study['id']}")["status"] == "succeeded"
        family = psutil.Process(service.pid).children(recursive=True)
        service.kill()
        wait_until(lambda: all(map(is_gone, family)))


@pytest.mark.parametrize("statement", ["BEGIN IMMEDIATE", "SELECT 1"])
def test_a_frozen_process_is_killed_only_if_it_blocks_sqlite(api, statement):
    file = api.service.database.file
    script = f"""
import sqlite3
connection = sqlite3.connect({str(file)!r})
connection.execute({statement!r})
print(flush=True)
input()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], **pipes) as holder:
        holder.stdout.readline()
        assert not kill_if_blocking(holder.pid, file)
        holder.send_signal(signal.SIGSTOP)
        wait_until(lambda: psutil.Process(holder.pid).status() == psutil.STATUS_STOPPED)
        killed = kill_if_blocking(holder.pid, file)
        holder.kill()
    assert killed == (statement == "BEGIN IMMEDIATE")
