"""A real worker runs studies of problems that a plug-in module registers."""

from contextlib import closing

import pytest

from harness.processes import Cluster
from harness.scripted import Scripted
from harness.transfers import bring, export, records_of, without

MODULE = """
import torch
from torch import nn
from torch.nn.functional import cross_entropy, mse_loss

from app.plugins import register_problem
from optbench import Problem

X = torch.randn(240, 4, generator=torch.Generator().manual_seed(0))


def sets(y):
    return {"train": (X[:160], y[:160]), "validation": (X[160:200], y[160:200])}


def line():
    def error(model, batch):
        return (model(batch[0]) - batch[1]).abs()

    return Problem(
        model=lambda bias=True: nn.Linear(4, 1, bias),
        **sets(X[:, :1] * 2),
        test=(X[200:], X[200:, :1] * 2),
        loss=lambda model, batch: mse_loss(model(batch[0]), batch[1]) - 10,
        metrics={
            "mae": lambda *both: error(*both).mean(),
            "hits": lambda *both: (error(*both) < 0.5).float().mean(),
            "spread": lambda *both: error(*both).std(),
        },
        higher_is_better={"hits": True},
    )


def signs():
    return Problem(
        model=lambda: nn.Linear(4, 2),
        **sets((X[:, 0] > 0).long()),
        loss=lambda model, batch: cross_entropy(model(batch[0]), batch[1]),
        metrics={"accuracy": lambda model, b: (model(b[0]).argmax(1) == b[1]).float().mean()},
    )


def unreduced():
    return Problem(model=lambda: nn.Linear(4, 4), **sets(X), loss=lambda model, b: model(b[0]))


for each in (line, signs, unreduced):
    register_problem(each.__name__, each)
"""
FROZEN = {"name": "adam", "label": "frozen", "lr_multipliers": {"*": 0}}
STUDY = {"optimizers": ["adam", FROZEN], "epochs": 3, "batch_size": 16, "trials": 0, "seeds": 2}
STUDY |= {"hyperparameters": {"lr": 0.1}}


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    home = tmp_path_factory.mktemp("problems")
    (home / "own_problems.py").write_text(MODULE)
    with Cluster(home, plugins="own_problems") as cluster:
        cluster.serve()
        yield cluster


def assert_shown(cluster, study):
    """Check that the pages and exports of a study, its board and one of its jobs can be read."""
    job = cluster.get("/jobs", study=study["id"])["jobs"][0]["id"]
    pages = [f"/ui/studies/{study['id']}", f"/ui/jobs/{job}", "/ui/studies", "/ui/catalog"]
    pages += ["/", f"/ui/new/study?like={study['id']}", "/leaderboard?format=csv"]
    pages += [f"/studies/{study['id']}?format={kind}" for kind in ("csv", "latex", "markdown")]
    for page in pages:
        assert cluster.http.get(page, follow_redirects=True).status_code == 200, (page, cluster.log)


@pytest.mark.parametrize(("metric", "best"), [("MAE", min), ("val_hits", max)])
def test_a_metric_is_the_objective(cluster, tmp_path, metric, best):
    request = STUDY | {"optimizers": ["adam", "sgd"], "hyperparameters": {}, "epochs": 1}
    request |= {"dataset": "line", "trials": 3, "tuning": "once", "halving": False}
    study = cluster.run_study(**request, objective=metric)[0]
    name = study["objective"]
    assert name == study["rank_by"] == f"val_{metric.lower().removeprefix('val_')}"
    means = [entry[name]["mean"] for entry in study["entries"]]
    assert means[0] == best(means) and study["pairs"][0][name] == study["pairs"][0]["gap"]
    trials = cluster.get(f"/studies/{study['id']}/trials")["trials"]
    for entry in study["entries"]:
        own = [trial for trial in trials if trial["entry"] == entry["name"]]
        assert [each[name] for each in own if each["winner"]] == [best(t[name] for t in own)]
    assert f"{name}_low" in cluster.http.get(f"/studies/{study['id']}?format=csv").text
    curves = cluster.get("/curves", board=study["board_key"], entry=entry["key"], measure=metric)
    assert curves["curves"][0]["points"][-1]["mean"] == entry[name]["mean"]
    by_loss = cluster.get(f"/studies/{study['id']}", rank_by="steps_to_target", target=-6)
    assert by_loss["target"] == -6


def test_a_suite_ranks_problems_and_is_exported_and_reused(cluster, tmp_path):
    problems = [{"dataset": "line", "model_options": {"bias": False}}, {"dataset": "Signs"}]
    study = cluster.run_study(**STUDY, problems=problems)[0]
    assert study["status"] == "succeeded", cluster.log
    assert [each["objective"] for each in study["problems"]] == ["val_loss", "val_accuracy"]
    for problem in study["problems"]:
        best, frozen = problem["entries"]
        assert (best["name"], problem["counted"]) == ("adam", True)
        assert "stalled" in frozen["findings"].keys() - best["findings"].keys()
    assert [each["entries"][0]["test_loss"]["mean"] is None for each in study["problems"]] == [
        False,
        True,
    ]
    assert study["problems"][1]["entries"][0]["test_accuracy"]["mean"] is None
    assert_shown(cluster, study)
    with closing(Scripted(tmp_path)) as away:  # which lacks the module
        bring(away, file := export(cluster, study["id"]))
        assert without(away.get("/studies/1")) == without(study)
        assert records_of(export(away, 1)) == records_of(file)
    assert cluster.run_study(**STUDY, problems=problems)[0]["progress"]["reused"] >= 6


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"dataset": "unreduced"}, "loss must return one number"),
        ({"dataset": "line", "model": "mlp"}, "has its own model"),
        ({"dataset": "mnist-mini", "model": "line"}, "only its own problem's data"),
        ({"dataset": "line", "model_options": {"bais": False}}, "did you mean 'bias'"),
        ({"dataset": "line", "objective": "mse"}, "has no metric 'mse'"),
        ({"dataset": "line", "objective": "spread"}, "higher_is_better={'spread': True}"),
        ({"dataset": "line", "objective": "test_mae"}, "Input should be"),
        ({"dataset": "line", "validation_size": 0}, "must be from 1 to 40"),
    ],
)
def test_a_mistake_is_refused_before_any_job_is_queued(cluster, fields, message):
    before = cluster.get("/jobs")
    answer = cluster.http.post("/studies", json=STUDY | fields)
    assert (answer.status_code, cluster.get("/jobs")) == (422, before)
    assert message in answer.text
