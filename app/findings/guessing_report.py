"""Writes the finding for a run that ends by guessing, with the advice that its losses support."""

import math

import numpy as np
from pydantic import JsonValue

from app.findings.curves import LASTING_EPOCHS, Curves, best_accuracy, recent, scaled
from app.findings.dead import EXPLODED_IF_STUCK, STABILISE
from app.findings.guessing import classes_at, guessing
from app.findings.series import Series, jitter, last_stretch
from app.findings.wording import figure
from optbench.schema.findings import Finding

EITHER_WAY = (
    "The learning rate is too low to move the weights, or so high that it killed the units; "
    "try rates 10 and 100 times apart."
)


def no_better_than_guessing(curves: Curves) -> Finding | None:
    verdict = guessing(curves)
    if verdict is None:
        return None
    loss, accuracy = curves.loss, curves.accuracy
    if curves.environment and curves.held_out.epochs:
        loss = curves.held_out  # the blind model was scored on the same data
    evidence: dict[str, JsonValue] = {}
    readings = []
    if loss.epochs:
        name = curves.loss_name if loss is curves.loss else curves.held_out_name
        evidence["last_loss"] = figure(loss.values[-1])
        readings.append(f"the {name} is {loss.values[-1]:.3g}")
    if accuracy.epochs:
        evidence["last_accuracy"] = figure(accuracy.values[-1])
        readings.append(f"the accuracy is {accuracy.values[-1]:.1%}")
    longest = max(loss.epochs, accuracy.epochs, key=len)
    state = f"after epoch {longest[-1]}, {' and '.join(readings)}.{_reference(curves, evidence)}"
    if verdict == "again":
        return _fell_back(curves, loss, state, evidence)
    if curves.environment and curves.environment.own_metrics:
        what = "The model is hardly better than before training"
    elif accuracy.epochs or curves.environment or classes_at(loss.values[-1]):
        what = "The model is no better than guessing"
    else:
        what = "The loss is stuck"
    return Finding(
        kind="stalled",
        first_epoch=longest[0],
        message=f"{what}: {state} {_stall_advice(curves)}",
        evidence=evidence,
    )


def _reference(curves: Curves, evidence: dict[str, JsonValue]) -> str:
    """Say what a blind model scores on a job's data, and add that to `evidence`."""
    job = curves.environment
    if not job or job.blind_loss is None:
        return ""
    evidence["blind_loss"] = figure(job.blind_loss)
    if job.own_metrics:
        return f" Its first weights had a loss of {job.blind_loss:.3g}."
    if job.blind_accuracy is None:
        return f" Giving one answer to every input scores {job.blind_loss:.3g}."
    evidence["blind_accuracy"] = figure(job.blind_accuracy)
    return f" Always naming the commonest class scores {job.blind_accuracy:.1%}."


def _fell_back(curves: Curves, loss: Series, state: str, evidence: dict[str, JsonValue]) -> Finding:
    """Report a run that had learnt, and then fell back to guessing."""
    if curves.accuracy.epochs:
        numbers, badness = curves.accuracy.epochs, -curves.accuracy.values
        best = best_accuracy(curves.accuracy.values)
        evidence["best_accuracy"], had = figure(best), f"an accuracy of {best:.1%}"
    else:
        numbers, badness = loss
        evidence["best_loss"], had = figure(badness.min()), f"a loss of {badness.min():.3g}"
    fallen = badness >= badness[-1] - (badness[-1] - badness.min()) / 3
    first = numbers[last_stretch(fallen)]
    return Finding(
        kind="loss_regression",
        first_epoch=first,
        message=(
            f"The model had reached {had}, and fell back to guessing in epoch {first}: "
            f"{state} {STABILISE}"
        ),
        evidence=evidence,
    )


def _stall_advice(curves: Curves) -> str:
    """Choose the advice for a run that never learnt.

    A rate that is too low leaves the loss where it was, so any large movement rules that out.
    """
    losses = curves.loss.values
    if not len(losses):
        return EITHER_WAY
    start, now, peak = curves.start, recent(losses), curves.peak
    if losses.argmax() == 0:  # the first loss may be a little above guessing by chance
        was_high = peak >= start and peak > scaled(
            losses[:2].min() if curves.environment else now, 1.1
        )
    else:
        was_high = peak > min(scaled(now, 1.1), scaled(now, 1.03) + 4 * jitter(losses))
    if was_high or peak > (1.2 if curves.environment else 1.1) * start:
        earlier = f" from {start:.3g} {curves.origin}" if peak > start else ""
        return f"The {curves.loss_name} went as high as {peak:.3g}{earlier}. {STABILISE}"
    if _is_beyond_guessing(curves, now):
        return f"That loss is far above an untrained classifier's, unless it is a sum. {STABILISE}"
    if curves.is_falling and losses[-1] < scaled(start, 0.98):
        return "The loss is falling, but too slowly: raise the learning rate, or train for longer."
    if np.ptp(losses[-LASTING_EPOCHS:]) <= 0.002 * abs(now) and now < scaled(start, 0.75):
        return f"The loss fell to this level and froze, as when units die. {STABILISE}"
    is_unknown = not curves.environment and not curves.accuracy.epochs and not classes_at(now)
    if is_unknown:
        return f"{EITHER_WAY} It is no fault if the log continues a run that had converged."
    return EITHER_WAY


def _is_beyond_guessing(curves: Curves, loss: float) -> bool:
    """Tell whether a log's loss is far above what guessing would cost at its accuracy."""
    if curves.environment:
        return False
    if not curves.accuracy.epochs:
        return loss > EXPLODED_IF_STUCK
    guessing_loss = -math.log(max(recent(curves.accuracy.values), 1e-6))
    return loss > max(5, 1.5 * guessing_loss)
