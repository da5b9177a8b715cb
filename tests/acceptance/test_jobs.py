"""Real jobs through one real service."""

import shutil
from pathlib import Path

import pytest
import safetensors.numpy

from harness.processes import Cluster

EDITED = """
import torch, optim
from constants import SCALE

class Scaled(torch.optim.SGD):
    def __init__(self, params, lr=0.1):
        super().__init__(params, lr=lr * SCALE)

optim.register("scaled", Scaled)
"""
PROBLEM = """
import torch
from app.plugins import register_dataset, register_model

def stripes():
    labels = torch.arange(200) % 2
    images = (labels[:, None, None, None] * 200 * torch.ones(1, 1, 8, 8)).to(torch.uint8)
    return (images, labels), (images[:20], labels[:20])

register_dataset("stripes", stripes)
register_model("tiny", lambda info: torch.nn.Sequential(
    torch.nn.Flatten(), torch.nn.Linear(info.height * info.width, info.classes)))
"""


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    home = tmp_path_factory.mktemp("jobs")
    shutil.copy(Path(__file__).with_name("troubles.py"), home)
    for example in "third_party", "denoising":
        shutil.copy(Path(__file__).parents[2] / f"examples/{example}.py", home)
    (home / "edited.py").write_text(EDITED)
    (home / "constants.py").write_text("SCALE = 1.0")
    (home / "problem.py").write_text(PROBLEM)
    (home / "broken.py").write_text("import no_such_package")
    plugins = "troubles,third_party,denoising,edited,problem,broken"
    with Cluster(home, plugins=plugins, token="sesame") as cluster:
        cluster.serve()
        yield cluster


def run(cluster, **fields):
    return cluster.wait_for(f"/jobs/{cluster.submit(**fields)}")


def troubled(trouble):
    return {"optimizer": "troubled", "hyperparameters": {"trouble": trouble}}


def test_a_job_learns_and_streams_its_epochs(cluster):
    job_id = cluster.submit(optimizer="nadam", epochs=3)
    with cluster.http.stream("GET", f"/jobs/{job_id}/events") as stream:
        ids = [line for line in stream.iter_lines() if line.startswith("id:")]
    assert ids == ["id: 1", "id: 2", "id: 3"]
    job = cluster.get(f"/jobs/{job_id}")
    assert job["status"] == "succeeded" and job["versions"]["torch"] and job["hardware"]["name"]
    last = cluster.get(f"/jobs/{job_id}/results")["epochs"][-1]
    assert last["test_accuracy"] > 0.85
    assert sum(last["phases"].values()) == pytest.approx(last["seconds"])
    [board] = cluster.get("/leaderboard", board=job["board_key"])["boards"]
    assert job_id in board["entries"][0]["jobs"]


def test_a_rate_that_blows_up_ends_as_diverged(cluster):
    job = run(cluster, optimizer="sgd", hyperparameters={"lr": 1e6})
    assert (job["status"], job["finding_kinds"]) == ("diverged", ["divergence"])
    assert cluster.losses(job["id"]) == [None]


def test_a_result_does_not_depend_on_the_job_before(cluster):
    for fields in ({}, troubled("remember")):
        before = run(cluster, **fields)
        assert run(cluster, **troubled("meddle"))["status"] == "succeeded"
        assert cluster.losses(run(cluster, **fields)["id"]) == cluster.losses(before["id"]) != []


def test_priority_orders_the_queue_and_a_study_starves_no_job(cluster):
    blocker = cluster.submit(epochs=10_000)
    cluster.wait_for(f"/jobs/{blocker}", lambda job: job["epochs_done"])
    request = {
        "dataset": "mnist-mini",
        "optimizers": ["adam"],
        "epochs": 1,
        "trials": 2,
        "seeds": 2,
    }
    study = cluster.post("/studies", request)
    plain, urgent = cluster.submit(), cluster.submit(priority=5)
    cluster.post(f"/jobs/{blocker}/cancel")
    assert cluster.wait_for(f"/studies/{study['id']}")["entries"][0]["seeds"] == 2
    in_study = [job["id"] for job in cluster.get("/jobs", study=study["id"])["jobs"]]
    starts = [cluster.get(f"/jobs/{job}")["started_at"] for job in (urgent, plain, in_study[-1])]
    assert starts == sorted(starts)


