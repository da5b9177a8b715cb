"""Training that went wrong: divergence, a loss that rose, no progress, overfitting, overflow."""

import math
from collections.abc import Sequence

import numpy as np

from app.analysis.findings.finding import Finding, Report, figure
from app.analysis.findings.series import (
    Floats,
    Series,
    accuracy_field,
    despike,
    jitter,
    last_stretch,
    median,
    series,
)
from app.spec.epoch import Environment, Epoch

LASTING_EPOCHS = 3
STABILISE = "Lower the learning rate, add warm-up, or clip gradients with max_grad_norm."
# Loss scaling starts at 2¹⁶, halves at every skipped step, and doubles after 2,000 good ones.
SCALE_HALVINGS = 16
SCALE_GROWTH_STEPS = 2000


def learning(
    epochs: Sequence[Epoch], environment: Environment | None, diverged_at: int | None
) -> Report:
    """At most one finding on the loss, the gravest, since each would explain the next."""
    loss = series(epochs, "train_loss")
    if diverged_at is not None:
        yield _not_finite(loss, diverged_at)
    elif finding := (
        _explosion(loss)
        or _stalled(loss, series(epochs, accuracy_field(epochs)), environment)
        or _loss_regression(loss, environment)
        or _overfitting(loss, series(epochs, "val_loss"))
    ):
        yield finding
    elif len(loss.epochs) < LASTING_EPOCHS + 1:
        yield (
            f"Learning takes {LASTING_EPOCHS + 1} epochs with a training loss to judge; "
            f"this has {len(loss.epochs)}."
        )
    if finding := _overflow(epochs, environment):
        yield finding


def _not_finite(loss: Series, epoch: int) -> Finding:
    earlier = loss.values[: sum(number < epoch for number in loss.epochs)]
    return Finding(
        kind="divergence",
        first_epoch=epoch,
        message=f"The loss stopped being finite in epoch {epoch}. {STABILISE}",
        evidence={"last_finite_loss": figure(earlier[-1])} if len(earlier) else {},
    )


def _explosion(loss: Series) -> Finding | None:
    if not loss.epochs:
        return None
    first, last = loss.values[0], loss.values[-1]
    start = last_stretch(loss.values > 10 * max(abs(first), 1))
    if start == len(loss.epochs):
        return None
    return Finding(
        kind="divergence",
        first_epoch=loss.epochs[start],
        message=(
            f"The training loss exploded in epoch {loss.epochs[start]}: it began at {first:.3g} "
            f"and is now {last:.3g}. {STABILISE}"
        ),
        evidence={"first_loss": figure(first), "last_loss": figure(last)},
    )


def _stalled(loss: Series, accuracy: Series, environment: Environment | None) -> Finding | None:
    longest = max(loss.epochs, accuracy.epochs, key=len)
    if len(longest) < LASTING_EPOCHS or not _at_chance(loss.values, accuracy.values, environment):
        return None
    readings = {"loss": loss.values, "accuracy": accuracy.values}
    last = {name: figure(values[-1]) for name, values in readings.items() if len(values)}
    summary = " and ".join(f"the {name} is {value:.3g}" for name, value in last.items())
    return Finding(
        kind="stalled",
        first_epoch=longest[0],
        message=(
            f"The model never left chance: after epoch {longest[-1]}, {summary}. The learning "
            "rate is too low to move the weights, or so high that it killed the units; "
            "try rates 10 and 100 times apart."
        ),
        evidence={f"last_{name}": value for name, value in last.items()},
    )


