"""A real service whose worker replays: on the stand-in for a GPU, and on a GPU if there is one."""

import shutil
import subprocess
from pathlib import Path

import pytest

from app.hosting import gpus
from harness.processes import OPTBENCH, Cluster

STUDY = {"dataset": "mnist-mini", "epochs": 2, "train_size": 512, "seeds": 1, "reuse": False}
on_a_gpu = pytest.mark.skipif(not gpus.visible(), reason="no GPU")


@pytest.fixture(scope="module", params=["stand-in", pytest.param("gpu", marks=on_a_gpu)])
def cluster(request, tmp_path_factory):
    home = tmp_path_factory.mktemp("replay")
    shutil.copy(Path(__file__).with_name("gpu_troubles.py"), home)
    with Cluster(home, plugins="gpu_troubles") as cluster:
        if request.param == "stand-in":
            cluster.stand_in_for_gpus()
        cluster.serve(workers=1)
        yield cluster


def test_trials_share_the_device_and_seeds_do_not(cluster):
    optimizers = ["nadam", "momentum", {"name": "adam", "implementation": "torch-foreach"}]
    study, trials, seeds = cluster.run_study(**STUDY, optimizers=optimizers, trials=3, spread=3)
    assert [job["launch"] for job in trials] == ["shared"] * 6 + ["replayed"] * 3
    assert [job["launch"] for job in seeds] == ["replayed"] * 3
    assert {job["attempt"] for job in trials + seeds} == {1}
    assert study["hardware"] is None or study["hardware"].endswith(", replayed")

    for trial in trials[0], trials[4]:
        alone = cluster.wait_for(f"/jobs/{cluster.submit(**trial['spec'])}")
        assert alone["launch"] == "replayed"
        assert cluster.losses(alone["id"]) == cluster.losses(trial["id"])
    notes = cluster.get(f"/jobs/{alone['id']}/results", baseline=trial["id"])["notes"]
    assert any("shared its GPU" in note for note in notes)


def test_cancelling_one_trial_leaves_those_beside_it_running(cluster):
    request = STUDY | {"optimizers": ["lamb"], "trials": 3, "spread": 3, "epochs": 10_000}
    request["ranges"] = {"lr": [1e-5, 1e-4]}  # so that none diverges
    study = cluster.post("/studies", request)["id"]
    listed = f"/jobs?study={study}"
    jobs = cluster.wait_for(listed, lambda page: all(j["epochs_done"] for j in page["jobs"]))[
        "jobs"
    ]
    [worker] = cluster.get("/workers")["workers"]
    assert sorted(worker["job_ids"]) == sorted(job["id"] for job in jobs)

    stopped = cluster.post(f"/jobs/{jobs[-1]['id']}/cancel")
    other = cluster.wait_for(
        f"/jobs/{jobs[0]['id']}", lambda job: job["epochs_done"] > stopped["epochs_done"] + 60
    )
    assert (other["status"], other["attempt"]) == ("running", 1)
    assert cluster.get(f"/jobs/{stopped['id']}") == stopped
    cluster.post(f"/studies/{study}/cancel")
    assert cluster.wait_for(f"/jobs/{cluster.submit()}")["status"] == "succeeded"


@pytest.mark.parametrize(
    ("model", "reason"), [("counting", "other results than eager"), ("reading", "capture raised")]
)
def test_a_job_that_cannot_be_replayed_runs_eagerly_and_the_worker_says_so(cluster, model, reason):
    job = cluster.wait_for(f"/jobs/{cluster.submit(model=model)}")
    assert (job["status"], job["launch"], job["error"]) == ("succeeded", "eager", None)
    [worker] = cluster.wait_for("/workers", lambda found: model in str(found))["workers"]
    [why] = [why for kind, why in worker["eager"].items() if kind.startswith(f"{model} in fp32")]
    assert reason in why
    again = cluster.wait_for(f"/jobs/{cluster.submit(model=model, seed=1)}")
    assert (again["attempt"], again["launch"]) == (1, "eager")
    assert cluster.wait_for(f"/jobs/{cluster.submit()}")["launch"] == "replayed"


def test_a_cohort_that_runs_out_of_memory_shrinks_and_no_trial_is_blamed(cluster):
    _, trials, _ = cluster.run_study(
        **STUDY, model="greedy", optimizers=["adam"], trials=6, spread=6
    )
    assert {(job["status"], job["launch"]) for job in trials} == {("succeeded", "shared")}
    assert "goes on 2 at a time: Out of memory" in cluster.log
    assert "will be tried again" not in cluster.log


def test_no_more_trials_share_the_device_than_fit(tmp_path):
    with Cluster(tmp_path) as cluster:
        cluster.stand_in_for_gpus(jobs_that_fit=2)
        cluster.serve(workers=1)
        _, trials, _ = cluster.run_study(**STUDY, optimizers=["adam"], trials=5, spread=5)
    assert [job["launch"] for job in trials] == ["shared"] * 4 + ["replayed"]
    assert {job["attempt"] for job in trials} == {1}


def test_the_doctor_passes_this_machine():
    done = subprocess.run([OPTBENCH, "doctor"], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    devices = [line for line in done.stdout.splitlines() if line.startswith(("cpu", "cuda"))]
    assert devices == [*gpus.visible(), "cpu"]
    assert done.stdout.count("ok     short job: 9") == len(devices)
    assert done.stdout.count("ok     replay") == 9 * len(gpus.visible())