@pytest.mark.parametrize("name", ["timm-adabelief", "timm-adan", "timm-lamb", "schedule-free"])
def test_other_libraries_optimizers_join_as_plugins(cluster, name):
    job = run(cluster, optimizer=name, hyperparameters={"lr": 0.005})
    assert job["spec"]["implementation"] == "plugin"
    assert cluster.get(f"/jobs/{job['id']}/results")["epochs"][-1]["test_accuracy"] > 0.7


def test_a_plugin_model_and_data_set_train(cluster):
    job = run(cluster, dataset="stripes", model="tiny", batch_size=8, hyperparameters={"lr": 0.05})
    assert set(job["fingerprints"]) == {"data", "model"}
    assert cluster.get(f"/jobs/{job['id']}/results")["epochs"][-1]["test_accuracy"] == 1


def test_the_catalog_describes_plugins_and_their_failures(cluster):
    catalog = cluster.get("/catalog")
    [scaled] = [each for each in catalog["optimizers"] if each["name"] == "scaled"]
    assert scaled["hyperparameters"] == {"lr": 0.1}
    assert scaled["ranges"]["lr"] == [0.005, 5]
    assert "no_such_package" in catalog["plugin_errors"]["broken"]


def test_an_edit_takes_effect_at_the_next_job_and_never_pools(cluster):
    first, untouched = run(cluster, optimizer="scaled", epochs=4), run(cluster, **troubled("none"))
    (cluster.home / "constants.py").write_text("SCALE = 0.1")
    second = run(cluster, optimizer="scaled", epochs=4, seed=1)
    assert cluster.losses(second["id"])[0] > 1.5 * cluster.losses(first["id"])[0]
    [board] = cluster.get("/leaderboard", optimizer="scaled")["boards"]
    assert [entry["seeds"] for entry in board["entries"]] == [1, 1]
    assert run(cluster, **troubled("none"))["fingerprints"] == untouched["fingerprints"]


def test_an_exception_fails_its_job_at_once_and_no_other(cluster):
    job = run(cluster, **troubled("error"))
    assert (job["status"], job["attempt"]) == ("failed", 1)
    assert "RuntimeError: bad step" in job["error"] and "troubles.py" in job["error"]
    assert run(cluster)["status"] == "succeeded"
    assert "sesame" not in job["error"] + cluster.log


@pytest.mark.parametrize(
    "fields",
    [{"dataset": "shakespeare", "steps_per_epoch": 10}, {"model": "denoiser", "train_size": 1280}],
)
def test_other_tasks_are_ranked_by_their_loss_and_keep_their_weights(cluster, fields):
    job = run(cluster, **fields, keep_weights=True)
    assert (job["status"], job["objective"]) == ("succeeded", "val_loss")
    assert ("task" in job["fingerprints"]) == ("model" in fields)
    [board] = cluster.get("/leaderboard", board=job["board_key"])["boards"]
    first, last = cluster.get(f"/jobs/{job['id']}/results")["epochs"]
    assert board["entries"][0]["val_loss"]["mean"] == last["val_loss"] < first["val_loss"]
    weights = safetensors.numpy.load(cluster.http.get(f"/jobs/{job['id']}/weights").content)
    assert {"embedding.weight", "0.weight"} & weights.keys()


def test_a_study_can_search_a_plugins_clipping(cluster):
    request = {"dataset": "mnist-mini", "epochs": 1, "train_size": 256, "trials": 2, "seeds": 1}
    searched = {"optimizers": ["timm-adabelief"], "ranges": {"max_grad_norm": [0.1, 1]}}
    study, trials, _ = cluster.run_study(**request | searched)
    assert study["status"] == "succeeded"
    assert len({job["spec"]["hyperparameters"]["max_grad_norm"] for job in trials}) == 2
