"""An `optbench.Problem` trains as a plain loop does, whatever its data's form."""

import random
from collections import UserDict

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn.functional import mse_loss
from torch.utils.data import DataLoader, TensorDataset

from app.catalog import ProblemError, register_model
from app.catalog.problems.trial import rehearse
from app.plugins import register_problem
from optbench import Problem
from tests.training.support import plug_in
from workers.training import process
from workers.training.data import problems

X = torch.randn(80, 5, generator=torch.Generator().manual_seed(0))
Y = X[:, :1] * 2 - X[:, 1:2]
JOB = {"dataset": "mine", "model": "mine", "train_size": 60, "validation_size": 20}
JOB |= {"batch_size": 8, "epochs": 3, "hyperparameters": {"lr": 0.01}}


def network(width=8):
    return nn.Sequential(nn.Linear(5, width), nn.Dropout(0.1), nn.Tanh(), nn.Linear(width, 1))


def squared(model, batch):
    return mse_loss(model(batch[0]), batch[1])


def by_key(model, batch):
    return mse_loss(model(batch["x"]), batch["y"])


def mae(model, batch):
    return (model(batch[0]) - batch[1]).abs().mean().item()


class Rows:
    def __init__(self, x, y, draw=lambda: 0):
        self.x, self.y, self.draw = x, y, draw

    def __len__(self):
        return len(self.x)

    def __getitem__(self, row):
        return self.x[row] + self.draw(), self.y[row]


class Encoding(UserDict):
    """A batch like a tokenizer's, which is a mapping but no dict."""


def encode(rows):
    x, y = map(torch.stack, zip(*rows, strict=True))
    return Encoding(x=x, y=y, texts=["a"] * len(x))


def problem(form=lambda x, y: (x, y), **parts):
    sets = {"train": form(X[:60], Y[:60]), "validation": form(X[60:], Y[60:])}
    return Problem(**{"model": network, "loss": squared} | sets | parts)


@pytest.fixture
def train(start):
    def build(given, **fields):
        register_problem("mine", given if callable(given) else lambda: given)
        return start(**JOB | fields)

    return build


def losses(run):
    return [loss for epoch in run.epochs() for loss in (epoch.train_loss, epoch.val_loss)]


def plain_loop(loss_of):
    """Train with torch alone, on a job's seeds and in its order."""
    cpu, found = torch.device("cpu"), []
    process.seed_everything(0, 0, cpu)
    model = network()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
    for epoch in (1, 2, 3):
        process.seed_everything(0, epoch, cpu)
        steps = []
        for rows in process.data_generator(0, epoch).permutation(60)[:56].reshape(7, 8):
            optimizer.zero_grad()
            (loss := loss_of(model.train(), (X[rows], Y[rows]))).backward()
            optimizer.step()
            steps.append(loss.item())
        found += [np.mean(steps), loss_of(model.eval(), (X[60:], Y[60:])).item()]
    return found


@pytest.mark.parametrize(
    ("parts", "is_kept"),
    [
        ({}, True),
        ({"form": TensorDataset}, True),
        ({"form": Rows}, True),
        ({"form": lambda x, y: (x.numpy(), y.numpy())}, True),
        ({"form": lambda x, y: list(zip(x, y, strict=True))}, True),
        ({"form": lambda x, y: {"x": x, "y": y}, "loss": by_key}, True),
        ({"form": lambda x, y: ({"x": x, "y": y},), "loss": lambda m, b: by_key(m, b[0])}, True),
        ({"form": Rows, "collate_fn": encode, "loss": by_key}, False),
    ],
)
def test_it_gives_a_plain_loops_losses(train, parts, is_kept):
    run = train(problem(**parts))
    assert (run.data.sources["train"].kept is not None) == is_kept
    assert losses(run) == pytest.approx(plain_loop(squared), rel=1e-5)


def test_a_loss_may_be_negative(train):
    def shifted(model, batch):
        return squared(model, batch) - 10

    assert losses(train(problem(loss=shifted))) == pytest.approx(plain_loop(shifted), rel=1e-5)


def test_data_that_does_not_fit_is_streamed_with_the_same_results(train, monkeypatch):
    kept = train(problem(Rows))
    expected = losses(kept)
    monkeypatch.setattr(problems, "KEPT_SHARE", 0)
    streamed = train(problem(Rows))
    assert streamed.data.sources["train"].kept is None
    assert (streamed.data.fingerprint, losses(streamed)) == (kept.data.fingerprint, expected)


def test_the_wait_for_examples_is_the_data_phase(train, monkeypatch):
    now = [0.0]

    def slowly():
        now[0] += 1
        return random.random()

    run = train(problem(lambda x, y: Rows(x, y, slowly)))
    monkeypatch.setattr("time.perf_counter", lambda: now[0])
    phases = next(run.epochs()).phases
    assert (phases.data, phases.forward, phases.backward, phases.optimizer) == (56, 0, 0, 0)


def own_generator():
    generator = np.random.default_rng()
    return lambda: generator.normal()


@pytest.mark.parametrize("new_draw", [lambda: random.random, own_generator])
def test_random_examples_are_drawn_afresh_and_resume_exactly(train, new_draw):
    def make():
        noise = new_draw()
        return problem(
            lambda x, y: Rows(x, y, new_draw()), loss=lambda m, b: squared(m, b) + noise()
        )

    whole = train(make)
    assert whole.data.sources["train"].kept is None and not whole.environment.notes
    next(whole.epochs())
    checkpoint, expected = whole.checkpoint(), losses(whole)
    resumed = train(make)
    resumed.restore(checkpoint)
    assert losses(resumed) == expected


