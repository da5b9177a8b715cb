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
import torch
from nbclient import NotebookClient

import optbench
import optim
from app.hosting.local_workers import LocalWorkers
from app.hosting.server import TemporaryService
from app.jobs.queue_order import queue_order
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
            job = client.submit("adam", **QUICK, keep_weights=True).wait()
            for name in ("sgd", "adamw"):
                assert client.compare([name], **QUICK, trials=0, seeds=2).entries[0].seeds == 2
            assert len({each["worker_id"] for each in client.jobs()}) == 1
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
            assert not workers()
            assert attempts() == paused
            python.stdin.write("\n")
            read_until(python.stdout, "submitted")
            last = wait_until(workers)
            assert "Traceback" not in python.communicate("\n", timeout=60)[1]
        finally:
            python.kill()
    assert python.returncode == 0
    assert all(map(is_gone, last))


def test_a_new_job_goes_ahead_of_paused_ones_but_not_of_the_clients_own(api, monkeypatch):
    monkeypatch.setattr(TemporaryService, "start_workers", lambda *_: LocalWorkers([]))
    api.post("/studies", {"dataset": "mnist-mini", "optimizers": ["adam"], "priority": 2})
    paused = api.submit(priority=3)
    with optbench.Client() as client:
        first, second = (client.submit("adam", **QUICK).id for _ in range(2))
        asked = client.submit("adam", **QUICK, priority=3).id
    with api.service.database.read() as connection:
        order = list(map(str, queue_order(api.service, connection)))
    assert order[:4] == [first, second, paused, asked]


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


def test_an_optimizer_that_workers_cannot_import_is_refused():
    optim.register("mine", torch.optim.Adagrad)
    try:
        with optbench.Client() as client:
            with pytest.raises(optbench.OptbenchError, match="mine is registered only in this"):
                client.compare(["sgd", {"name": "Mine"}], dataset="mnist-mini", wait=False)
            assert client.jobs() == []
    finally:
        optim.registry.forget_plugins()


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
