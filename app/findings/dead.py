"""Detects a loss that exploded, stopped being finite, or ends above where it began."""

from app.findings.curves import BLOW_UP, LASTING_EPOCHS, Curves, ending, recent, scaled
from app.findings.guessing import EVEN_ACCURACY, LOW_ACCURACY
from app.findings.series import Series, last_stretch
from app.findings.wording import apart, figure
from optbench.schema.findings import Finding

STABILISE = "Lower the learning rate, add warm-up, or clip gradients with max_grad_norm."
# Above 1e6 a classifier has exploded, even if its loss is summed over an epoch; above 1e3 if its
# accuracy is also stuck.
EXPLODED_LOSS, EXPLODED_IF_STUCK = 1e6, 1e3
RUNAWAY = 100  # times a log's first loss: neither overfitting nor learning goes this far
PLUNGE = 50  # a loss that falls by this factor in a log's first rows had exploded before them


def not_finite(curves: Curves, epoch: int) -> Finding:
    """Report that the loss became NaN or infinite in `epoch`."""
    earlier = curves.train.values[: sum(number < epoch for number in curves.train.epochs)]
    return Finding(
        kind="divergence",
        first_epoch=epoch,
        message=f"The loss stopped being finite in epoch {epoch}. {STABILISE}",
        evidence={"last_finite_loss": figure(earlier[-1])} if len(earlier) else {},
    )


def exploded(curves: Curves) -> Finding | str | None:
    """Detect a loss that ends many times above its start. A string is a note that it may have."""
    loss, start = curves.loss, curves.start
    if not loss.epochs:
        return None
    if curves.start_is_measured:
        # A brief spike can raise an epoch's mean loss, so a good evaluation overrules it.
        limit = 3 * abs(start)
        is_high = loss.values[-1] > limit and not _evaluates_well(curves)
    else:
        limit = BLOW_UP * abs(start)
        lasts = start > 0 and ending(loss.values)[-LASTING_EPOCHS:].min() > limit
        is_high = loss.values[-1] > 10 * max(abs(start), 1) or (
            lasts and not curves.has_kept_accuracy
        )
        is_high = is_high and curves.is_far_above_start(loss.values[-1])
    if is_high:
        return _explosion(loss, curves.loss_name, limit, start, curves.origin)
    return (
        _exploded_on_held_out(curves)
        or _fell_without_bound(curves)
        or _exploded_before_the_log(curves)
    )


def _exploded_on_held_out(curves: Curves) -> Finding | None:
    """Detect an explosion that only the validation or test loss shows.

    A job knows the untrained model's loss, and a log may evaluate before training. Otherwise the
    rise must be far beyond what overfitting does.
    """
    held_out, train, job = curves.held_out, curves.train, curves.environment
    if not held_out.epochs or not train.epochs:
        return None
    origin = "before training"
    if job and curves.has_result:
        start, now = job.untrained_loss, held_out.values[-1]
        is_sudden = len(held_out.values) < 2 or now > scaled(held_out.values[-2], 3)
        if not is_sudden or now <= 10 * abs(start):
            return None
    elif not job and held_out.values[-LASTING_EPOCHS:].min() > RUNAWAY * max(held_out.values[0], 1):
        start, origin = held_out.values[0], f"in epoch {held_out.epochs[0]}"
    elif not job and held_out.epochs[0] < train.epochs[0] and len(held_out.epochs) > 1:
        start, now = held_out.values[0], held_out.values[1:][-LASTING_EPOCHS:].min()
        if not 0 < BLOW_UP * start < min(now, train.values[-1]):
            return None
    else:
        return None
    return _explosion(held_out, curves.held_out_name, BLOW_UP * abs(start), start, origin)


def _fell_without_bound(curves: Curves) -> Finding | None:
    """Detect a log whose loss is hugely negative, and falls faster than it did at first."""
    losses, third = curves.loss.values, len(curves.loss.values) // 3
    if curves.environment or third < 2 or losses[-1] > -RUNAWAY * max(abs(losses[0]), 10):
        return None
    if losses[-1 - third] - losses[-1] < losses[0] - losses[third]:
        return None
    return Finding(
        kind="divergence",
        first_epoch=curves.loss.epochs[last_stretch(losses < 0)],
        message=(
            f"The {curves.loss_name} falls without bound: it was {losses[0]:.3g} {curves.origin}, "
            f"and is now {losses[-1]:.3g}. Check its sign, and that the targets are in its range."
        ),
        evidence={"first_loss": figure(losses[0]), "last_loss": figure(losses[-1])},
    )


def _explosion(loss: Series, name: str, limit: float, start: float, origin: str) -> Finding:
    # An exploded loss dips now and then, so only a fall to near its start counts as a recovery.
    high = last_stretch(loss.values > min(limit, 1.5 * abs(start)))
    first, last = loss.epochs[high + int((loss.values[high:] > limit).argmax())], loss.values[-1]
    return Finding(
        kind="divergence",
        first_epoch=first,
        message=(
            f"The {name} exploded in epoch {first}: it was {start:.3g} {origin}, and is now "
            f"{last:.3g}. {STABILISE}"
        ),
        evidence={"first_loss": figure(start), "last_loss": figure(last)},
    )


