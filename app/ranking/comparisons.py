"""Tests which of several entries differ, with one error rate for all their pairs together.

Each pair gets two t-tests, which share its part of that rate. One uses the pair's own variance. The
other adds that of the entries which score near it, as in Smyth's moderated t (2004): three seeds
say too little about a variance to pay for 153 comparisons. The parts grow as pairs are decided, as
in the step-down of Ryan, Einot, Gabriel and Welsch, so that entries far away cost a pair little.
"""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from app.ranking.statistics import Sample
from optbench.schema.measures import Interval

# Equal entries must be told apart at most 5% of the time, also when scores are not quite normal.
ALPHA = 0.04
LATER_ALPHA = 0.01  # for all later looks at a study together
# The most degrees of freedom that a pair borrows from its neighbours. With more, a noisy entry
# whose seeds happen to agree could pass for a quiet one.
BORROWED_FREEDOM = 4
NEAR_GAPS = 2  # an entry is near a pair if it lies within this many times their gap
NEAREST = 6  # this many entries always count as near
LEAST_OWN_SHARE = 0.2  # of a pair's error rate, for the test on its own variance
LEAST_T = 2  # no smaller t passes at `ALPHA`, however many seeds there are
Matrix: TypeAlias = NDArray[Any]


def alpha_of_look(look: int) -> float:
    """Share out the error rate, so that all of a study's looks, counted from 1, stay within 5%."""
    return ALPHA if look == 1 else LATER_ALPHA / (look * (look - 1))


