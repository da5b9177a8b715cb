"""The client where no service is running, with real workers."""

import gc
import logging
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import httpx
import nbformat
import psutil
import pytest
import safetensors.numpy
from nbclient import NotebookClient

import optbench
from harness.processes import is_gone, wait_until
from optbench.errors import StartError
from tests.cli.support import read_until

QUICK = {"dataset": "mnist-mini", "epochs": 1, "train_size": 256, "implementation": "torch-loop"}
NOTEBOOK = Path(__file__).parents[2] / "examples" / "comparing.ipynb"


def shielded(url):
    return f"from optbench.client import connection; connection.DEFAULT_URL = {url!r}\n"


def answers(url):
    try:
        return httpx.get(f"{url}/health", trust_env=False).is_success
    except httpx.TransportError:
        return False


def test_jobs_and_studies_share_warm_workers_off_the_main_thread(api):
    me, handlers = psutil.Process(), list(logging.root.handlers)
    before = set(me.children(recursive=True))

    def work():
        with optbench.Client(workers=1) as client:
            paused = [api.submit(priority=3)]
            job = client.submit("adam", **QUICK, keep_weights=True).wait()
            paused.append(api.submit(priority=3))  # while this client is idle
            for name in ("sgd", "adamw"):
                assert client.compare([name], **QUICK, trials=0, seeds=2).entries[0].seeds == 2
            assert [client.job(each).attempt for each in paused] == [0, 0]
            assert client.job(paused[0]).wait().status == "succeeded"
            assert len({each["worker_id"] for each in client.jobs(status=["succeeded"])}) == 1
            return client, job, set(me.children(recursive=True)) - before

    with ThreadPoolExecutor() as pool:
        client, job, started = pool.submit(work).result()
    assert started
    wait_until(lambda: all(map(is_gone, started)), timeout=30)
    assert job.epochs[0].train_loss > 0
    assert safetensors.numpy.load(job.weights())
    assert not answers(client.url)
    assert logging.root.handlers == handlers


def test_ctrl_c_and_exit_stop_the_workers_and_paused_work_stays_paused(api, dead_url):
    script = f"""{shielded(dead_url)}import optbench
client = optbench.Client(workers=1)
try:
    client.compare(["adam"], dataset="mnist-mini", epochs=1000)
except KeyboardInterrupt as interrupt:
    input(interrupt.__notes__[0] + "\\n")
print(client.compare(["sgd"], **{QUICK}, trials=0, seeds=1).status, flush=True)
input()
client.submit("adam", dataset="mnist-mini", epochs=1000)
input("submitted\\n")
"""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen(
        [sys.executable, "-c", script], **pipes, text=True, bufsize=1, start_new_session=True
    ) as python:

        def workers():
            children = psutil.Process(python.pid).children(recursive=True)
            return [each for each in children if not is_gone(each) and "workers" in each.cmdline()]

        def attempts():
            return [job["attempt"] for job in api.get("/jobs", study=1)["jobs"]]

        try:
            read_until(python.stderr, "the workers are starting")
            wait_until(workers)
            os.killpg(python.pid, signal.SIGINT)  # as a terminal and Jupyter do
            read_until(python.stdout, "is paused. To follow it: client.study(1).wait()")
            assert not workers()
            paused = attempts()
            python.stdin.write("\n")
            read_until(python.stdout, "succeeded")
            assert attempts() == paused
            python.stdin.write("\n")
            read_until(python.stdout, "submitted")
            last = wait_until(workers)
            assert "Traceback" not in python.communicate("\n", timeout=60)[1]
        finally:
            python.kill()
    assert python.returncode == 0
    assert all(map(is_gone, last))


def test_a_forgotten_client_stops_its_service():
    url = (client := optbench.Client()).url
    assert answers(url)
    del client
    gc.collect()
    wait_until(lambda: not answers(url), timeout=30)


def test_what_keeps_it_from_starting_is_named(monkeypatch, tmp_path, dead_url):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    with optbench.Client() as client, pytest.raises(StartError, match="needs a cuda worker"):
        client.submit("adam", **QUICK, device="cuda")
    (tmp_path / "optim.py").touch()
    script = shielded(dead_url) + "import optbench; optbench.Client()"
    done = subprocess.run([sys.executable, "-c", script], cwd=tmp_path, capture_output=True)
    assert b"optim.py hides optbench's package" in done.stderr
    monkeypatch.setenv("OPTBENCH_STALL_SECONDS", "soon")
    with pytest.raises(StartError, match="OPTBENCH_STALL_SECONDS"):
        optbench.Client()


def test_forks_get_their_own_answers_and_do_not_keep_workers_alive(api, dead_url):
    ids = [api.submit() for _ in range(6)]
    script = f"""{shielded(dead_url)}import multiprocessing, os, sys, optbench
client = optbench.Client(workers=1)
client.jobs()
def read(id):
    return client.job(id).id
def submit(_):
    with client:  # which must leave the parent's service running
        return client.submit("adam", dataset="mnist-mini", epochs=1000).id
with multiprocessing.get_context("fork").Pool(3) as pool:
    assert pool.map(read, {ids} * 10, 1) == {ids} * 10
    assert client.job(pool.map(submit, [0])[0]).status in ("queued", "running")
input("submitted\\n")
os.fork() and print("forked", flush=True)
sys.stdin.read()
"""
    pipes = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", script], **pipes, text=True, bufsize=1) as python:
        try:
            read_until(python.stdout, "submitted")
            children = psutil.Process(python.pid).children
            workers = wait_until(
                lambda: [c for c in children() if not is_gone(c) and "workers" in c.cmdline()]
            )
            python.stdin.write("\n")
            read_until(python.stdout, "forked")
            [fork] = set(children()) - set(workers)
        finally:
            python.kill()
        wait_until(lambda: all(map(is_gone, workers)), timeout=30)
        assert not is_gone(fork)


def test_the_example_notebook_runs(tmp_path, dead_url, monkeypatch):
    monkeypatch.setenv("IPYTHONDIR", str(tmp_path / "ipython"))
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    assert not any(cell.get("outputs") for cell in notebook.cells)
    notebook.cells.insert(0, nbformat.v4.new_code_cell(shielded(dead_url)))
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": tmp_path}}).execute()
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    assert [each for each in outputs if each.output_type == "stream"] == []
    pages = "".join(each.data.get("text/html", "") for each in outputs)
    assert '<progress value="16" max="16">' in pages
    assert "Head to head" in pages
    assert sum("image/png" in each.data for each in outputs) == 2
    assert (tmp_path / "report" / "curves.pdf").exists()
