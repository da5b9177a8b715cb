"""From entries' samples, best first, to ranks that those which cannot be told apart share."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain

import numpy as np

from app.ranking.comparisons import ALPHA, Comparisons, Matrix
from app.ranking.statistics import Sample

BLOCK = 200  # entries are compared this many at a time, which a study never exceeds
TIE_WITNESSES = 16  # how many of a tie's best members go on to meet the next block
# An entry that fails this much more often is worse, although its scores are then too wild to test.
DECISIVE_SHARE, DECISIVE_FAILURES = 0.8, 3


def told_apart(
    samples: Sequence[Sample],
    others: int = 0,
    scores: Sequence[Sample] | None = None,
    alpha: float = ALPHA,
) -> Matrix:
    """Which pairs differ. Where `samples` are costs to a target, `scores` are of its objective."""
    shares = np.array([sample.failed_share for sample in samples])
    often = np.array([sample.failures >= DECISIVE_FAILURES for sample in samples])
    fails_more = (np.subtract.outer(shares, shares) >= DECISIVE_SHARE) & often[:, None]
    apart: Matrix = Comparisons(samples, others, alpha).differ | fails_more | fails_more.T
    apart &= np.minimum.outer(shares, shares) < 1  # or only penalties would be compared
    if scores and shares.max() > 0.5:
        # Equal entries fall on either side of a target by luck, and all misses cost the same.
        apart &= Comparisons(scores, others, alpha).differ | (
            np.maximum.outer(shares, shares) <= 0.5
        )
    return apart


def shared_ranks(
    count: int, hopeful: int, tested: Sequence[int], apart: Callable[[list[int]], Matrix]
) -> Iterator[int]:
    """As in a race (1, 1, 3), for `count` positions. The `tested` ones have two seeds or more.

    After the first `hopeful` ones come those that failed on every seed, which share one rank.
    """
    done, last_rank, hopeless = 0, 0, 0
    for position, rank in chain(_tested_ranks(tested, apart), [(count, 0)]):
        # One-seed entries between two tied ones take the same rank.
        between = [rank if rank == last_rank > 0 else own + 1 for own in range(done, position)]
        for place, own_rank in zip(range(done, count), [*between, rank], strict=False):
            hopeless = own_rank if place == hopeful else hopeless
            yield hopeless or own_rank
        done, last_rank = position + 1, rank


def _tested_ranks(
    tested: Sequence[int], apart: Callable[[list[int]], Matrix]
) -> Iterator[tuple[int, int]]:
    tie: list[int] = []
    for start in range(0, len(tested), BLOCK):
        tie = tie[:TIE_WITNESSES]
        block = [*tie, *tested[start : start + BLOCK]]
        differ, members = apart(block), list(range(len(tie)))
        for index in range(len(tie), len(block)):
            members = [index] if differ[index, members].any() else [*members, index]
            yield block[index], block[members[0]] + 1
        tie = [block[index] for index in members]
