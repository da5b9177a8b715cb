"""Training that went wrong: the order in which its faults are looked for, and fp16's overflow."""

from collections.abc import Sequence

import numpy as np

from app.findings import dead, rises
from app.findings.curves import LASTING_EPOCHS, Curves
from app.findings.finding import Report
from app.findings.guessing_report import no_better_than_guessing
from app.findings.series import last_stretch
from optbench.schema.job_results import Environment, Finding
from optbench.schema.measures import Epoch

# Loss scaling starts at 2¹⁶, halves at every skipped step, and doubles after 2,000 good ones.
SCALE_HALVINGS = 16
SCALE_GROWTH_STEPS = 2000
GRAVEST_FIRST = (
    dead.exploded,
    no_better_than_guessing,
    dead.coming_down,
    rises.loss_regression,
    dead.above_start,
    rises.held_out_rise,
)


def learning(curves: Curves, diverged_at: int | None) -> Report:
    """At most one finding on the loss, the gravest, since each would explain the next."""
    if diverged_at is not None:
        yield dead.not_finite(curves, diverged_at)
        return
    for detect in GRAVEST_FIRST:
        if found := detect(curves):
            yield found
            if isinstance(found, Finding):
                return
    if len(curves.train.epochs) <= LASTING_EPOCHS:
        yield (
            f"Learning takes {LASTING_EPOCHS + 1} epochs with a training loss to judge; "
            f"this has {len(curves.train.epochs)}."
        )


def overflow(epochs: Sequence[Epoch], environment: Environment | None) -> Finding | None:
    """More skipped steps than finding and probing the loss scale explains, and no end to them."""
    counted = [epoch for epoch in epochs if epoch.evidence.skipped_steps is not None]
    usual_steps = environment.steps_per_epoch if environment else 0
    skips = [epoch.evidence.skipped_steps or 0 for epoch in counted]
    steps = [epoch.evidence.steps or usual_steps for epoch in counted]
    if sum(skips) <= SCALE_HALVINGS + 2 * sum(steps) / SCALE_GROWTH_STEPS:
        return None
    skipping = np.array([skipped > 0.01 * of for skipped, of in zip(skips, steps, strict=True)])
    start = last_stretch(skipping)
    if len(counted) - start < 2 and not 0 < steps[-1] < 2 * skips[-1]:
        return None
    skipped, first = sum(skips[start:]), counted[start].epoch
    return Finding(
        kind="overflow",
        first_epoch=first,
        message=(
            f"fp16 has skipped {skipped} steps from epoch {first} on, because the gradients keep "
            "overflowing as the loss scale falls. Use bf16, or lower the learning rate."
        ),
        evidence={"skipped_steps": skipped, "steps": sum(steps[start:]) or None},
    )
