"""What a job measures before its first step."""

import pytest
import torch
from torch import nn

from app.catalog import register_model
from app.findings import diagnose
from workers.training.learning import untrained

LARGER = {"train_size": 640, "validation_size": 256}


@pytest.mark.parametrize("fields", [{"l2": 0.01, "label_smoothing": 0.1}, {"model": "autoencoder"}])
def test_the_initial_loss_is_that_of_the_first_step(start, fields):
    run = start(**fields, train_size=32, epochs=1)
    assert run.environment.initial_loss == pytest.approx(next(run.epochs()).train_loss, rel=1e-5)


def test_measuring_changes_nothing_and_a_resume_measures_the_same(start, monkeypatch):
    def stateful(data):
        return nn.Sequential(nn.Flatten(), nn.BatchNorm1d(784), nn.Dropout(), nn.Linear(784, 10))

    def scores(run):
        return [(epoch.train_loss, epoch.val_loss) for epoch in run.epochs()]

    register_model("stateful", stateful)
    first = start(model="stateful")
    expected, state = scores(first), torch.get_rng_state()
    resumed = start(model="stateful")
    resumed.restore(first.checkpoint())
    assert resumed.environment == first.environment
    other_seed = start(model="stateful", seed=1).environment
    assert other_seed.initial_loss != first.environment.initial_loss
    assert other_seed.untrained_loss == first.environment.untrained_loss
    monkeypatch.setattr(untrained, "references", lambda *_: {})
    assert scores(start(model="stateful")) == expected and torch.get_rng_state().equal(state)


def test_the_blind_scores_are_of_the_commonest_class_and_the_mean_image(start):
    run = start(**LARGER)
    [(_, labels)] = run.batches.validation(256)
    shares = labels.bincount() / 256
    assert run.environment.blind_accuracy == shares.max()
    assert run.environment.blind_loss == pytest.approx(-float(shares @ shares.log()))
    run = start(**LARGER, model="autoencoder")
    [(_, images)] = run.batches.validation(256)
    variance = float(images.var(0, correction=0).mean())
    assert run.environment.blind_loss == pytest.approx(variance, rel=1e-4)
    assert start().environment.blind_loss is None  # too few examples to tell


@pytest.mark.parametrize(
    ("model", "optimizer", "rate", "kinds"),
    [
        ("mlp", "rmsprop", 1e3, ["divergence"]),
        ("mlp", "adam", 1e6, ["divergence"]),
        ("mlp", "adam", 1e-9, ["stalled"]),
        ("mlp", "adam", 1e-3, []),
        ("autoencoder", "adam", 1.0, ["stalled"]),
    ],
)
def test_real_dead_runs_are_found(start, model, optimizer, rate, kinds):
    run = start(**LARGER, model=model, optimizer=optimizer, hyperparameters={"lr": rate}, epochs=4)
    found = diagnose(list(run.epochs()), environment=run.environment, ended=True).findings
    assert [finding.kind for finding in found if finding.kind != "slowdown"] == kinds
