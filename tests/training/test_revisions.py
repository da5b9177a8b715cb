"""Runs pool only if their model and task have the same revisions, so new results need new ones."""

import pytest

from app.catalog.info import STANDARD_MODELS, STANDARD_TASKS
from optim.registry import recipes
from tests.training.support import noise, prose

# By model, its revision and its task's: the training and validation losses of a short run.
PINNED = {
    ("2c2d", 1, 1): (1.10907, 1.63084),
    ("3c3d", 1, 1): (1.08977, 1.14108),
    ("autoencoder", 1, 1): (0.08568, 0.0839),
    ("gpt", 1, 1): (3.0672, 2.60192),
    ("gpt-mini", 1, 1): (3.28356, 3.2031),
    ("logreg", 1, 1): (1.22549, 1.30828),
    ("mlp", 1, 1): (1.10842, 1.0997),
    ("resnet18", 1, 1): (1.33555, 1.18179),
    ("vit", 1, 1): (1.11341, 1.13699),
}


@pytest.mark.parametrize("name", STANDARD_MODELS)
def test_results_change_only_with_a_revision(start, data_dir, name):
    model = STANDARD_MODELS[name]
    fields = prose(data_dir) if model.context else noise()
    (epoch,) = start(
        **fields, model=name, optimizer="sgd", hyperparameters={"lr": 0.02}, epochs=1
    ).epochs()
    key = name, model.revision, STANDARD_TASKS[model.task].revision
    found = round(epoch.train_loss, 5), round(epoch.val_loss, 5)
    advice = f"Raise the revision in app/catalog/info.py, and pin {key}: {found}"
    assert found == pytest.approx(PINNED.get(key, (0, 0)), rel=3e-4), advice


def test_a_later_revision_is_a_fingerprint(start, monkeypatch):
    assert start().environment.fingerprints.keys() == {"data"}
    monkeypatch.setattr(STANDARD_MODELS["mlp"], "revision", 2)
    monkeypatch.setattr(STANDARD_TASKS["classification"], "revision", 3)
    monkeypatch.setitem(vars(recipes()["adam"]), "revision", 4)
    found = start().environment.fingerprints
    assert [found[part][-1] for part in ("model", "task", "optimizer")] == ["2", "3", "4"]
