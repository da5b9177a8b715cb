import random
from itertools import permutations

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from app.ranking.comparisons import Comparisons, alpha_of_look
from app.ranking.order import BLOCK
from app.ranking.statistics import Sample
from harness.simulated_ranks import rank_entries, simulate
from harness.simulated_searches import (
    OVERSHOOTS,
    Design,
    Entry,
    ever_apart,
    simulate_searches,
)

SEEDED = settings(derandomize=True, max_examples=60, deadline=None, database=None)


def noisy(seeds, mean, salt, deviation=0.01):
    return Sample({seed: random.Random(f"{salt}{seed}").gauss(mean, deviation) for seed in seeds})


def test_two_entries_on_shared_seeds_are_compared_as_scipy_pairs_them():
    first, second = noisy(range(5), 0.9, "a"), noisy(range(6), 0.89, "b")
    paired = stats.ttest_rel(list(first.values.values()), list(second.values.values())[:5])
    gap = Comparisons([first, second]).interval(0, 1)
    assert (gap.low, gap.high) == pytest.approx(paired.confidence_interval(0.96))


def test_other_seeds_are_compared_no_more_boldly_than_welch_does():
    first, second = noisy(range(8), 0.9, "a"), noisy(range(20, 26), 0.89, "b")
    samples = list(first.values.values()), list(second.values.values())
    welch = stats.ttest_ind(*samples, equal_var=False).confidence_interval(0.96)
    gap = Comparisons([first, second]).interval(0, 1)
    assert 1 <= (gap.high - gap.low) / (welch.high - welch.low) < 1.05


def test_the_order_in_which_seeds_end_changes_no_bit():
    gaps = [
        Comparisons([noisy(seeds, 0.9, "a"), noisy(seeds, 0.89, "b")]).interval(0, 1)
        for seeds in permutations(range(5))
    ]
    assert all(gap == gaps[0] for gap in gaps)


def test_two_seeds_one_epoch_apart_prove_nothing():
    first, second = Sample({0: 43, 1: 43}, resolution=43), Sample({0: 86, 1: 86}, resolution=43)
    assert not Comparisons([first, second]).differ.any()


@pytest.mark.parametrize(
    ("entries", "seeds", "noise", "skewed"),
    [
        (3, 3, "equal", False),
        (5, 5, "equal", False),
        (18, 3, "1 to 10", True),
        (18, 3, "one at 5", True),
    ],
)
def test_identical_optimizers_are_rarely_ranked_apart(entries, seeds, noise, skewed):
    outcome = simulate(entries, seeds, studies=600, noise=noise, skewed=skewed)
    assert outcome.ranked_apart <= 0.05
    assert skewed or outcome.coverage == pytest.approx(0.95, abs=0.015)


@pytest.mark.parametrize(("entries", "seeds", "lead"), [(2, 5, 5), (18, 3, 10)])
def test_a_real_lead_is_found(entries, seeds, lead):
    assert simulate(entries, seeds, studies=300, lead=lead).first_alone >= 0.95


def test_unrelated_entries_do_not_erase_a_clear_gap():
    def found(salt):
        pair = [noisy(range(3), mean, f"{salt}{mean}") for mean in (1.0, 0.9)]
        others = [noisy(range(3), 0.7 - n / 5, f"{salt}{n}", 0.01 * 1.15**n) for n in range(16)]
        return Comparisons([*pair, *others]).differ[0, 1]

    assert sum(map(found, range(100))) >= 95


def test_a_search_for_each_seed_keeps_twins_together_where_one_search_does_not():
    pair = [Entry("rmsprop"), Entry("rmsprop", 1.25)]
    designs = (Design(seeds=10, tuning=how) for how in ("each-seed", "once"))
    each_seed, once = (simulate_searches(pair, design, 200).apart for design in designs)
    assert each_seed <= 0.05 < once


@pytest.mark.parametrize("shift", [0.01, 100])
@pytest.mark.parametrize("optimizer", OVERSHOOTS)
def test_a_twin_whose_range_is_a_hundred_times_off_ends_level(optimizer, shift):
    pair = [Entry(optimizer), Entry(optimizer, shift)]
    found = simulate_searches(pair, Design(), 200)
    assert found.apart <= 0.05 and abs(found.gap) < 0.01 and found.at_edge <= 0.01


def test_the_error_rate_holds_over_repeated_looks():
    studies = np.random.default_rng(0).normal(0.9, 0.01, (1000, 2, 20))
    unguarded, guarded = (
        np.mean([ever_apart(scores, (5, 10, 15, 20), spends) for scores in studies])
        for spends in (False, True)
    )
    assert guarded <= 0.05 < 0.08 < unguarded
    assert sum(map(alpha_of_look, range(1, 10_000))) <= 0.05


@SEEDED
@given(st.lists(st.lists(st.floats(0, 1), min_size=2, max_size=5), min_size=2, max_size=7))
def test_an_interval_excludes_zero_exactly_where_a_pair_differs(scores):
    samples = [Sample(dict(enumerate(x + n for x in own)), 1e-3) for n, own in enumerate(scores)]
    comparisons = Comparisons(samples)
    for first, second in permutations(range(len(samples)), 2):
        gap = comparisons.interval(first, second)
        assert comparisons.differ[first, second] == (not gap.low <= 0 <= gap.high)


def test_a_board_larger_than_a_block_keeps_its_ties():
    noise = random.Random(0)
    levels = [0.9] * (BLOCK + 30) + [0.5] * BLOCK
    ranking = rank_entries([[noise.gauss(level, 0.002) for _ in range(4)] for level in levels])
    assert [s.rank for s in ranking.standings()] == [1] * (BLOCK + 30) + [BLOCK + 31] * BLOCK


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
