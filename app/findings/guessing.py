"""Detects a run that ends no better than a model that ignores its input.

A job measures what such a "blind" model scores. In a log it must be recognised by the signs of
guessing: a loss of ln k for k classes, an accuracy that repeats to the last digit because every
answer is the same, or a loss that never moves.
"""

import math
from typing import Literal

import numpy as np

from app.findings.curves import (
    BLOW_UP,
    LASTING_EPOCHS,
    Curves,
    best_accuracy,
    ending,
    recent,
    scaled,
)
from app.findings.series import Floats, despike, jitter, median
from optbench.schema.job_results import Environment

Guessing = Literal["throughout", "again"]  # "again" means that it had learnt, and fell back

LOW_ACCURACY = 0.25  # below this, an accuracy that never improves is proof enough of guessing
EVEN_ACCURACY = 0.6  # up to this, an accuracy may be a guess between two classes
USUAL_CLASSES = (10, 100, 200, 1000)
PATIENCE = 3  # a slow job must be on course to beat guessing in this many times its epochs
LEVEL_EPOCHS = 5  # it takes this many epochs to call a loss stuck, unless it is at ln k


def guessing(curves: Curves) -> Guessing | None:
    """Tell whether the run ends by guessing, and if so whether it had learnt before."""
    if curves.environment:
        return _by_blind_scores(curves, curves.environment)
    if len(curves.accuracy.epochs) >= LASTING_EPOCHS:
        return _by_accuracy(curves) or _never_recovered(curves)
    if len(curves.loss.epochs) >= LASTING_EPOCHS:
        return _by_loss(curves) or _never_recovered(curves)
    return None


def _by_blind_scores(curves: Curves, job: Environment) -> Guessing | None:
    """Compare a job's last evaluations with the scores that it measured for a blind model."""
    train, accuracy = curves.train.values, curves.accuracy.values
    losses = curves.held_out.values if curves.held_out.epochs else train
    count = max(len(losses), len(accuracy))
    if count < (1 if curves.has_result else LASTING_EPOCHS):
        return None
    blind_loss = job.untrained_loss if job.blind_loss is None else job.blind_loss
    chance = job.blind_accuracy or 1 / max(job.classes, 1)
    luck = min(0.05, chance, (1 - chance) / 10)
    # Only a finished job's last evaluation is its result; a running one's may be a spike.
    last = slice(-1 if curves.has_result else -LASTING_EPOCHS, None)
    if len(losses) and losses[last].min() < scaled(blind_loss, 0.98):
        return None
    if len(accuracy):
        # Untrained weights can be luckier than chance, but then the accuracy does not move.
        unmoved = len(losses) and (curves.has_result or accuracy[-1] - accuracy[0] < luck)
        if accuracy[last].max() >= chance + (3 * luck if unmoved else luck):
            return None
        learnt = accuracy.max() >= max(chance + 3 * luck, accuracy[-1] + 3 * luck)
    else:
        learnt = losses.min() < scaled(blind_loss, 0.9)
    fits_its_data = len(train) and train[-1] < scaled(min(blind_loss, curves.start), 0.9)
    if learnt:
        # Memorising raises the held-out loss by degrees. A collapse does it at once.
        is_gradual = not len(accuracy) and len(losses) > 1 and losses[-2] > scaled(blind_loss, 0.9)
        return None if fits_its_data and is_gradual else "again"
    # It is memorising, unless the run is so short that its last steps may have ruined it.
    if fits_its_data:
        return "throughout" if count < LASTING_EPOCHS else None
    return None if _is_starting_slowly(curves, job, losses, blind_loss) else "throughout"


