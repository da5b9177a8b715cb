"""Runs that end no better than they began, and healthy ones that look a little like them."""

import math

import numpy as np
import pytest

from app.findings import LogFacts, diagnose
from tests.findings.runs import environment, plain

DIGITS = environment(initial_loss=2.31, blind_loss=2.3, blind_accuracy=0.115)
IMAGES = environment(objective="val_loss", untrained_loss=0.23, initial_loss=0.24, blind_loss=0.067)


def log(rates=(), from_start=True, **columns):
    return diagnose(plain(**columns), log=LogFacts(dict(enumerate(rates, 1)), from_start))


def finished(known, **columns):
    return diagnose(plain(**columns), environment=known, ended=True)


def assert_too_high(diagnosis, kind):
    [finding] = diagnosis.findings
    assert finding.kind == kind and diagnosis.regression
    assert "Lower the learning rate" in finding.message and "too low" not in finding.message


@pytest.mark.parametrize(
    ("kind", "train_loss", "val_loss", "val_accuracy"),
    [
        ("divergence", [9e14, 3e13, 2e12, 1e12], [5e13, 4e12, 2e12, 1e12], [0.5, 0.6, 0.6, 0.7]),
        ("divergence", [1e12], [1e11], [0.5]),
        ("divergence", [0.5, 0.2, 0.2], [0.3, 0.2, 900], [0.9, 0.95, 0.6]),
        ("stalled", [500, 2.33, 2.32], [2.34, 2.31, 2.33], [0.1, 0.115, 0.09]),
        ("loss_regression", [0.5, 0.2, 0.9], [0.3, 0.2, 2.31], [0.9, 0.95, 0.115]),
        ("loss_regression", [1.5, 1.1, 1.7], [0.7, 3.4, 4.5], [0.82, 0.81, 0.85]),
    ],
)
def test_a_job_is_judged_against_its_untrained_model(kind, train_loss, val_loss, val_accuracy):
    columns = {"train_loss": train_loss, "val_loss": val_loss, "val_accuracy": val_accuracy}
    assert_too_high(finished(DIGITS, **columns), kind)


def test_a_spike_that_was_over_by_the_evaluation_is_no_finding():
    assert finished(DIGITS, train_loss=[12], val_loss=[0.6], val_accuracy=[0.85]).findings == []


def test_an_autoencoder_must_beat_the_mean_image_or_be_on_its_way():
    black = finished(IMAGES, train_loss=[0.115, 0.112, 0.112, 0.112], val_loss=[0.113] * 4)
    assert_too_high(black, "stalled")
    starting, crawling = [0.19, 0.16, 0.14, 0.125], [0.228, 0.226, 0.224, 0.222]
    assert finished(IMAGES, train_loss=starting, val_loss=starting).findings == []
    [finding] = finished(IMAGES, train_loss=crawling, val_loss=crawling).findings
    assert "raise the learning rate" in finding.message


def test_a_loss_that_levels_off_at_guessing_is_not_on_its_way():
    levelling = [0.15, 0.09, 0.073, 0.0682, 0.0681]
    [finding] = finished(IMAGES, train_loss=levelling, val_loss=levelling).findings
    assert finding.kind == "stalled"


def test_both_losses_rising_is_not_overfitting():
    held_out = {"val_loss": [0.5, 0.6, 0.9, 1.4, 2, 2.6, 3, 3.5], "val_accuracy": [0.9] * 8}
    unsteady, falling = [1, 0.4, 0.3, 0.45, 0.6, 0.33, 0.7, 0.55], np.geomspace(1, 0.01, 8)
    assert_too_high(finished(DIGITS, train_loss=unsteady, **held_out), "loss_regression")
    assert finished(DIGITS, train_loss=falling, **held_out).findings[0].kind == "overfitting"


def test_a_job_stuck_at_the_commonest_class_is_stalled():
    skewed = environment(classes=2, untrained_loss=0.69, initial_loss=0.7)
    skewed = skewed.model_copy(update={"blind_loss": 0.325, "blind_accuracy": 0.9})
    columns = {"train_loss": [0.4, 0.326, 0.326, 0.326], "val_loss": [0.326] * 4}
    [finding] = finished(skewed, **columns, val_accuracy=[0.9] * 4).findings
    assert finding.kind == "stalled" and "commonest class scores 90.0%" in finding.message


