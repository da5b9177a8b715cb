"""A real worker runs studies of problems that a plug-in module registers."""

import pytest

from harness.processes import Cluster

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


def test_a_suite_ranks_problems_and_is_reused(cluster):
    problems = [{"dataset": "line", "model_options": {"bias": False}}, {"dataset": "Signs"}]
    study = cluster.run_study(**STUDY, problems=problems)[0]
    assert study["status"] == "succeeded", cluster.log
    assert [each["objective"] for each in study["problems"]] == ["val_loss", "val_accuracy"]
    for problem in study["problems"]:
        best, frozen = problem["entries"]
        assert (best["name"], best["findings"], problem["counted"]) == ("adam", {}, True)
        assert frozen["findings"]
    assert cluster.run_study(**STUDY, problems=problems)[0]["progress"]["reused"] >= 6


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"dataset": "unreduced"}, "loss must return one number"),
        ({"dataset": "line", "model": "mlp"}, "has its own model"),
        ({"dataset": "mnist-mini", "model": "line"}, "only its own problem's data"),
        ({"dataset": "line", "model_options": {"bais": False}}, "did you mean 'bias'"),
        ({"dataset": "line", "validation_size": 0}, "must be from 1 to 40"),
    ],
)
def test_a_mistake_is_refused_before_any_job_is_queued(cluster, fields, message):
    before = cluster.get("/jobs")
    answer = cluster.http.post("/studies", json=STUDY | fields)
    assert (answer.status_code, cluster.get("/jobs")) == (422, before)
    assert message in answer.text
