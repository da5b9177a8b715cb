"""Detects a loss that rose from its best: a regression in training, or else overfitting."""

import numpy as np

from app.findings.curves import LASTING_EPOCHS, Curves
from app.findings.series import ENOUGH_EPOCHS, Floats, Series, despike, jitter, last_stretch, median
from app.findings.wording import Unchecked, apart, figure
from optbench.schema.findings import Finding

REGULARISE = "weight decay or more data"
FALLING = "has been falling steadily since"


def _lasting_rise(values: Floats, margin: float) -> tuple[int, float, float] | None:
    """Find where a loss rose above its best by more than `margin`, and stayed there.

    Returns that index, the best loss before it and the recent loss.
    """
    if len(values) <= LASTING_EPOCHS:
        return None
    smooth = despike(values)
    lowest = int(smooth.argmin())
    reach = len(values) // 40
    best = median(smooth[max(0, lowest - reach) : lowest + reach + 1])
    # The rise itself inflates the estimate of noise, so noise may excuse at most a doubling.
    noise = min(4 * jitter(values[max(0, lowest - 10) : lowest + 10]), abs(best))
    start = last_stretch(np.minimum(smooth, values[-1]) > best + max(margin, noise))
    start = max(start, lowest + 1)
    # Two epochs will do if they undid all of the training.
    undone = values[-2:].min() > values[0] + margin
    if len(values) - start < (2 if undone else max(LASTING_EPOCHS, reach)):
        return None
    recent = values[max(start, len(values) - LASTING_EPOCHS) :]
    return start, float(values[:start].min()), median(recent)


def _least_rise(curves: Curves) -> float:
    """Return the smallest rise of the training loss that counts.

    Near zero a loss doubles and halves freely, so a rise must also undo part of the progress.
    """
    lowest = float(curves.loss.values.min())
    share = 0.035 if curves.environment else 0.05
    return max(0.2 * abs(lowest), share * (curves.start - lowest))


def loss_regression(curves: Curves) -> Finding | str | None:
    """Detect a training loss, or a log's only loss, that rose and stayed up.

    Returns a note instead if a restart of the schedule explains the rise.
    """
    loss = curves.loss
    if not loss.epochs or (not curves.from_start and curves.has_kept_accuracy):
        return None
    rise = _lasting_rise(loss.values, _least_rise(curves))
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
    if not curves.environment and _is_noise(loss.values, start):
        return None
    rose = f"The {curves.loss_name} rose in epoch {loss.epochs[start]}"
    if not curves.environment and now < curves.start and (why := _restart(curves, start, best)):
        if why == FALLING:  # a loss that leapt for any other reason may fall as well
            return Unchecked(f"{rose}, and {why}. Only the rate shows whether that was planned.")
        return f"{rose}, but {why}, so that was taken for a cycle of the schedule."
    now_text, best_text = apart(now, best)
    what = f"{rose} and stayed up: {now_text} against {best_text} at its best"
    return _regression(what, loss.epochs[start], best, now)


def date_back(finding: Finding, curves: Curves) -> None:
    """Date a fall back to guessing from where the loss began to rise, if that was earlier."""
    rise = loss_regression(curves) if finding.kind == "loss_regression" else None
    if isinstance(rise, Finding) and rise.first_epoch < finding.first_epoch:
        finding.first_epoch = rise.first_epoch
        finding.message = f"The loss began to rise in epoch {rise.first_epoch}. {finding.message}"


def fell_back(curves: Curves) -> Finding | None:
    """Detect a loss that is back at its start, however late in the run that happened."""
    values = curves.loss.values
    if len(values) < ENOUGH_EPOCHS or not curves.from_start:
        return None
    best = float(values.min())
    progress = curves.start - best
    start = last_stretch(values > best + 0.8 * progress)
    if not LASTING_EPOCHS <= start < len(values) or progress < 0.2 * abs(curves.start):
        return None
    # Single batches reach such heights by chance, and so does a loss that has spiked before.
    learnt = values[int((values < best + progress / 3).argmax()) : start]
    if len(learnt) < 2 or progress < 10 * jitter(values[:start][-40:]):
        return None
    if len(values) - start < 2 and learnt.max() > best + progress / 2:
        return None
    first, now = curves.loss.epochs[start], float(values[-1])
    now_text, best_text = apart(now, best)
    what = (
        f"The {curves.loss_name} fell back in epoch {first}: it is {now_text}, against "
        f"{best_text} at its best and {curves.start:.3g} {curves.origin}"
    )
    return _regression(what, first, best, now)


def _regression(what: str, first_epoch: int, best: float, now: float) -> Finding:
    return Finding(
        kind="loss_regression",
        first_epoch=first_epoch,
        message=f"{what}. Lower the learning rate, or let it decay.",
        evidence={"best_loss": figure(best), "recent_loss": figure(now)},
    )