class Comparisons:
    """Tests every pair of `samples`, each of which has two seeds or more.

    `others` is the number of further entries that share the error rate, but are not compared here.
    """

    def __init__(self, samples: Sequence[Sample], others: int = 0, alpha: float = ALPHA) -> None:
        self._others, self._alpha = others, alpha
        self._gap, variance, seeds, self._own_freedom = _gaps(samples)
        prior, neighbours = _nearby_variance(np.array([s.mean for s in samples]), variance)
        own = self._own_freedom
        borrowed = np.minimum(BORROWED_FREEDOM, (neighbours - 2) * own // 2)
        self._freedom = own + borrowed
        self._own_error = np.sqrt(variance / seeds)
        self._error = np.sqrt((own * variance + borrowed * prior) / self._freedom / seeds)
        self.differ, self._level = self._step_down()

    def interval(self, first: int, second: int) -> Interval:
        """Return the interval of `first` − `second`. It excludes zero just if they `differ`."""
        gap, margin = float(self._gap[first, second]), float(self._margins[first, second])
        return Interval(mean=gap, low=gap - margin, high=gap + margin)

    def _step_down(self) -> tuple[Matrix, Matrix]:
        """Decide pairs in rounds, and return which differ and each pair's final error rate.

        A group of g equal entries, among k undecided ones, may spend g/k of the error rate.
        """
        own = _p_values(self._gap, self._own_error, self._own_freedom, np.array(True))
        # Borrowed variance only offsets the correction for many pairs. A pair must also pass the
        # uncorrected test on its own variance.
        moderated = _p_values(self._gap, self._error, self._freedom, own < self._alpha)
        undecided = np.ones_like(own)
        while True:
            entries = max(2, np.count_nonzero(undecided.sum(1) > 1) + self._others)
            # The size of the largest group of equal entries that each pair could be in.
            group = np.maximum(2, undecided @ undecided + self._others)
            level = 2 * self._alpha / (entries * (group - 1))
            own_level = self._own_part(level)
            differ = (own < own_level) | (moderated < level - own_level)
            if not (differ * undecided).any():
                return differ, level
            undecided *= ~differ

    @cached_property
    def _margins(self) -> Matrix:
        own_level = self._own_part(self._level)
        alone = self._own_error * _critical_t(self._own_freedom, np.array(self._alpha))
        rest = np.maximum(self._level - own_level, 1e-15)
        moderated = np.maximum(alone, self._error * _critical_t(self._freedom, rest))
        own = self._own_error * _critical_t(self._own_freedom, own_level)
        return np.minimum(own, moderated)  # type: ignore[no-any-return]

    def _own_part(self, level: Matrix) -> Matrix:
        """Return the part of `level` that goes to the test on a pair's own variance.

        The last pair left gets all of it, and so is tested as if it were the only one.
        """
        return level * np.maximum(LEAST_OWN_SHARE, level / self._alpha)


def _gaps(samples: Sequence[Sample]) -> tuple[Matrix, Matrix, Matrix, Matrix]:
    """Return each pair's gap, variance on one seed, number of seeds and degrees of freedom.

    Seeds are paired. Samples that share too few are compared by Welch's method.
    """
    seeds = sorted({seed for sample in samples for seed in sample.values})
    columns = {seed: column for column, seed in enumerate(seeds)}
    ran, scores = np.zeros((2, len(samples), len(columns)))
    for row, sample in enumerate(samples):
        own = [columns[seed] for seed in sample.values]
        ran[row, own] = 1
        scores[row, own] = [value - sample.mean for value in sample.values.values()]
    means, steps = np.array([(s.mean, s.resolution) for s in samples]).reshape(-1, 2).T
    floors, sizes = steps**2 / 12, ran.sum(1)

    shared = ran @ ran.T
    is_paired = shared >= np.maximum(2, np.minimum.outer(sizes, sizes) / 2)
    shared = np.maximum(shared, 2)
    sums, squares = scores @ ran.T, scores**2 @ ran.T
    shift = (sums - sums.T) / shared
    spread = squares + squares.T - 2 * scores @ scores.T - shared * shift**2
    paired_variance = np.maximum(spread / (shared - 1), np.add.outer(floors, floors))

    errors = np.maximum((scores**2).sum(1) / (sizes - 1), floors) / sizes
    total = np.add.outer(errors, errors)
    share = np.divide(errors[:, None], total, out=np.full_like(total, 0.5), where=total > 0)
    weight = share**2 / (sizes[:, None] - 1)
    welch_seeds = 2 / np.add.outer(1 / sizes, 1 / sizes)
    return (
        np.subtract.outer(means, means) + shift * is_paired,
        np.where(is_paired, paired_variance, total * welch_seeds),
        np.where(is_paired, shared, welch_seeds),
        np.where(is_paired, shared - 1, np.maximum(1, 1 // (weight + weight.T))),
    )


def _nearby_variance(means: Matrix, variance: Matrix) -> tuple[Matrix, Matrix]:
    """Return, for each pair, the mean variance among the entries near it, and their number."""
    count, order = len(means), np.argsort(means, kind="stable")
    places, least = np.argsort(order), min(NEAREST, len(means))
    reach = NEAR_GAPS * np.abs(np.subtract.outer(means, means))
    nearest = np.clip((np.add.outer(places, places) + 1 - least) // 2, 0, count - least)
    start = np.searchsorted(means[order], np.minimum.outer(means, means) - reach, "left")
    stop = np.searchsorted(means[order], np.maximum.outer(means, means) + reach, "right")
    start, stop = np.minimum(start, nearest), np.maximum(stop, nearest + least)
    # Sums outwards from the diagonal, so that a far entry's huge variance is never subtracted.
    within = np.triu(variance[np.ix_(order, order)], 1)[::-1].cumsum(0)[::-1].cumsum(1)
    near = np.maximum(stop - start, 2)
    return within[start, stop - 1] / (near * (near - 1) / 2), near


def _p_values(gap: Matrix, error: Matrix, freedom: Matrix, wanted: Matrix) -> Matrix:
    """Compute two-sided p-values, but give 1 where they are not `wanted` or cannot matter.

    Computing all of them would take most of a large board's time.
    """
    from scipy.special import stdtr  # kept out of the service's start-up

    t = np.divide(np.abs(gap), error, out=np.where(gap, np.inf, 0), where=error > 0)
    pairs, found = np.triu(wanted & (t > LEAST_T)), np.ones_like(t)
    found[pairs] = 2 * stdtr(freedom[pairs], -t[pairs])
    return np.minimum(found, found.T)


def _critical_t(freedom: Matrix, level: Matrix) -> Matrix:
    from scipy.special import stdtrit

    # `stdtrit` is slow, so compute each distinct case once.
    distinct, places = np.unique(freedom + 1j * level, return_inverse=True)
    return -stdtrit(distinct.real, distinct.imag / 2)[places].reshape(freedom.shape)  # type: ignore[no-any-return]
