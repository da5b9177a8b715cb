"""The real service and real workers, as processes on loopback."""

import os
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import httpx
import psutil

OPTBENCH = str(Path(sys.executable).with_name("optbench"))
ENDED = ("succeeded", "diverged", "failed", "cancelled")


class Caller:
    epochs = 2

    def get(self, path, **params):
        return self.http.get(path, params=params or None).raise_for_status().json()

    def post(self, path, body=None):
        response = self.http.post(path, json=body)
        assert response.is_success, response.text
        return response.json()

    def submit(self, **fields):
        body = {"dataset": "mnist-mini", "optimizer": "adam", "epochs": self.epochs} | fields
        return self.post("/jobs", body)["id"]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(condition, timeout=180, pause=0.05):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still not true after {timeout} s"
        time.sleep(pause)
    return value


def is_gone(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


class Cluster(Caller):
    """One database with its API and workers. `settings` are OPTBENCH_* variables, unprefixed."""

    def __init__(self, home, **settings):
        self.home = Path(home)
        self.home.mkdir(parents=True, exist_ok=True)
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.env = {k: v for k, v in os.environ.items() if not k.startswith("OPTBENCH_")}
        self.env |= {"OPTBENCH_HOME": str(home), "OPTBENCH_URL": self.url}
        self.env |= _variables(settings)
        token = settings.get("token")
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        self.http = httpx.Client(base_url=self.url, headers=headers, timeout=60, trust_env=False)
        self.command, self.processes = [OPTBENCH], []
        self.device = "cpu"  # of each `worker()`

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self.processes:
            if process.poll() is None:
                with suppress(psutil.NoSuchProcess):
                    for member in [process, *psutil.Process(process.pid).children(recursive=True)]:
                        with suppress(psutil.NoSuchProcess):
                            member.kill()
            process.wait()
        self.http.close()

    @property
    def log(self):
        return (self.home / "processes.log").read_text()

    def stand_in_for_gpus(self, jobs_that_fit=None):
        """Later workers replay their steps on the CPU, as they would on a GPU."""
        folders = [Path(__file__).with_name("stand_in_site"), Path(__file__).parents[1]]
        self.env |= {"PYTHONPATH": os.pathsep.join(map(str, folders)), "CUDA_VISIBLE_DEVICES": ""}
        if jobs_that_fit:
            self.env["STAND_IN_JOBS_THAT_FIT"] = str(jobs_that_fit)

    def spawn(self, *arguments, **settings):
        """`optbench ARGUMENTS`, in the home folder and a session of its own."""
        return self.spawn_command([*self.command, *map(str, arguments)], **settings)

    def spawn_command(self, command, **settings):
        with (self.home / "processes.log").open("a") as log:
            process = subprocess.Popen(
                command,
                env=self.env | _variables(settings),
                cwd=self.home,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self.processes.append(process)
        return process

    def serve(self, workers=1, **settings):
        process = self.spawn("serve", "--port", self.port, "--workers", workers, **settings)
        wait_until(lambda: process.poll() is not None or self.is_healthy(), pause=0.02)
        assert process.poll() is None, self.log
        return process

    def worker(self, **settings):
        return self.spawn("worker", "--device", self.device, "--threads", 1, **settings)

    def is_healthy(self):
        try:
            return self.http.get("/health").is_success
        except httpx.TransportError:
            return False

    def wait_for(self, path, condition=lambda found: found["status"] in ENDED, timeout=180):
        return wait_until(lambda: condition(found := self.get(path)) and found, timeout)

    def run_study(self, **request):
        """The study once it has ended, its tuning trials and its seeds, oldest first."""
        study = self.wait_for(f"/studies/{self.post('/studies', request)['id']}")
        jobs = self.get("/jobs", study=study["id"], limit=1000)["jobs"][::-1]
        tuning = {t["job_id"] for t in self.get(f"/studies/{study['id']}/trials")["trials"]}
        trials = [job for job in jobs if job["id"] in tuning]
        return study, trials, [job for job in jobs if job not in trials]

    def wait_for_workers(self, count):
        def ready(found):
            return sum(w["state"] in ("idle", "busy") for w in found["workers"]) >= count

        return self.wait_for("/workers", ready)["workers"]

    def losses(self, job_id):
        return [epoch["train_loss"] for epoch in self.get(f"/jobs/{job_id}/results")["epochs"]]


def _variables(settings):
    return {
        f"OPTBENCH_{name.upper()}": str(value)
        for name, value in settings.items()
        if value is not None
    }