@pytest.mark.parametrize(
    ("kind", "columns"),
    [
        ("divergence", {"train_loss": [4.2, 60, 75, 50, 31, 44, 35]}),
        ("divergence", {"train_loss": [0.02, 0.01, 3, 4, 3.5]}),
        ("divergence", {"train_loss": [9e14, 3e13, 1e12], "val_accuracy": [0.5, 0.6, 0.7]}),
        ("loss_regression", {"train_loss": [4.2, 9, 7, 6.5, 6, 5.8, 5.5]}),
        ("divergence", {"train_loss": [2e10, 5e7, 4e8, 9e7]}),
        ("divergence", {"train_loss": [5e5, 400, 90, 30], "val_accuracy": [0.4, 0.35, 0.37, 0.36]}),
        ("stalled", {"train_loss": [14.5] * 5, "val_accuracy": [0.1] * 5}),
        ("stalled", {"train_loss": [7400.0] * 5}),
        (
            "stalled",
            {
                "train_loss": [5.1, 19, 2.4, 2.35, 2.34, 2.36, 2.35],
                "val_accuracy": [0.09, 0.1, 0.095, 0.1, 0.12, 0.1, 0.12],
            },
        ),
        (
            "divergence",
            {"train_loss": [3e5, 90, 4, 2, 2.4], "val_accuracy": [0.1, 0.1, 0.24, 0.2, 0.1]},
        ),
        ("loss_regression", {"train_loss": range(9, 1, -1), "val_accuracy": [0, 0.03] + [0] * 6}),
        ("stalled", {"train_loss": [90, 104, 104, 104, 104, 104]}),
        ("stalled", {"train_loss": [2.7, 1e6, 4e4, 2.4, 2.3, 2.4], "val_accuracy": [0.2] * 6}),
        (
            "loss_regression",
            {
                "train_loss": [4.9, 4.55, 4.5, 4.48, 4.605, 4.605, 4.605],
                "val_accuracy": [0.01, 0.04, 0.05, 0.05, 0.01, 0.01, 0.01],
            },
        ),
    ],
)
def test_a_log_shows_its_own_explosion(kind, columns):
    assert_too_high(log(**columns), kind)


@pytest.mark.parametrize("classes", [2, 7, 37, 196, 50_257])
def test_a_loss_that_never_moves_is_stalled_unless_it_was_resumed(classes):
    level = math.log(classes) * np.random.default_rng(0).normal(1, 0.001, 10)
    assert [finding.kind for finding in log(train_loss=level).findings] == ["stalled"]
    assert log(train_loss=level + 0.05, from_start=False).findings == []


def test_a_huge_loss_that_falls_calmly_may_be_a_squared_error():
    diagnosis = log(train_loss=[4e11, 2e11, 9e10, 5e10, 4e10])
    assert diagnosis.findings == [] and "If it is a cross-entropy" in diagnosis.notes[0]


@pytest.mark.parametrize(
    "columns",
    [
        {"train_loss": [-57.3, -57.2, -57.4, -57.3, -57.2, -57.3]},
        {"train_loss": [3.62, 3.5, 3.58, 3.52, 3.6, 3.51, 3.57, 3.53, 3.56]},
        {"train_loss": [0.72] * 6, "val_accuracy": [0.49, 0.51, 0.5, 0.52, 0.48, 0.505]},
        {"train_loss": [2.6, 0.9, 0.5, 0.47, 0.47, 0.47, 0.47], "val_accuracy": [0.94] * 7},
    ],
)
def test_a_stall_is_found_at_any_sign_noise_or_share_of_classes(columns):
    assert [finding.kind for finding in log(**columns).findings] == ["stalled"]


def test_a_level_loss_far_below_the_validation_loss_has_converged():
    assert log(train_loss=[0.02] * 6, val_loss=[0.3] * 6).findings == []
    assert log(train_loss=[0.3] * 6, val_loss=[0.3] * 6).regression


def test_a_log_stuck_at_the_commonest_class_is_stalled_and_a_converged_one_is_not():
    losses = [0.45, 0.33, 0.326, 0.325, 0.325, 0.325]
    assert log(train_loss=losses, val_accuracy=[0.9] * 6).regression
    varying = [0.9, 0.905, 0.903, 0.907, 0.904, 0.906]
    assert log(train_loss=losses, val_accuracy=varying).findings == []


def test_a_slow_start_is_left_alone_while_its_loss_falls():
    losses, accuracies = [6.93, 6.85, 6.7, 6.5, 6.2], [0.001, 0.0012, 0.001, 0.0013, 0.0012]
    assert log(train_loss=losses, val_accuracy=accuracies).findings == []
    assert log(train_loss=np.linspace(2.4, 2.28, 12), val_accuracy=[0.1] * 12).findings == []