def _is_starting_slowly(curves: Curves, job: Environment, losses: Floats, blind: float) -> bool:
    """Tell whether a job that has not beaten guessing yet is only slow to start.

    Its loss must be falling. If it has finished, the loss must also be falling fast enough to beat
    guessing in `PATIENCE` times as many epochs.
    """
    train = curves.train.values
    if not len(train) or curves.peak > scaled(curves.start, 1.01 if curves.has_result else 1.1):
        return False
    if len(losses) < LASTING_EPOCHS:
        is_falling = losses[-1] < scaled(min(curves.start, train[-1]), 0.98)
    else:
        is_falling = train[-1] < scaled(curves.start, 0.98) and curves.is_falling
    if not is_falling or not curves.has_result:
        return bool(is_falling)
    later = losses[(len(losses) - 1) // 2 :] if len(losses) > 1 else np.append(train, losses)
    # Take the slower pace of the two spans, as the fall may be levelling off.
    spans = len(later) - 1, len(later) // 2
    pace = min((later[-1 - span] - later[-1]) / span for span in spans)
    is_on_course = losses[-1] - PATIENCE * len(losses) * pace < scaled(blind, 0.98)
    return bool(is_on_course and losses[-1] < scaled(job.untrained_loss, 0.98))


def _by_accuracy(curves: Curves) -> Guessing | None:
    """Recognise guessing in a log that has an accuracy."""
    accuracy, losses = curves.accuracy.values, curves.loss.values
    now, first, loss = recent(accuracy), float(accuracy[0]), recent(losses)
    repeats = _repeats(accuracy) and _fits_one_answer(loss, now)
    even_odds = classes_at(loss) and abs(now * math.exp(loss) - 1) < 0.25
    if best_accuracy(accuracy) > now + min(0.15, now + 0.01):
        # An accuracy that was always low may be noise, which a loss that fell far overrules.
        has_learnt = best_accuracy(accuracy) < LOW_ACCURACY and loss < scaled(curves.start, 0.7)
        is_low = now < LOW_ACCURACY and now <= _barely_above(first) and not has_learnt
        lasts = ending(accuracy)[-LASTING_EPOCHS:].max() < (best_accuracy(accuracy) + now) / 2
        if lasts and (is_low or repeats or even_odds):
            return "again"
    if accuracy.max() > 0.01 and not accuracy[-max(LEVEL_EPOCHS, len(accuracy) // 4) :].any():
        return "again"  # as when an object detector stops finding anything
    if _is_worse_than_any_guess(curves):
        return "throughout"
    if curves.is_falling:
        return None
    early = float(accuracy[: max(LASTING_EPOCHS, len(accuracy) // 10)].max())
    fell_far = len(losses) > 1 and loss < 0.6 * losses[1] and curves.peak < BLOW_UP * curves.start
    stuck = (now < LOW_ACCURACY and now <= _barely_above(first)) or (
        now <= _barely_above(early)
        and (
            even_odds
            or (repeats and curves.from_start and not fell_far)
            or (now <= EVEN_ACCURACY and _never_moves(curves))
        )
    )
    return (
        "throughout"
        if stuck or _always_one_answer(curves) or _switches_between_classes(curves)
        else None
    )


def _switches_between_classes(curves: Curves) -> bool:
    """Tell whether a low accuracy only moves between the shares of the classes.

    The loss of such guesses is near −ln(accuracy). A model that has some skill on a hard task, and
    is right as rarely, has a higher one.
    """
    accuracy = curves.accuracy.values
    if len(accuracy) < LEVEL_EPOCHS or not accuracy.max() < min(LOW_ACCURACY, 1.5 * accuracy[0]):
        return False
    excess = recent(curves.loss.values) + math.log(max(median(accuracy), 1e-9))
    return abs(excess) < 0.15


def _always_one_answer(curves: Curves) -> bool:
    """Tell whether the accuracy is the same in every row, with a loss that roughly fits that."""
    accuracy = curves.accuracy.values
    if len(accuracy) < LEVEL_EPOCHS or np.ptp(accuracy) > 1e-4 or not curves.from_start:
        return False
    return _fits_one_answer(recent(curves.loss.values), accuracy[0], slack=0.1, classes=1000)


def _is_worse_than_any_guess(curves: Curves) -> bool:
    """Tell whether a low accuracy goes with a loss as high as guessing costs, or far higher.

    If such a loss falls, it is only coming down from an explosion before the log's first row.
    """
    accuracy = curves.accuracy.values
    if len(accuracy) < 10 or best_accuracy(accuracy) >= LOW_ACCURACY:
        return False
    early, now = median(accuracy[: len(accuracy) // 4]), recent(accuracy)
    if not 0 < now <= 2 * early or curves.peak < 1.5 * -math.log(now):
        return False
    is_constant = now <= _barely_above(early) and _repeats(accuracy)
    return bool(recent(curves.loss.values) > (0.98 if is_constant else 4) * -math.log(now))


def _barely_above(accuracy: float) -> float:
    return accuracy + min(0.02, accuracy / 2)


def _repeats(accuracy: Floats) -> bool:
    """Tell whether many of the last accuracies are equal."""
    last = accuracy[-max(LASTING_EPOCHS, min(len(accuracy) // 4, 20)) :]
    _, counts = np.unique(last.round(4), return_counts=True)
    if last[-1] > EVEN_ACCURACY:  # a good model repeats too, by chance, so require more
        return bool(counts.max() >= 0.9 * len(last))
    return bool(counts.max() >= max(min(LASTING_EPOCHS, len(last) - 1), len(last) / 3))


def _fits_one_answer(loss: float, share: float, slack: float = 0.03, classes: int = 10) -> bool:
    """Tell whether always naming a class with this share of the examples could cost this loss."""
    if math.isnan(loss) or not 0 < share < 1:
        return 0 < share <= EVEN_ACCURACY
    two_classes = -share * math.log(share) - (1 - share) * math.log(1 - share)
    many_classes = two_classes + (1 - share) * math.log(classes)
    return loss >= (1 - slack) * two_classes and (share <= EVEN_ACCURACY or loss <= many_classes)


def classes_at(loss: float) -> int | None:
    """Return the number of classes k for which this loss is ln k, if there is one.

    The logarithms of large k lie so close together that only the usual counts are accepted.
    """
    if not 0.5 < loss < 10:
        return None
    for classes in USUAL_CLASSES:
        if abs(loss - math.log(classes)) < 0.015:
            return classes
    classes = round(math.exp(loss))
    return classes if classes <= 50 and abs(loss - math.log(classes)) < 0.003 else None


def _by_loss(curves: Curves) -> Guessing | None:
    """Recognise guessing in a log from its loss alone."""
    losses = curves.loss.values
    now, third = recent(losses), max(1, len(losses) // 3)
    if classes_at(now) and np.ptp(ending(losses)) < 0.005 * now:
        if despike(losses).min() < 0.98 * now:
            return "again"
        if not curves.is_falling and np.ptp(losses[third:]) < 0.02 * now:
            return "throughout"
    return "throughout" if _hovers_at_chance(losses) or _never_moves(curves) else None


def _never_moves(curves: Curves) -> bool:
    """Tell whether the loss has stayed where it began, to within its noise."""
    losses, held_out = curves.loss.values, curves.held_out.values
    if len(losses) < LASTING_EPOCHS or curves.is_falling:
        return False
    now, third = recent(losses), len(losses) // 3
    if not (at_chance := classes_at(now)):
        # Away from ln k, a level loss is healthy if the run had converged before it was resumed.
        from_start = curves.log and curves.log.from_start and len(losses) >= LEVEL_EPOCHS
        fits_its_data = len(held_out) and held_out.min() > scaled(now, 1.3)
        if not from_start or fits_its_data or now == 0:
            return False
    if np.ptp(losses[1:]) < 0.002 * abs(now) and losses[0] - now < abs(now):
        return True
    has_learnt = len(held_out) > 1 and held_out[0] - held_out[1:].min() > 0.05 * abs(held_out[0])
    if has_learnt and not at_chance:
        return False
    least, noise = 0.01 * abs(now), min(jitter(losses[1:]), 0.02 * abs(now))
    drift = abs(median(losses[:third]) - median(losses[-third:]))
    return bool(drift < max(least, noise) and losses[0] - now < max(least, 2.5 * noise))


def _hovers_at_chance(losses: Floats) -> bool:
    """Tell whether noisy losses, such as those of single batches, average ln k throughout."""
    if len(losses) < 10:
        return False
    halves = np.array_split(losses[len(losses) // 5 :], 2)
    error = 2.5 * jitter(losses) / math.sqrt(len(halves[1]))
    return any(
        error < 0.06 * chance and all(abs(half.mean() - chance) < error for half in halves)
        for chance in map(math.log, (2, *USUAL_CLASSES))
    ) and bool(median(losses[: len(losses) // 5]) < 1.1 * halves[0].mean())


def _never_recovered(curves: Curves) -> Guessing | None:
    """Detect a long explosion, after which the loss levelled off not far below its start."""
    losses, accuracy = curves.loss.values, curves.accuracy.values
    if not curves.start > 0 or (losses > BLOW_UP * curves.start).sum() < LASTING_EPOCHS:
        return None
    if recent(accuracy) >= LOW_ACCURACY or not curves.is_far_above_start(curves.peak):
        return None
    last = losses[-max(LASTING_EPOCHS, len(losses) // 10) :]
    is_level = median(last[: len(last) // 2]) < 1.02 * recent(losses)
    return "throughout" if is_level and recent(losses) > 0.6 * curves.start else None
