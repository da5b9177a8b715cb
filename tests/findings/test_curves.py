"""Families of made-up curves with known answers, so that a threshold can be changed safely."""

import numpy as np
import pytest

import optbench
from app.findings import diagnose
from app.logs.posted import LoggedEpochs
from optbench.schema.findings import Diagnosis
from tests.findings.runs import environment, plain

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")


def learnt(t):
    return 0.4 + 2.2 * np.exp(-6 * t)


def last(count):
    return lambda t: np.where(np.arange(len(t)) < len(t) - count, learnt(t), 2.6)


# Each is a loss by the share of the run that has passed.
HEALTHY = {
    "exponential": learnt,
    "power law": lambda t: 3 + 7 / (1 + 60 * t) ** 0.7,
    "linear": lambda t: 2.6 - 1.5 * t,
    "steps of the rate": lambda t: learnt(t) + 0.3 * (t < 0.5) + 0.2 * (t < 0.8),
    "slow start": lambda t: 0.5 + 2.1 / (1 + np.exp(12 * t - 5)),
    "towards zero": lambda t: 2 * np.exp(-12 * t),
    "a spike that passes": lambda t: learnt(t) + 2 * (abs(t - 0.5) < 0.03),
    "through zero": lambda t: learnt(t) - 1.5,
    "negative": lambda t: learnt(t) - 3.5,
}
FAULTY = {
    "doubles": lambda t: learnt(t) * (1 + 1.5 * (t > 0.6)),
    "climbs again": lambda t: learnt(t) + 3 * (t - 0.5).clip(0),
    "explodes": lambda t: learnt(t) * 1e4 ** (t - 0.4).clip(0),
    "never moves": lambda t: np.full_like(t, np.log(10)),
    "only rises": lambda t: 1 + t,
    "falls back for three": last(3),
    "falls back for two": last(2),
    "falls back at the very end": last(1),
    "negative, and falls back": lambda t: last(3)(t) - 3.5,
}


@pytest.mark.parametrize("measure", ["train_loss", "val_loss"])
@pytest.mark.parametrize("name", HEALTHY | FAULTY)
def test_a_curve_is_judged_alike_at_any_length_and_noise(name, measure):
    random, wrong = np.random.default_rng(0), []
    for count in 12, 40, 300:
        for noise in 0, 0.002, 0.01 if name == "never moves" else 0.03:
            losses = (HEALTHY | FAULTY)[name](np.linspace(0, 1, count))
            log = optbench.diagnose({measure: losses * random.lognormal(0, noise, count)})
            if log.regression != (name in FAULTY) or not log.checked["learning"]:
                wrong.append((count, noise))
    assert not wrong


@pytest.mark.parametrize(("end", "is_flagged"), [(-3.0, False), (-1.0, True)])
def test_a_job_with_a_negative_loss_is_compared_with_guessing(end, is_flagged):
    losses = np.linspace(-1, end, 6)
    known = environment(initial_loss=-1.0, untrained_loss=-1.0, blind_loss=-1.0)
    found = diagnose(plain(train_loss=losses, val_loss=losses), environment=known, ended=True)
    assert found.regression == is_flagged


STEPS = np.arange(1, 1501)
DENSE_AT_FIRST = np.array([*range(10), *range(500, 6001, 500)])
CLOCKS = {
    "dense at first": (DENSE_AT_FIRST, lambda total: total.round(3)),
    "dense at the end": (np.array([*range(0, 2000, 125), *range(2000, 2100, 5)]), lambda t: t),
    "restarts after warming up": (STEPS, lambda t: np.where(STEPS <= 10, t + 9, t - t[9])),
    "whole seconds, with ties": (STEPS, np.floor),
    "tenths of minutes": (DENSE_AT_FIRST, lambda total: (total / 6).round() * 6),
}


@pytest.mark.parametrize("factor", [1, 3])
@pytest.mark.parametrize("name", CLOCKS)
def test_totals_are_judged_for_each_step(name, factor):
    steps, clock = CLOCKS[name]
    total = 0.13 * (steps + (factor - 1) * (steps - steps[-1] / 2).clip(0))
    log = optbench.diagnose(
        {"step": steps, "loss": learnt(steps / steps[-1]), "time": clock(total)}
    )
    ratios = [finding.evidence["ratio"] for finding in log.findings]
    assert log.checked["speed"] and ratios == [pytest.approx(3, rel=0.15)] * (factor > 1)


def test_times_that_may_be_totals_or_a_slowdown_are_not_checked():
    log = {"loss": learnt(np.linspace(0, 1, 100)), "time": np.arange(10, 210, 2)}
    unclear = optbench.diagnose(log)
    assert not unclear.judged and not unclear.regression and "--times" in unclear.unchecked["speed"]
    assert optbench.diagnose(log, times="total").checked["speed"]
    [finding] = optbench.diagnose(log, times="each").findings
    assert finding.evidence["ratio"] == pytest.approx(20.8, rel=0.02)
    assert optbench.diagnose({"elapsed": np.arange(30, 90, 3)}).regression


def test_a_diverged_seed_is_found_among_healthy_ones():
    rows = [
        {"seed": seed, "epoch": n, "loss": np.nan if seed == 0 and n > 5 else 3 / n}
        for n in range(1, 9)
        for seed in range(3)
    ]
    [finding] = optbench.diagnose(rows).findings
    assert finding.kind == "divergence" and "(seed 0)" in finding.message


def test_a_diverged_run_is_found_among_posted_epochs():
    def run(last):
        return [{"epoch": n, "train_loss": 3 / n if n <= last else None} for n in range(1, 9)]

    [finding] = LoggedEpochs(epochs=run(5) + run(8)).diagnose().findings
    assert finding.kind == "divergence" and finding.message.startswith("Run 1 of 2")
    with pytest.raises(ValueError, match="over 200 runs"):
        LoggedEpochs(epochs=run(8) * 201)


def test_a_loss_that_doubles_and_goes_on_falling_does_not_pass():
    epochs = np.arange(1, 31)
    losses = (0.3 + 4 / (2 + epochs)) * (1 + (epochs > 20))
    log = optbench.diagnose({"val_loss": losses})
    assert not log.judged and "rose in epoch 21" in log.unchecked["learning"]
    assert optbench.diagnose({"val_loss": losses, "lr": [0.1] * 30}).regression


def test_a_loss_that_is_rounded_to_zero_is_finite():
    assert not optbench.diagnose({"loss": (0.27 * 0.78 ** np.arange(25)).round(2)}).findings


def test_a_diagnosis_that_was_stored_without_checked_gains_it():
    note = "Speed takes 5 timed epochs to judge; there are 1."
    stored = Diagnosis(findings=[], regression=False, judged=True, notes=[note])
    assert (stored.checked, stored.unchecked) == (
        {"learning": True, "speed": False},
        {"speed": note},
    )
