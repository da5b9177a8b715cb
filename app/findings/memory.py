"""Memory that keeps growing."""

from collections.abc import Sequence

import numpy as np

from app.findings.finding import figure
from app.findings.series import Floats, column
from app.findings.trend import best_climb
from optbench.schema.job_results import Finding
from optbench.schema.measures import Epoch

MIB = 2**20
SMALLEST_GROWTH = 16 * MIB


def memory_growth(epochs: Sequence[Epoch]) -> Finding | None:
    """Allocators warm up, jump once and give memory back; only a leak never stops growing."""
    measured = [epoch for epoch in epochs if epoch.evidence.memory_bytes is not None]
    if len(measured) < 4:
        return None
    memory = column(epoch.evidence.memory_bytes for epoch in measured)
    # A resumed job is in another process, whose memory starts from another level.
    gains = np.where([bool(e.evidence.resumed) for e in measured[1:]], 0.0, np.diff(memory))
    used = np.append(0.0, gains.cumsum())
    kept = np.minimum.accumulate(used[::-1])[::-1]

    # The first evaluation allocates its own memory after the first reading.
    span = max(4, len(kept) - 1)
    while not _grows_throughout(kept[-span:]):
        if span <= 4:
            return None
        span = span * 4 // 5

    start, _ = best_climb(kept)
    growth = float(kept[-1] - kept[start - 1])
    per_epoch = growth / (len(kept) - start)
    return Finding(
        kind="memory_growth",
        first_epoch=measured[start].epoch,
        message=(
            f"Memory has grown by {growth / MIB:.4g} MiB since epoch {measured[start - 1].epoch}, "
            f"about {per_epoch / MIB:.3g} MiB an epoch, and is still growing. Look for a list or "
            "cache that keeps tensors from every step, or a loss stored without detach()."
        ),
        evidence={
            "growth_bytes": round(growth),
            "bytes_per_epoch": figure(per_epoch),
            "memory_bytes": round(memory[-1]),
        },
    )


def _grows_throughout(kept: Floats) -> bool:
    """Whether each third of the stretch has a fair part of a growth that matters."""
    gains = np.diff(kept[[third * (len(kept) - 1) // 3 for third in range(4)]])
    # A fragmented heap can jump a few times in a row, but not by equal amounts.
    fair = 0.25 if len(kept) > 6 else 0.6
    return bool(gains.sum() >= SMALLEST_GROWTH and gains.min() >= fair * gains.mean())
