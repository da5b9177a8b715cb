"""Findings on the loss, the accuracy and fp16's skipped steps."""

import numpy as np
import pytest

from app.findings import diagnose
from tests.findings.runs import environment, job, kinds, only, plain

either = pytest.mark.parametrize("known", [None, environment()], ids=["log", "job"])


@pytest.mark.parametrize(
    ("columns", "first_epoch"),
    [
        ({"train_loss": []}, 1),
        ({"train_loss": [None]}, 1),
        ({"train_loss": [0.9, 0.5, None]}, 3),
        ({"train_loss": [0.9, 0.5], "val_loss": [0.8, None]}, 2),
    ],
)
def test_divergence_is_dated(columns, first_epoch):
    finding = only(plain(**columns), diverged=True)
    assert (finding.kind, finding.first_epoch) == ("divergence", first_epoch)


def test_a_finite_explosion_is_divergence():
    finding = only(plain(train_loss=[0.9, 0.5, 4e3, 7e9]))
    assert (finding.kind, finding.first_epoch) == ("divergence", 3)


@either
@pytest.mark.parametrize(
    ("losses", "first_epoch"),
    [
        ([0.9, 0.5, 0.3, 0.2, 0.5, 0.6, 0.55], 5),
        ([0.85, 0.3, 0.21, 0.17, 0.14, 60.5, 5.4, 2.34, 2.32, 2.32], 6),
        ([0.8, 0.3, 0.2, 2.3, 2.3], 4),
        ([0.5, 0.7, 0.9, 1.2, 1.6], 2),
        ([1.0, 0.5, 0.3, 2.0, 0.3, 0.2, 0.2, 0.8, 0.8, 0.8, 0.8], 8),
        ([-1.0, -3.0, -4.0, -2.0, -2.0, -2.0], 4),
    ],
)
def test_a_loss_that_stays_up_is_a_regression(losses, first_epoch, known):
    finding = only(plain(train_loss=losses), environment=known)
    assert (finding.kind, finding.first_epoch) == ("loss_regression", first_epoch)


@either
@pytest.mark.parametrize(
    "losses",
    [
        [0.4] * 10,
        [0.0] * 10,
        [0.9, 0.5, 3.0, 0.3, 0.2, 0.1],
        [0.9, 0.5, 0.3, 0.2, 0.1, 0.7],
        [0.8, 0.1, 0.01, 0.001, 0.0004, 0.01, 0.02, 0.015],
        [0.8, 0.1, 0.01, 0.001, 0.0004, 0.6, 0.3, 0.15],
        [1.7, 0.45, 0.2, 0.1, 0.09, 0.14, 0.17, 0.22, 0.06, 0.06, 0.19, 0.24, 0.25, 0.26],
    ],
)
def test_convergence_noise_and_recovering_spikes_are_healthy(losses, known):
    assert kinds(plain(train_loss=losses), environment=known) == []


@pytest.mark.parametrize("count", [20, 200, 2000])
def test_noise_on_a_plateau_is_rarely_a_regression(count):
    random = np.random.default_rng(count)
    runs = [plain(train_loss=random.normal(0.4, 0.04, count)) for _ in range(20)]
    assert sum(diagnose(run).regression for run in runs) <= 1


@either
@pytest.mark.parametrize(
    "columns",
    [
        {"train_loss": [2.303] * 5},
        {"val_accuracy": [0.1, 0.098, 0.1135, 0.1]},
        {"train_loss": [2.31] * 4, "val_accuracy": [0.17] * 4},
        {"train_loss": [900, 2.5, 2.45, 2.5], "test_accuracy": [0.1, 0.09, 0.11, 0.1]},
    ],
)
def test_a_run_at_chance_is_stalled(columns, known):
    diagnosis = diagnose(plain(**columns), environment=known)
    assert [f.kind for f in diagnosis.findings] == ["stalled"] and diagnosis.regression


def test_slow_learning_is_not_stalled():
    slow = plain(train_loss=[2.3, 2.29, 2.28, 2.27], val_accuracy=[0.11, 0.15, 0.2, 0.26])
    assert kinds(slow) == kinds(slow, environment=environment()) == []
    hundred = plain(train_loss=[4.4, 4.1, 3.9, 3.8], val_accuracy=[0.05, 0.08, 0.1, 0.11])
    assert kinds(hundred) == kinds(hundred, environment=environment(classes=100)) == []


def test_overfitting_is_advice():
    diagnosis = diagnose(
        plain(
            train_loss=[0.9, 0.5, 0.3, 0.2, 0.1, 0.05, 0.02],
            val_loss=[0.8, 0.5, 0.4, 0.42, 0.5, 0.6, 0.7],
        )
    )
    [finding] = diagnosis.findings
    assert (finding.kind, finding.evidence["best_epoch"]) == ("overfitting", 3)
    assert not diagnosis.regression


@pytest.mark.parametrize(
    ("skipped", "first_epoch"),
    [([2, 0, 0, 30, 40, 50], 4), ([400], 1), ([20] * 6, 1)],
)
def test_steps_that_keep_being_skipped_are_overflow(skipped, first_epoch):
    finding = only(job(len(skipped), skipped_steps=skipped))
    assert (finding.kind, finding.first_epoch) == ("overflow", first_epoch)


@pytest.mark.parametrize(
    ("skipped", "steps"), [([4, 4, 3], 4), ([40, 0, 0, 0], 400), ([5] + [1, 2] * 20, 3000)]
)
def test_finding_and_probing_the_loss_scale_is_not(skipped, steps):
    assert kinds(job(len(skipped), skipped_steps=skipped, steps=steps)) == []
