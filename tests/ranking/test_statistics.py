import random

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from app.analysis.ranking.statistics import Sample, difference
from benchmarks.ranking_simulation import rank_entries, simulate

SEEDED = settings(derandomize=True, max_examples=60, deadline=None, database=None)


def noisy(seeds, mean, salt):
    return Sample({seed: random.Random(f"{salt}{seed}").gauss(mean, 0.01) for seed in seeds})


def test_shared_seeds_are_compared_as_scipy_pairs_them():
    first, second = noisy(range(5), 0.9, "a"), noisy(range(5), 0.89, "b")
    paired = stats.ttest_rel(list(first.values.values()), list(second.values.values()))
    gap = difference(first, second, comparisons=10)
    assert (gap.low, gap.high) == pytest.approx(paired.confidence_interval(1 - 0.04 / 10))


def test_other_seeds_are_compared_no_more_boldly_than_welch_does():
    first, second = noisy(range(8), 0.9, "a"), noisy(range(20, 26), 0.89, "b")
    samples = list(first.values.values()), list(second.values.values())
    welch = stats.ttest_ind(*samples, equal_var=False).confidence_interval(0.96)
    gap = difference(first, second, comparisons=1)
    assert 1 <= (gap.high - gap.low) / (welch.high - welch.low) < 1.05


def test_two_seeds_one_epoch_apart_prove_nothing():
    first, second = Sample({0: 43, 1: 43}, resolution=43), Sample({0: 86, 1: 86}, resolution=43)
    assert not difference(first, second, comparisons=1).excludes_zero()


@pytest.mark.parametrize(("entries", "seeds"), [(3, 3), (5, 5)])
def test_identical_optimizers_are_rarely_ranked_apart(entries, seeds):
    outcome = simulate(entries, seeds, studies=1000)
    assert outcome.ranked_apart <= 0.05
    assert outcome.coverage == pytest.approx(0.95, abs=0.015)
    assert outcome.pair_coverage >= 0.95


def test_a_real_difference_is_found():
    assert simulate(2, 5, studies=200, lead=0.01).ranked_apart > 0.9


@SEEDED
@given(st.lists(st.lists(st.floats(0, 1), min_size=1, max_size=4), max_size=8), st.data())
def test_ranks_never_fall_and_paging_does_not_change_them(accuracies, data):
    ranking = rank_entries(accuracies)
    standings = ranking.standings()
    ranks = [standing.rank for standing in standings]
    assert ranks == sorted(ranks) and all(rank <= place for place, rank in enumerate(ranks, 1))
    start = data.draw(st.integers(0, 8))
    stop = start + data.draw(st.integers(1, 4))
    assert ranking.standings(start, stop) == standings[start:stop]