def _exploded_before_the_log(curves: Curves) -> Finding | str | None:
    """Detect an explosion before a log's first row, which leaves no rise to see."""
    loss, accuracy = curves.loss, curves.accuracy.values
    if curves.environment:
        return None
    now = float(loss.values[-1])
    if not len(accuracy):
        return _exploded_without_accuracy(curves)
    is_stuck = len(accuracy) >= LASTING_EPOCHS and accuracy.max() < min(
        LOW_ACCURACY, 2 * accuracy[0]
    )
    limit = EXPLODED_IF_STUCK if is_stuck else EXPLODED_LOSS
    if now <= limit:
        return None
    return Finding(
        kind="divergence",
        first_epoch=loss.epochs[last_stretch(loss.values > limit)],
        message=(
            f"The {curves.loss_name} has exploded: it is {now:.3g}, far beyond an "
            f"untrained classifier's, with an accuracy of {accuracy[-1]:.1%}. {STABILISE}"
        ),
        evidence={"last_loss": figure(now), "last_accuracy": figure(accuracy[-1])},
    )


def _exploded_without_accuracy(curves: Curves) -> Finding | str | None:
    """Judge a log whose every loss is huge, and which has no accuracy to check it against.

    A squared error can be huge and healthy, so a huge loss that never leaps only gets a note.
    """
    loss = curves.loss
    if loss.values.min() <= EXPLODED_LOSS:
        return None
    now = float(loss.values[-1])
    if (loss.values[1:] < 3 * loss.values[:-1]).all() and now < EXPLODED_LOSS**3:
        return f"The loss is {now:.3g}. If it is a cross-entropy, the run exploded at once."
    return Finding(
        kind="divergence",
        first_epoch=loss.epochs[0],
        message=f"The {curves.loss_name} exploded at once, and is now {now:.3g}. {STABILISE}",
        evidence={"last_loss": figure(now)},
    )


def coming_down(curves: Curves) -> Finding | None:
    """Detect a log that begins just after an explosion.

    Its loss sheds nearly all of its size in the first rows, while the accuracy hardly improves.
    """
    losses, accuracy = curves.loss.values, curves.accuracy.values
    if curves.environment or min(len(losses), len(accuracy)) < LASTING_EPOCHS:
        return None
    has_plunged = losses[0] > PLUNGE * max(losses[:LASTING_EPOCHS].min(), 1)
    now = min(recent(accuracy), accuracy[-1])
    if not has_plunged or now >= min(EVEN_ACCURACY, accuracy[0] + 0.05):
        return None
    return Finding(
        kind="divergence",
        first_epoch=curves.loss.epochs[0],
        message=(
            f"The {curves.loss_name} exploded at once, to {losses[0]:.3g}. It has come down to "
            f"{losses[-1]:.3g}, but the accuracy has only gone from {accuracy[0]:.1%} to "
            f"{accuracy[-1]:.1%}. {STABILISE}"
        ),
        evidence={"first_loss": figure(losses[0]), "last_accuracy": figure(accuracy[-1])},
    )


def _evaluates_well(curves: Curves) -> bool:
    """Tell whether a job's last evaluation beat the untrained model."""
    job = curves.environment
    if not job:
        return False
    if curves.held_out.epochs:
        return bool(curves.held_out.values[-1] < scaled(job.untrained_loss, 0.9))
    return len(curves.train.epochs) == 1 and bool(curves.accuracy.values.max(initial=0) > 0.5)


def above_start(curves: Curves) -> Finding | None:
    """Detect a loss that stays above its start, even if it never fell first."""
    loss, start = curves.loss, curves.start
    if len(loss.epochs) < (1 if curves.has_result else LASTING_EPOCHS + 1):
        return None
    if curves.environment and not curves.start_is_measured:
        return None  # a penalty or a plug-in's loss may start above the theoretical value
    now = float(loss.values[-1]) if curves.has_result else recent(loss.values)
    margin = (0.15 if curves.has_result else 0.05) * abs(start)
    later = loss.values[-max(LASTING_EPOCHS, len(loss.values) // 10) :]
    if curves.has_result:
        if now <= start + margin or _evaluates_well(curves):
            return _evaluates_above_start(curves)
    elif (
        now <= start + margin
        or not curves.is_far_above_start(now)
        or (later > start).mean() < 0.8
        or curves.has_kept_accuracy
    ):
        return None
    first = loss.epochs[int((loss.values > start + margin).argmax())]
    now_text, start_text = apart(now, start)
    return Finding(
        kind="loss_regression",
        first_epoch=first,
        message=(
            f"The {curves.loss_name} is above where it began: {now_text}, against {start_text} "
            f"{curves.origin}. It first rose in epoch {first}. {STABILISE}"
        ),
        evidence={"first_loss": figure(start), "recent_loss": figure(now)},
    )


def _evaluates_above_start(curves: Curves) -> Finding | None:
    """Detect a job whose held-out loss ends no better than an untrained model's.

    Steps that are too large can leave a fair accuracy, with wildly overconfident answers.
    """
    job, held_out = curves.environment, curves.held_out
    if not job or job.blind_loss is None or not held_out.epochs:
        return None
    untrained, now = max(job.untrained_loss, job.blind_loss), float(held_out.values[-1])
    is_overfitting = curves.train.values[-1] < scaled(curves.start, 0.3)
    has_moved = curves.peak > scaled(curves.start, 1.1) or curves.train.values.min() < scaled(
        now, 0.9
    )
    if now < scaled(untrained, 0.98) or is_overfitting or not has_moved:
        return None
    now_text, untrained_text = apart(now, untrained)
    return Finding(
        kind="loss_regression",
        first_epoch=held_out.epochs[last_stretch(held_out.values >= scaled(untrained, 0.98))],
        message=(
            f"The {curves.held_out_name} ends at {now_text}, where an untrained model scores "
            f"{untrained_text}. {STABILISE}"
        ),
        evidence={"first_loss": figure(untrained), "recent_loss": figure(now)},
    )
