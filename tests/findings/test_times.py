"""Slowdowns from epoch times alone."""

import json
from pathlib import Path

import numpy as np
import pytest

from app.findings import diagnose
from app.findings.series import best_climb
from tests.findings.runs import kinds, only, plain

RECORDED = Path(__file__).parents[2] / "harness/data/epoch-seconds.json"


def test_a_gross_slowdown_is_flagged_in_five_epochs():
    diagnosis = diagnose(plain(seconds=[7, 7, 9, 19, 34]))
    [finding] = diagnosis.findings
    assert (finding.kind, finding.blame, finding.first_epoch) == ("slowdown", "run", 3)
    assert (finding.phase, finding.cause) == (None, "unknown")
    assert diagnosis.regression and diagnosis.judged


@pytest.mark.parametrize(
    "seconds",
    [
        [7, 19, 34],
        [7, 9, 19, 34],
        [60, 7, 7, 9, 19, 34],
        [1, 1, 1, 2, 10, 100],
        [7] * 30 + [19, 34],
        [1.0] * 9_950 + [1.5] * 50,
        [1.0] * 5 + [1.4] * 95,
        [1, 1, 9, 1, 1, 1.4, 1.4, 9, 1.4, 1.4],
    ],
)
def test_lasting_rises_are_flagged(seconds):
    assert kinds(plain(seconds=seconds)) == ["slowdown"]


@pytest.mark.parametrize(
    "seconds",
    [
        [3] * 10,
        [30, 3, 3, 3, 3],
        [3, 3, 30, 3, 3],
        [3, 3, 3, 3, 30],
        [3, 3, 3, 3.25, 30],
        [3] * 8 + [9] * 4 + [3] * 8,
        [3] * 18 + [4, 4],
        [3, 3, 3, 3, 2, 2, 3, 3, 3, 3],
        [3, 6] * 10,
        [3] * 10 + [3.3] * 10,
        [9, 8, 7, 6, 5, 4],
    ],
)
def test_cold_starts_spikes_bursts_and_drift_are_not(seconds):
    diagnosis = diagnose(plain(seconds=seconds))
    assert diagnosis.findings == [] and diagnosis.judged


@pytest.mark.parametrize("count", [0, 1, 2, 3, 4])
def test_too_few_epochs_are_not_passed_as_healthy(count):
    diagnosis = diagnose(plain(seconds=[1.0] * count))
    assert not diagnosis.judged and not diagnosis.regression
    assert any("5 timed epochs" in note for note in diagnosis.notes)


def test_a_step_and_a_ramp_are_dated_and_measured():
    sudden = only(plain(seconds=[2.0] * 12 + [3.0] * 8))
    assert (sudden.first_epoch, sudden.evidence["shape"]) == (13, "sudden")
    assert sudden.evidence["ratio"] == 1.5 and "50% longer" in sudden.message
    gradual = only(plain(seconds=[2.0] * 10 + [2 * 1.05**i for i in range(1, 11)]))
    assert (gradual.first_epoch, gradual.evidence["shape"]) == (11, "gradual")


def test_untimed_epochs_keep_the_numbering():
    assert only(plain(seconds=[1, None, 1, 0, 1, 2, 2, None, 2])).first_epoch == 6


def test_the_fast_fit_is_the_least_squares_fit():
    random = np.random.default_rng(0)
    for _ in range(20):
        values = random.normal(size=7).cumsum()
        fits = {
            (start, length): np.corrcoef(((np.arange(7) - start + 1) / length).clip(0, 1), values)
            for start in range(1, 7)
            for length in range(1, 8 - start)
        }
        assert best_climb(values) == max(fits, key=lambda climb: fits[climb][0, 1])


@pytest.mark.parametrize("length", [5, 10, 20])
def test_rates_on_recorded_runs(length):
    healthy = np.array(json.loads(RECORDED.read_text())).reshape(-1, length)
    progress = np.linspace(0, 1, length)

    def flagged(factors):
        return np.mean([diagnose(plain(seconds=run * factors)).regression for run in healthy])

    assert flagged(1) <= 0.06
    assert flagged(1 + 0.3 * progress) >= 0.9
    assert flagged(1 + 0.3 * (progress > 0.5)) >= 0.9


@pytest.mark.parametrize(
    "seconds",
    [
        [54, 31, 23, 34, 37],
        [1, 3, 1, 1, 4, 1, 30, 9, 60, 12, 40, 90, 15, 70, 80],
        [287, 206] + [279, 274, 269, 161, 271, 273, 211] * 12,
    ],
)
def test_irregular_times_are_not_checked(seconds):
    diagnosis = diagnose(plain(seconds=seconds))
    assert not diagnosis.findings and "too irregular" in diagnosis.unchecked["speed"]


def test_a_long_run_that_ends_faster_than_it_began_has_not_slowed():
    assert kinds(plain(seconds=[154, 178] + [183] * 990 + [91] * 8)) == []