def _is_noise(values: Floats, start: int) -> bool:
    """Tell whether the rise from index `start` is within the noise of a noisy log.

    A log may hold the losses of single batches, whose lowest is luck and not a level to rise from.
    """
    if start < 2 * LASTING_EPOCHS:
        return False
    if values.min() <= 0:  # so that it has logarithms
        values = values - values.min() + (np.ptp(values) or 1)
    before, since = np.log(values[:start][-max(10, start // 4) :]), np.log(values[start:])
    level = min(median(before), median(np.log(values[:start])))
    error = jitter(before) * np.sqrt(1 / len(before) + 1 / len(since))
    return bool(median(since) - level < 3.5 * error and jitter(before) > 0.15)


def _restart(curves: Curves, start: int, best: float) -> str | None:
    """Say why the rise from `start` looks like a warm restart or a cyclic rate, if it does."""
    loss = curves.loss
    if rates := curves.log and curves.log.rates:
        rate = np.interp(loss.epochs, list(rates), list(rates.values()))
        lowest = int(loss.values[:start].argmin())
        low = rate[max(0, lowest - 1) : lowest + 2].min()
        is_known_rate = rate[start:].max() <= 1.25 * rate[: lowest + 1].max()
        if is_known_rate and rate[-1] > 1.5 * low:
            return "so did the learning rate, to a level that the run has trained at before"
        return None
    smooth = despike(loss.values)
    since = smooth[start:]
    height = since.max() - best
    if recoveries := _recoveries(smooth[:start], height / 3):
        is_overdue = len(since) > 3 * max(recoveries)  # cycles commonly double in length
        if not is_overdue:
            return "it has risen like this before, and then fallen below its best"
    is_mild = since.max() < (best + curves.start) / 2
    part = max(1, len(since) // 3)
    regained = median(since[:part]) - median(since[-part:])
    # A long cycle begins level, so little is won back in its first epochs.
    expected = height / 8 * min(1.25, 2 * len(since) / start) ** 2
    noise = max(jitter(loss.values[start:]), jitter(loss.values[:start][-10:]))
    if is_mild and regained > max(expected, 3 * noise / np.sqrt(part)):
        return FALLING
    return None


def _recoveries(smooth: Floats, height: float) -> list[int]:
    """Measure how long each earlier rise of at least `height` took to reach a new best."""
    bests = np.flatnonzero(smooth <= np.minimum.accumulate(smooth))
    if len(bests) < 2:
        return []
    peaks = np.maximum.reduceat(smooth, bests)[:-1]
    lengths = np.diff(bests)
    found: list[int] = lengths[(peaks - smooth[bests[:-1]] >= height) & (lengths > 3)].tolist()
    return found


def held_out_rise(curves: Curves) -> Finding | None:
    """Detect a validation or test loss that rose and stayed up.

    That is overfitting if the training loss fell, and a regression if a job's training loss rose
    too, however unsteadily.
    """
    train, validation = curves.train, curves.held_out
    if not train.epochs or not validation.epochs:
        return None
    least = validation.values.min()  # near zero, a rise must also undo part of the progress
    margin = max(0.1 * abs(least), 0.002 * (validation.values[0] - least))
    rise = _lasting_rise(validation.values, margin)
    if rise is None:
        return None
    start, best, now = rise
    best_epoch = validation.epochs[int(validation.values[:start].argmin())]
    best_text, now_text = apart(best, now)
    rose = f"The {curves.held_out_name} rose from {best_text} to {now_text}"
    lowest, trained = float(train.values.min()), median(train.values[-LASTING_EPOCHS:])
    if curves.environment and min(trained, train.values[-1]) > lowest + _least_rise(curves):
        lowest_text, trained_text = apart(lowest, trained)
        what = f"{rose}, the training loss from {lowest_text} to {trained_text}"
        return _regression(what, validation.epochs[start], lowest, trained)
    if trained >= min(_at(train, best_epoch), curves.start):
        return None
    advice, evidence = _stopping_advice(curves.accuracy, best_epoch)
    return Finding(
        kind="overfitting",
        first_epoch=validation.epochs[start],
        message=f"{rose} while the training loss fell. {advice}",
        evidence={
            "best_epoch": best_epoch,
            "best_val_loss": figure(best),
            "recent_val_loss": figure(now),
            **evidence,
        },
    )


def _stopping_advice(accuracy: Series, best_epoch: int) -> tuple[str, dict[str, float]]:
    """Advise an overfitting run when to stop, and give the evidence for it.

    A model that grows overconfident can go on gaining accuracy while its loss rises.
    """
    stop = f"Stop near epoch {best_epoch}, or add {REGULARISE}."
    if not accuracy.epochs:
        return stop, {}
    then, top = _at(accuracy, best_epoch), int(accuracy.values.argmax())
    peak, peak_epoch = float(accuracy.values[top]), accuracy.epochs[top]
    if peak <= then or peak_epoch <= best_epoch:
        return stop, {}
    evidence = {"best_accuracy": figure(peak), "best_accuracy_epoch": peak_epoch}
    then_text, peak_text = apart(100 * then, 100 * peak)
    rose = (
        f"Accuracy kept rising after the loss's best in epoch {best_epoch}, from {then_text}% to "
        f"{peak_text}% in epoch {peak_epoch}"
    )
    if accuracy.values[-LASTING_EPOCHS:].max() < then:
        return (
            f"{rose}, and then fell. Stop near epoch {peak_epoch}, or add {REGULARISE}.",
            evidence,
        )
    return (
        f"{rose}, so ending before that would cost accuracy. If the probabilities matter, add "
        f"label smoothing, {REGULARISE}."
    ), evidence


def _at(readings: Series, epoch: int) -> float:
    """Return the last reading up to and including `epoch`."""
    return float(readings.values[max(0, sum(number <= epoch for number in readings.epochs) - 1)])
