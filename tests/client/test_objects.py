"""A script's own problem and optimizers on real workers, and the way back to its own loop."""

import html
import importlib
import re
import sys

import pytest
import torch
from torch import nn

import optbench
import optim
from app.plugins import objects
from optbench.errors import BuildError

HELPER = "def penalty(output):\n    return {} * output.square().mean()\n"
STEPS, EPOCHS = 2, 3
WORK = {"epochs": EPOCHS, "batch_size": 1, "seeds": 1}
SETTINGS = {"damping": 0.5}


class Net(nn.Module):
    """Its output layer is not the last that it declares, and every seed starts it alike."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.out, self.first, self.second = nn.Linear(8, 1), nn.Linear(3, 8), nn.Linear(8, 8)

    def forward(self, x):
        return self.out(self.second(self.first(x).tanh()).tanh())


class Damped(torch.optim.SGD):
    def __init__(self, params, lr=0.1):
        super().__init__(params, lr=lr * SETTINGS["damping"], momentum=0.5)


class Signed(optim.Rule):
    lr: float = 0.01

    def update(self, w, g, s):
        return w - self.lr * g / (abs(g) + 0.01)


def make_problem(penalty):
    """Every example is the same set of points, so that the order of batches does not matter."""
    points = torch.linspace(-1, 1, 48).reshape(1, 16, 3).repeat(STEPS, 1, 1)

    def loss(model, batch):
        output = model(batch[0])
        return (output - batch[1]).square().mean() + penalty(output)

    data = points, points.prod(2, keepdim=True)
    return optbench.Problem(model=Net, train=data, validation=data, loss=loss)


def loop_losses(problem, build):
    """Train as a user would, and return the loss after each epoch."""
    model, batch, losses = Net(), [each[:1] for each in problem.train], []
    optimizer, scheduler = build(model)
    for _ in range(STEPS * EPOCHS):
        optimizer.zero_grad()
        problem.loss(model, batch).backward()
        optimizer.step()
        scheduler.step()
        losses.append(problem.loss(model, batch).item())
    return losses[STEPS - 1 :: STEPS]


def assert_builds_as_it_ran(client, entry, problem):
    losses = [epoch.val_loss for epoch in client.job(entry.jobs[0]).epochs]
    assert loop_losses(problem, lambda model: entry.build(model, steps=STEPS * EPOCHS)) == losses


def executed(lines):
    def build(model):
        exec(lines, scope := {"model": model})
        return scope["optimizer"], scope["scheduler"]

    return build


@pytest.fixture
def helper(tmp_path, monkeypatch):
    """A module beside the script, which only this process has on its path."""
    (tmp_path / "project").mkdir()
    (tmp_path / "project" / "helper.py").write_text(HELPER.format(0.1))
    monkeypatch.syspath_prepend(tmp_path / "project")
    yield importlib.import_module("helper")
    del sys.modules["helper"]
    optim.registry.forget_plugins()


def test_objects_are_compared_edited_resumed_and_built(helper, tmp_path, monkeypatch, run):
    problem = make_problem(helper.penalty)
    recipe = {"schedule": "cosine", "warmup_epochs": 1, "lr_multipliers": {"head": 3}}
    optim.register("Slow", Damped, defaults={"lr": 0.01})
    with optbench.Client(progress=False) as client:
        for wrong, cause in [
            ({"optimizers": [nn.Linear]}, "Linear cannot be used by a worker: .*not a subclass"),
            ({"problem": make_problem(lambda output: output)}, "loss must return one number"),
        ]:
            with pytest.raises(optbench.OptbenchError, match=cause):
                client.compare(**{"optimizers": ["sgd"], "problem": problem} | wrong)
        assert client.jobs() == []
        paused = client.compare(["muon"], problem=problem, **WORK, **recipe, trials=2, wait=False)
    objects._sent.clear()
    assert len(list(tmp_path.glob("objects-*/*"))) == 1

    with optbench.Client(progress=False, workers=1) as client:
        tuned = client.study(paused.id).wait()
        assert_builds_as_it_ran(client, tuned.entries[0], problem)
        monkeypatch.setenv("OPTBENCH_URL", client.url)
        printed = re.search(r"import optbench\n.*\n.*\n.*", run("compare --resume", tuned.id).out)[
            0
        ]
        page = client._session.connection._http.get(f"/ui/studies/{tuned.id}").text
        shown = [html.unescape(each) for each in re.findall("<pre>(.*?)</pre>", page, re.DOTALL)]
        losses = [epoch.val_loss for epoch in client.job(tuned.entries[0].jobs[0]).epochs]
        assert [loop_losses(problem, executed(each)) for each in [printed, *shown]] == [losses] * 3

        def compare(*optimizers):
            return client.compare(optimizers, problem=problem, **WORK, **recipe, trials=0)

        first = compare(Damped, Signed, "slow")
        assert {entry.name for entry in first.entries} == {"Damped", "Signed", "slow"}
        assert type(first.entry("Damped").build(Net(), steps=5)[0]) is Damped
        assert compare(Damped).progress.reused == 1
        monkeypatch.setitem(SETTINGS, "damping", 0.25)
        edited = compare(Damped)
        assert edited.progress.reused == 0
        assert edited.entries[0].val_loss.mean != first.entry("Damped").val_loss.mean
        objects._sent.pop(first.entry("Signed").optimizer)  # as in a new process
        for entry in *first.entries, *edited.entries:
            assert_builds_as_it_ran(client, entry, problem)
        assert "Damped" in first.export("markdown")

        (tmp_path / "project" / "helper.py").write_text(HELPER.format(0.7))
        assert compare(Damped).entries[0].val_loss.mean != edited.entries[0].val_loss.mean

        suite = client.compare(
            ["sgd"], problems=[problem, {"problem": problem, "epochs": 1}], wait=False
        )
        with pytest.raises(BuildError, match=r"study.problems\[0\].entry\('sgd'\)"):
            suite.entries[0].build(Net(), steps=5)
        with pytest.raises(BuildError, match="no tuned values"):
            suite.problems[0].entries[0].build(Net(), steps=5)
