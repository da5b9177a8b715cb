"""A study's trials on real CPU workers, which hold several and run them in turn."""

import shutil
from pathlib import Path

import pytest

from harness.processes import Cluster

STUDY = {"dataset": "mnist-mini", "epochs": 2, "train_size": 512, "seeds": 1, "reuse": False}
WAITING = "waiting its turn"


def troubled(trouble):
    rates = {"lr": [0.001, 0.01]}
    return {"name": "troubled", "hyperparameters": {"trouble": trouble}, "ranges": rates}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    home = tmp_path_factory.mktemp("cohorts")
    shutil.copy(Path(__file__).with_name("troubles.py"), home)
    with Cluster(home, plugins="troubles") as cluster:
        cluster.serve(workers=0)
        cluster.worker()
        cluster.wait_for_workers(1)
        yield cluster


def endless_study(cluster, trials):
    """Its id, and its trials once the first is training."""
    request = STUDY | {"optimizers": [troubled("dawdle")], "trials": trials, "epochs": 10_000}
    request["spread"] = trials
    study = cluster.post("/studies", request)["id"]
    page = cluster.wait_for(f"/jobs?study={study}", lambda page: page["jobs"][-1]["epochs_done"])
    return study, page["jobs"][::-1]


def test_a_trial_has_the_losses_that_it_has_alone(cluster):
    optimizers = [troubled("meddle"), "nadam", troubled("remember")]
    _, trials, _ = cluster.run_study(**STUDY, optimizers=optimizers, trials=2)
    assert {(job["launch"], job["attempt"]) for job in trials} == {("eager", 1)}
    for trial in trials[2:]:
        alone = cluster.wait_for(f"/jobs/{cluster.submit(**trial['spec'])}")
        assert cluster.losses(alone["id"]) == cluster.losses(trial["id"]) != []


def test_a_trial_that_fails_fails_alone(cluster):
    study, trials, _ = cluster.run_study(
        **STUDY, optimizers=["sgd", troubled("error"), "adam"], trials=1
    )
    found = [(job["status"], job["attempt"]) for job in trials]
    assert found == [("succeeded", 1), ("failed", 1), ("succeeded", 1)]
    assert study["status"] == "succeeded"


def test_trials_that_cannot_start_for_one_reason_cost_one_process(cluster):
    reported = cluster.log.count("Traceback")
    optimizers = [troubled("misspelt"), "sgd", troubled("none")]
    _, trials, _ = cluster.run_study(**STUDY, optimizers=optimizers, trials=4, spread=3)
    # The search that could not start has no later round.
    assert [job["status"] == "failed" for job in trials] == [True] * 3 + [False] * 8
    assert all("no attribute 'misspelt'" in job["error"] for job in trials[:3])
    assert {job["attempt"] for job in trials} == {1}
    assert cluster.log.count("Traceback") == reported + 1


def test_trials_are_cancelled_one_by_one_and_make_way_for_a_single_job(cluster):
    study, jobs = endless_study(cluster, trials=4)
    assert [job["stage"] for job in jobs] == ["training", WAITING, WAITING, WAITING]
    first, second, third, fourth = (f"/jobs/{job['id']}" for job in jobs)
    cluster.post(f"{second}/cancel")
    cluster.post(f"{first}/cancel")
    cluster.wait_for(third, lambda job: job["epochs_done"])
    assert cluster.get(second)["epochs_done"] == 0

    single = cluster.submit()
    cluster.wait_for(fourth, lambda job: job["status"] == "queued")
    cluster.post(f"{third}/cancel")
    single = cluster.wait_for(f"/jobs/{single}")
    last = cluster.wait_for(fourth, lambda job: job["epochs_done"])
    assert single["finished_at"] < last["started_at"] and last["attempt"] == 1
    cluster.post(f"/studies/{study}/cancel")


def test_a_worker_that_joins_gets_the_waiting_trials(cluster):
    study, jobs = endless_study(cluster, trials=2)
    cluster.worker()
    second = cluster.wait_for(f"/jobs/{jobs[1]['id']}", lambda job: job["epochs_done"])
    assert second["worker_id"] != jobs[0]["worker_id"] and second["attempt"] == 1
    cluster.post(f"/studies/{study}/cancel")