def test_examples_that_cannot_repeat_are_noted(train):
    run = train(problem(lambda x, y: Rows(x, y, random.SystemRandom().random)))
    assert "does not repeat" in run.environment.notes[0]


def test_one_changed_example_changes_the_fingerprint(train):
    edited = Y[:60].clone()
    edited[17] += 1
    for form in (Rows, TensorDataset):
        runs = (train(problem(form, train=form(X[:60], y))) for y in (Y[:60], Y[:60], edited))
        first, again, other = (run.data.fingerprint for run in runs)
        assert first == again != other


def test_metrics_are_means_over_the_examples_of_each_set(train):
    run = train(problem(test=(X[:13], Y[:13]), metrics={"MAE": mae}))
    *_, last = run.epochs()
    assert last.val_mae == pytest.approx(mae(run.learner.model, (X[60:], Y[60:])))
    assert last.test_mae == pytest.approx(mae(run.learner.model, (X[:13], Y[:13])))
    assert last.val_mae < run.environment.own_metrics.untrained["val_mae"]


@pytest.mark.parametrize("precision", ["bf16", "fp16", "bf16-master", "fp16-master"])
def test_it_trains_in_16_bits(train, precision):
    found, exact = losses(train(problem(), precision=precision)), plain_loop(squared)
    assert found == pytest.approx(exact, rel=0.2)
    assert found != pytest.approx(exact, rel=1e-6)


def test_options_reach_the_model_and_multipliers_find_its_head(train):
    def penalised(model, batch):
        return squared(model, batch) + model[0].weight.square().sum()

    run = train(problem(loss=penalised), model_options={"width": 3}, lr_multipliers={"head": 0})
    body, _, _, head = run.learner.model
    before = body.weight.clone(), head.weight.clone()
    losses(run)
    assert head.in_features == 3
    assert not torch.equal(body.weight, before[0]) and torch.equal(head.weight, before[1])


def test_pretrained_weights_stay_as_they_were(train):
    body = nn.Linear(5, 4)
    before = body.weight.clone()
    given = problem(model=lambda: nn.Sequential(body, nn.LazyLinear(1)))
    assert losses(train(given)) == losses(train(given))
    assert torch.equal(body.weight, before)


def test_a_closure_gets_the_batch_as_it_was(train):
    class Twice(torch.optim.SGD):
        def step(self, closure):
            super().step()
            closure()
            super().step()

    def doubling(model, batch):
        return mse_loss(model(batch[0].mul_(2)), batch[1])

    job = plug_in(Twice)
    expected = losses(train(problem(lambda x, y: (2 * x, y)), **job))
    assert losses(train(problem(loss=doubling), **job)) == expected


def test_a_loss_may_differentiate_the_model(train):
    def slope(model, batch):
        x = batch[0].requires_grad_()
        return torch.autograd.grad(model(x).sum(), x, create_graph=True)[0].square().mean()

    assert losses(train(problem(loss=slope))) == pytest.approx(plain_loop(slope), rel=1e-4)


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"loss": lambda m, b: m(b[0]) - b[1]}, r"not float32\[4, 1\]. Take the mean"),
        ({"loss": mae}, r"Leave out .item\(\)"),
        ({"loss": lambda m, b: squared(m, b).detach()}, "no gradient for the model"),
        ({"loss": by_key}, r"batch of train, \(float32\[4, 5\].*TypeError at test_problems.py"),
        ({"form": lambda x, y: (x, y[:, 0])}, "Using a target size"),
        ({"form": lambda x, y: (x, y[1:])}, r"must be equally long, and have \[60, 59\]"),
        ({"form": lambda x, y: (x[:0], y[:0])}, "train has no examples"),
        ({"form": lambda x, y: DataLoader(Rows(x, y))}, "give its .dataset"),
        ({"form": lambda x, y: [x, x]}, "give whole tensors as a tuple"),
        ({"form": lambda x, y: iter(x)}, "train must be a Dataset"),
        ({"train": [torch.ones(n) for n in range(1, 9)]}, "Give the Problem a collate_fn"),
        ({"validation": (X[:, :4], Y)}, "batch of validation.*shapes cannot be multiplied"),
        ({"model": lambda: None}, "must return a torch.nn.Module"),
        ({"metrics": {"each": lambda m, b: m(b[0])}}, "The metric each must return one number"),
        ({"metrics": {"accuracy": lambda m, b: 75}}, "from 0 to 1"),
    ],
)
def test_a_trial_names_the_cause(parts, message):
    with pytest.raises(ProblemError, match=message):
        rehearse("mine", lambda: problem(**parts))


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"model": network()}, "must build the model"),
        ({"loss": mse_loss}, "called with the model and a batch"),
        ({"loss": nn.MSELoss()}, "called with the model and a batch"),
        ({"loss": "mse"}, "loss must be a function"),
        ({"metrics": [mae]}, "must be a dict"),
        ({"metrics": {"MAE": mae, "mae": mae}}, "a name of its own"),
        ({"higher_is_better": {"f1": True}}, "needs a metric"),
    ],
)
def test_wrong_parts_are_refused_at_once(parts, message):
    with pytest.raises((TypeError, ValueError), match=message):
        problem(**parts)


def test_a_problem_does_not_replace_a_model_of_its_name():
    register_model("mine", network)
    with pytest.raises(ProblemError, match="cannot share the name"):
        register_problem("mine", problem)
