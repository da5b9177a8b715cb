"""The estimators of a speed-up and of a critical batch size, where the truth is known."""

import numpy as np
import pytest

from app.ranking.speedup import Progression, speedup
from app.studies.results.swept import critical_batch_size
from harness.simulated_speedups import DESIGNS, Case, coverage
from optbench.schema.measures import Interval


@pytest.mark.parametrize("design", DESIGNS)
def test_the_interval_holds_a_known_speedup_and_is_narrow(design):
    found = coverage(Case(design, "power law", 0.005, 5, 1.4), 200)
    assert found.covered >= 0.93
    assert found.closed == 1
    assert found.width < (2.7 if design == "2 horizons" else 1.5)


def finals(steps, pace, seeds=3):
    noise = np.random.default_rng(int(100 * pace)).normal(0, 1e-4, (seeds, len(steps)))
    return Progression(steps, dict(enumerate(noise + (pace * np.array(steps)) ** -0.3)))


@pytest.mark.parametrize("seeds", [1, 3])
def test_beyond_the_baselines_runs_there_is_only_a_bound(seeds):
    baseline = finals([100, 200, 400], 1, seeds)
    assert dict(speedup(baseline, finals([200], 5, seeds), 0.04)) == pytest.approx(
        dict(Interval(low=2))
    )
    assert dict(speedup(baseline, finals([200], 0.1, seeds), 0.04)) == pytest.approx(
        dict(Interval(high=0.5))
    )


def test_steps_after_the_baselines_best_result_do_not_count_against_it():
    steps = [1, 2, 3, 4, 5, 6]
    baseline = Progression(steps, {0: [3, 2, 1, 1, 1, 1]})
    assert speedup(baseline, Progression(steps, {0: [3, 2, 1, 0.9, 0.8, 0.7]}), 0.04).mean == (
        pytest.approx(1, abs=0.01)
    )


def test_the_critical_batch_size_is_found_or_bounded():
    def fit(critical, sizes=(16, 64, 256, 1024)):
        random = np.random.default_rng(0)
        noisy = {b: 100 * (1 + critical / b) * random.lognormal(0, 0.03, 5) for b in sizes}
        return critical_batch_size({b: dict(enumerate(own)) for b, own in noisy.items()}, 0.04)

    assert 100 < fit(200).low < 200 < fit(200).high < 400
    assert dict(fit(50_000)) == pytest.approx(dict(Interval(low=1024)))
    assert fit(200, (16, 64)) == Interval()