def _at_chance(loss: Floats, accuracy: Floats, environment: Environment | None) -> bool:
    """Guessing among k classes is right one time in k, with a loss of ln k or more."""
    unmoved = not len(accuracy) or accuracy.max() - accuracy[0] < 0.02
    if environment:
        classes, untrained = environment.classes, environment.untrained_loss
    else:
        # A log does not name its classes, and a level loss may have converged: it must sit at ln k.
        guessing = bool(len(accuracy) and unmoved and accuracy.max() < 0.13)
        if not len(loss):
            return guessing
        nearest = min((2, 10, 100, 1000), key=lambda k: abs(math.log(k) - loss[-1]))
        at_chance = abs(loss[-1] / math.log(nearest) - 1) < (0.005 if nearest == 2 else 0.02)
        if not at_chance and not guessing:
            return False
        classes = nearest if at_chance else 10
        untrained = math.log(classes)
    chance = 1 / max(classes, 1)
    if len(loss) and loss.min() < 0.98 * untrained:
        return False
    if len(accuracy) and accuracy.max() < chance + min(0.05, chance):
        return True
    # Untrained weights can be luckier than chance, but then nothing moves.
    level = len(loss) > 0 and np.ptp(loss) < 0.02 * loss[0]
    return bool(unmoved and level and accuracy.max(initial=0) < chance + 0.15)


def _lasting_rise(values: Floats, margin: float) -> tuple[int, float, float] | None:
    """Where a loss left its best level for good by more than the margin, and both levels."""
    if len(values) <= LASTING_EPOCHS:
        return None
    smooth = despike(values)
    lowest = int(smooth.argmin())
    reach = len(values) // 40
    best = median(smooth[max(0, lowest - reach) : lowest + reach + 1])
    # The rise itself can pass for noise, so noise may excuse no more than a doubling.
    noise = min(4 * jitter(values[max(0, lowest - 10) : lowest + 10]), abs(best))
    start = last_stretch(np.minimum(smooth, values[-1]) > best + max(margin, noise))
    start = max(start, lowest + 1)
    # Two epochs will do if they undid all of the training.
    undone = values[-2:].min() > values[0] + margin
    if len(values) - start < (2 if undone else max(LASTING_EPOCHS, reach)):
        return None
    recent = values[max(start, len(values) - LASTING_EPOCHS) :]
    return start, float(values[:start].min()), median(recent)


def _loss_regression(loss: Series, environment: Environment | None) -> Finding | None:
    if not loss.epochs:
        return None
    # Near zero a loss doubles and halves freely, so a rise must also undo part of the progress.
    lowest = loss.values.min()
    untrained = environment.untrained_loss if environment else loss.values[0]
    margin = max(0.2 * abs(lowest), (0.035 if environment else 0.05) * (untrained - lowest))
    rise = _lasting_rise(loss.values, margin)
    if rise is None:
        return None
    start, best, now = rise
    excess = loss.values[-LASTING_EPOCHS:] - best
    if (excess[1:] < 0.85 * excess[:-1]).all():
        return None  # a spike that is dying away
    # A loss that has come back from such heights before gets time to do so again.
    earlier = loss.values[:start]
    wandered = int((earlier > np.minimum.accumulate(earlier) + (now - best) / 4).sum())
    if len(loss.values) - start < min(2 * wandered, max(10, len(loss.values) // 4)):
        return None
    return Finding(
        kind="loss_regression",
        first_epoch=loss.epochs[start],
        message=(
            f"The training loss rose in epoch {loss.epochs[start]} and stayed up: {now:.3g} "
            f"against {best:.3g} at its best. Lower the learning rate, or let it decay."
        ),
        evidence={"best_loss": figure(best), "recent_loss": figure(now)},
    )


def _overfitting(train: Series, validation: Series) -> Finding | None:
    if not train.epochs or not validation.epochs:
        return None
    rise = _lasting_rise(validation.values, 0.1 * abs(validation.values.min()))
    if rise is None:
        return None
    start, best, now = rise
    best_epoch = validation.epochs[int(validation.values[:start].argmin())]
    then = train.values[max(0, sum(number <= best_epoch for number in train.epochs) - 1)]
    if median(train.values[-LASTING_EPOCHS:]) >= then:
        return None
    return Finding(
        kind="overfitting",
        first_epoch=validation.epochs[start],
        message=(
            f"The validation loss rose from {best:.3g} to {now:.3g} while the training loss fell. "
            f"Stop near epoch {best_epoch}, or add weight decay or more data."
        ),
        evidence={
            "best_epoch": best_epoch,
            "best_val_loss": figure(best),
            "recent_val_loss": figure(now),
        },
    )


def _overflow(epochs: Sequence[Epoch], environment: Environment | None) -> Finding | None:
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