def restarts(count):
    rates = np.concatenate([1 + np.cos(np.pi * np.arange(n) / n) for n in (10, 20, 40)])[:count]
    return rates, (0.3 + 1.5 / np.arange(1, count + 1) ** 0.7) * (1 + 0.4 * rates)


@pytest.mark.parametrize("count", [42, 45])
def test_warm_restarts_are_told_by_the_rate_or_by_earlier_recoveries(count):
    rates, losses = restarts(count)
    for diagnosis in log(rates, train_loss=losses), log(train_loss=losses):
        assert diagnosis.findings == [] and "cycle of the schedule" in diagnosis.notes[0]


def test_a_first_restart_needs_no_rate_if_the_loss_is_coming_back():
    annealed = list(0.4 + 1.6 * np.linspace(1, 0, 40) ** 2)
    assert log(train_loss=[*annealed, 0.7, 0.695, 0.688, 0.68]).findings == []
    assert log(train_loss=[*annealed, 0.7, 0.695, 0.705, 0.7]).regression


def test_a_logged_rate_decides_a_first_rise():
    losses = [2, 1.2, 0.8, 0.6, 0.5, 0.45, 0.9, 0.9, 0.9, 0.9]
    assert log([8, 7, 5, 3, 2, 1, 8, 8, 8, 8], train_loss=losses).findings == []
    assert log([8] * 10, train_loss=losses).regression
    assert log([1] * 6 + [30] * 4, train_loss=losses).regression


@pytest.mark.parametrize(
    ("accuracies", "advice"),
    [
        ([0.8, 0.85, 0.88, 0.89, 0.9, 0.91, 0.91], "would cost accuracy"),
        ([0.8, 0.85, 0.88, 0.9, 0.87, 0.86, 0.85], "Stop near epoch 4"),
        ([0.8, 0.85, 0.88, 0.87, 0.87, 0.86, 0.85], "Stop near epoch 3"),
    ],
)
def test_overfitting_never_advises_stopping_while_accuracy_rises(accuracies, advice):
    [finding] = log(
        train_loss=[0.9, 0.5, 0.3, 0.2, 0.1, 0.05, 0.02],
        val_loss=[0.8, 0.5, 0.4, 0.42, 0.5, 0.6, 0.7],
        val_accuracy=accuracies,
    ).findings
    assert advice in finding.message and ("Stop" in advice) == ("Stop" in finding.message)


def test_a_log_with_no_sign_of_learning_is_not_called_fine():
    level = [820.9, 761.8, 761.6, 763.6, 763.7, 762.1, 763.4, 762.1]
    doubted = log(train_loss=level)
    assert not doubted.regression and "since epoch 2" in doubted.unchecked["learning"]
    noisy = np.append(13.4, np.random.default_rng(0).normal(5, 1.5, 100))
    assert not log(train_loss=noisy).checked["learning"]
    for signs in (
        {"train_loss": [8209.0, *level[1:]]},
        {"train_loss": np.linspace(820, 760, 8)},
        {"train_loss": level, "val_accuracy": np.linspace(0.9, 0.91, 8)},
        {"train_loss": level, "val_accuracy": np.linspace(0.2, 0.4, 8)},
        {"train_loss": level, "val_loss": np.linspace(900, 200, 8)},
        {"train_loss": level, "from_start": False},
    ):
        assert log(**signs).checked["learning"], signs


def test_a_rare_training_loss_leaves_the_verdict_to_the_validation_loss():
    rare = [2.0, *[None] * 6, 1.0]
    assert log(train_loss=rare, val_loss=np.linspace(2, 1, 8)).checked["learning"]
    assert log(train_loss=rare, val_loss=[2, 1.5, 1, 1, 30, 40, 50, 60]).regression


def test_a_log_diverges_if_a_loss_runs_away_in_either_direction():
    numbers = np.arange(1.0, 21)
    [finding] = log(train_loss=-3e4 * numbers**2).findings
    assert finding.kind == "divergence" and "without bound" in finding.message
    assert not log(train_loss=5 - 9000 * (1 - 0.7 ** (numbers - 1))).findings  # a likelihood
    for end, kind in (5e5, "divergence"), (900, "overfitting"):
        [finding] = log(train_loss=16 / numbers, val_loss=np.geomspace(44, end, 20)).findings
        assert finding.kind == kind
