"""A user's optimizer, seen from inside: through a real worker, and in the foreground."""

import csv
import io
import json
import subprocess

import pytest

import optbench
from harness.processes import OPTBENCH, Cluster
from optbench.schema.inside import LEFT_OUT, LOG_END_BYTES, LOG_START_BYTES

PLUGIN = """
import ctypes, pathlib, warnings
import optbench, optim, torch

class Chatty(torch.optim.SGD):
    def __init__(self, params, lr=0.1, fault="none"):
        super().__init__(params, lr)
        self.fault, self.count = fault, 0

    def step(self):
        self.count += 1
        print(f"<b>rate {self.param_groups[0]['lr']} step {self.count}")
        optbench.log("d", self.count)
        if self.count == 7:
            warnings.warn("a warning")
            ctypes.CDLL(None).printf(b"from C\\n")
            self.misbehave()
        super().step()

    def misbehave(self):
        if self.fault == "crash" and not pathlib.Path(self.fault).exists():
            pathlib.Path(self.fault).touch()
            ctypes.string_at(0)
        if self.fault == "flood":
            print("é" * 2_000_000)
            raise ValueError("after the flood")
        if self.fault == "stop":
            breakpoint()
            secret = 41
            raise ValueError("stopped")

optim.register("chatty", Chatty, ranges={"lr": (0.01, 0.1)})
"""
SMALL = {"dataset": "mnist-mini", "train_size": 512, "epochs": 2}  # of four steps each
OPTIONS = ["chatty", "--dataset=mnist-mini", "--train-size=512", "--epochs=2"]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    home = tmp_path_factory.mktemp("inside")
    with Cluster(home, plugins="chatty", checkpoint_seconds=0) as cluster:
        (home / "chatty.py").write_text(PLUGIN)
        cluster.serve()
        yield cluster


def run(cluster, fault="none", **fields):
    with optbench.Client(cluster.url, progress=False) as client:
        job = client.submit("chatty", **SMALL | fields, hyperparameters={"fault": fault})
        cluster.wait_for(f"/jobs/{job.id}")
        return job.wait(), job.log(), job.trace() if "trace_every" in fields else None


def command(cluster, *arguments, typed=""):
    how = {"env": cluster.env, "cwd": cluster.home, "capture_output": True, "text": True}
    return subprocess.run([OPTBENCH, *arguments], input=typed, **how)


@pytest.fixture(scope="module")
def healthy(cluster):
    return run(cluster, trace_every=2)


def test_norms_logged_numbers_and_output_reach_every_medium(cluster, healthy):
    job, log, trace = healthy
    own = log.partition("The run itself:\n")[2]
    assert own.count("<b>rate") == 8 and "UserWarning: a warning" in own and "from C" in own
    assert command(cluster, "log", job.id).stdout == log
    assert [epoch.logged for epoch in job.epochs] == [{"d": 2.5}, {"d": 6.5}]
    assert trace.steps == [2, 4, 6, 8] and trace.update_norm[-1] == job.epochs[-1].update_norm
    assert (
        trace.to_pandas()["2.bias/weight_norm"].tolist()
        == trace["tensors"]["2.bias"]["weight_norm"]
    )
    assert trace.plot("update_norm", "2.bias").axes[0].lines and job.plot("d").axes[0].lines
    assert "2.bias" in command(cluster, "trace", job.id).stdout

    rows = csv.DictReader(io.StringIO(cluster.http.get(f"/jobs/{job.id}/results?format=csv").text))
    assert [(row["lr"], row["logged_d"]) for row in rows] == [("0.1", "2.5"), ("0.1", "6.5")]
    other, again, _ = run(cluster)
    assert "a warning" in again
    assert cluster.http.get(f"/jobs/{other.id}/trace").status_code == 404
    for query in "", f"?baseline={other.id}":
        page = cluster.http.get(f"/ui/jobs/{job.id}{query}").text
        assert all(f'id="{name}-chart"' in page for name in ("lr", "update_norm", "logged_d"))
        assert "&lt;b&gt;rate 0.1 step 8" in page
    assert (
        "Weight norm of 2.bias" in cluster.http.get(f"/ui/jobs/{job.id}/trace?tensor=2.bias").text
    )


def test_a_traced_jobs_norms_are_on_its_board_and_its_times_are_not(cluster):
    job, *_ = run(cluster, trace_every=1, batch_size=256)
    [board] = cluster.get("/leaderboard", board=job.board_key)["boards"]
    [entry] = board["entries"]
    assert entry["seconds_per_epoch"]["mean"] is None
    wanted = {"board": job.board_key, "entry": entry["key"], "measure": "update_norm"}
    assert str(job.epochs[-1].update_norm)[:6] in json.dumps(cluster.get("/curves", **wanted))


def test_a_retry_keeps_the_last_words_and_the_trace(cluster, healthy):
    job, log, trace = run(cluster, "crash", trace_every=2)
    first, second = log.split("[optbench] Attempt 2:\n")
    assert "from C" in first and "in misbehave" in first and "step 8" in second
    assert (job.status, dict(trace)) == ("succeeded", dict(healthy[2]))


def test_each_job_of_a_cohort_has_its_own_log_and_a_reused_one_has_its_sources(cluster):
    request = SMALL | {"optimizers": ["chatty"], "trials": 3, "seeds": 1, "trace_every": 4}
    for _ in range(2):
        study, trials, seeds = cluster.run_study(**request)
        for job in trials + seeds:
            lines = cluster.get(f"/jobs/{job['id']}/log")["text"].splitlines()
            rates = {float(line.split()[1]) for line in lines if line.startswith("<b>")}
            assert rates == {job["spec"]["hyperparameters"]["lr"]}
        assert cluster.get(f"/jobs/{seeds[0]['id']}/trace")["steps"] == [4, 8]
    assert study["progress"]["reused"] >= 3


def test_a_long_log_keeps_its_start_and_its_traceback(cluster):
    job, log, _ = run(cluster, "flood")
    assert job.status == "failed" and cluster.get(f"/jobs/{job.id}/log")["truncated"]
    assert "step 1\n" in log and "in misbehave" in log and "ValueError: after the flood" in log
    assert len(log.encode()) < LOG_START_BYTES + LOG_END_BYTES + 2 * len(LEFT_OUT)


def test_a_run_in_the_foreground_has_the_jobs_losses(cluster, healthy):
    ran = command(cluster, "run", *OPTIONS, "--json", f"--threads={healthy[0].hardware.threads}")
    losses = [epoch["train_loss"] for epoch in json.loads(ran.stdout)["epochs"]]
    assert losses == [epoch.train_loss for epoch in healthy[0].epochs]
    assert ran.stderr.count("<b>rate") == 8


def test_a_run_in_the_foreground_stops_at_breakpoints_and_errors(cluster):
    typed = "p self.count * 111\nc\np secret + 1\nq\n"
    ran = command(cluster, "run", *OPTIONS, "--set=fault=stop", "--pdb", typed=typed)
    assert "777" in ran.stdout and "(Pdb) 42" in ran.stdout
    assert ran.returncode == 4 and "ValueError: stopped" in ran.stderr
