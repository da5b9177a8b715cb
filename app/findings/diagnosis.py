"""Runs every detector over a run. The two small ones, for fp16 and for memory, are here too."""

from collections.abc import Sequence

import numpy as np

from app.findings import dead, rises
from app.findings.baseline import Baseline, compare
from app.findings.curves import LASTING_EPOCHS, Curves, LogFacts, recent, scaled
from app.findings.guessing import EVEN_ACCURACY
from app.findings.guessing_report import no_better_than_guessing
from app.findings.series import (
    ENOUGH_EPOCHS,
    Floats,
    best_climb,
    column,
    jitter,
    last_stretch,
    median,
)
from app.findings.slowdown import slowdown
from app.findings.wording import Report, Unchecked, figure
from optbench.schema.findings import Aspect, Diagnosis, Finding
from optbench.schema.job import JobSpec
from optbench.schema.job_results import Environment
from optbench.schema.measures import Epoch

SHARED_NOTE = Unchecked("Speed was not judged: the trial shared its GPU with others.")
# Loss scaling starts at 2¹⁶, halves at every skipped step, and doubles after 2,000 good ones.
SCALE_HALVINGS = 16
SCALE_GROWTH_STEPS = 2000
GRAVEST_FIRST = (
    dead.exploded,
    no_better_than_guessing,
    dead.coming_down,
    rises.loss_regression,
    rises.fell_back,
    dead.above_start,
    rises.held_out_rise,
)
PLAIN_FALL = 2 / 3  # of the first loss: this much shows learning, however soon it came
MIB = 2**20
SMALLEST_GROWTH = 16 * MIB  # less growth of memory than this is not called a leak


def diagnose(
    epochs: Sequence[Epoch],
    *,
    environment: Environment | None = None,
    diverged: bool = False,
    ended: bool = False,
    spec: JobSpec | None = None,
    baselines: Sequence[Baseline] = (),
    log: LogFacts | None = None,
) -> Diagnosis:
    """Judge a running job, a finished one, or a log from elsewhere. Epochs must be in order.

    A job has `ended` if it ran all its epochs, so that its last evaluation is its result.
    """
    curves = Curves(epochs, environment, log, ended)
    log, leak = log or LogFacts(), memory_growth(epochs)
    shared = environment is not None and environment.launch == "shared"
    speed = [SHARED_NOTE] if shared else slowdown(epochs, leak is not None, log.time_resolution)
    reports: dict[Aspect, list[Finding | str]] = {
        "learning": list(learning(curves, _first_without_loss(epochs) if diverged else None)),
        "speed": list(speed),
    }
    unchecked: dict[Aspect, str] = {}
    for aspect, own in reports.items():
        if aspect in log.doubts:  # it explains any lack of epochs
            own[:] = [Unchecked(log.doubts[aspect]), *(i for i in own if type(i) is not Unchecked)]
        reasons = [str(item) for item in own if isinstance(item, Unchecked)]
        if reasons and not any(map(_is_regression, own)):
            unchecked[aspect] = reasons[0]
    report = [
        *reports["learning"],
        overflow(epochs, environment),
        *reports["speed"],
        leak,
        *compare(epochs, environment, spec, baselines),
        *(environment.notes if environment else []),
    ]
    regression = any(map(_is_regression, report))
    # A log may simply lack losses or times. Then the other aspect alone decides whether it passes.
    is_logged = {
        "learning": bool(curves.loss.epochs or curves.accuracy.epochs),
        "speed": any(epoch.seconds is not None for epoch in epochs),
    }
    is_open = any(is_logged[aspect] or aspect in log.doubts for aspect in unchecked)
    is_short = len(epochs) < ENOUGH_EPOCHS
    return Diagnosis(
        findings=[item for item in report if isinstance(item, Finding)],
        regression=regression,
        judged=regression or not (is_open or is_short or len(unchecked) == len(reports)),
        checked={aspect: aspect not in unchecked for aspect in reports},
        unchecked=unchecked,
        notes=[str(item) for item in report if isinstance(item, str)],
    )


def _is_regression(item: Finding | str | None) -> bool:
    return isinstance(item, Finding) and item.blame == "run" and item.kind != "overfitting"


def _first_without_loss(epochs: Sequence[Epoch]) -> int:
    """Return the first epoch of a diverged run with no finite loss, even if it was not recorded."""
    if not epochs:
        return 1
    finite = [index for index, epoch in enumerate(epochs) if epoch.train_loss is not None]
    finite = finite or [index for index, epoch in enumerate(epochs) if epoch.val_loss is not None]
    after = finite[-1] + 1 if finite else 0
    if after < len(epochs):
        return epochs[after].epoch
    # The last step of an epoch can ruin weights whose training loss was still finite.
    ruined = epochs[-1].val_loss is None and any(e.val_loss is not None for e in epochs)
    return epochs[-1].epoch + (not ruined)


def learning(curves: Curves, diverged_at: int | None) -> Report:
    """Report only the gravest fault of the loss, since it would explain the lesser ones."""
    if diverged_at is not None:
        yield dead.not_finite(curves, diverged_at)
        return
    if curves.log and not curves.log.is_supervised:
        return
    for detect in GRAVEST_FIRST:
        if found := detect(curves):
            if isinstance(found, Finding) and found.kind == "stalled" and _is_warming_up(curves):
                found = Unchecked("The loss has hardly moved, but the rate is still warming up.")
            if detect is no_better_than_guessing and isinstance(found, Finding) and curves.log:
                rises.date_back(found, curves)
            yield found
            if isinstance(found, Finding):
                return
    if (count := len(curves.loss.epochs)) <= LASTING_EPOCHS:
        name = curves.loss_name if count else "training loss"
        yield Unchecked(
            f"Learning takes {LASTING_EPOCHS + 1} epochs with a {name} to judge; this has {count}."
        )
    elif curves.log and curves.from_start and not _shows_learning(curves):
        yield Unchecked(
            f"The {curves.loss_name} has hardly fallen since epoch {curves.loss.epochs[1]}, and "
            "nothing else in the log shows whether the run had converged or was stuck."
        )


def _shows_learning(curves: Curves) -> bool:
    """Tell whether a log has any sign that its model learnt, which the lack of a fault is not.

    A modest fall in the first row alone is none, since even a broken model learns the mean.
    """
    accuracy = curves.accuracy.values
    if len(accuracy) and recent(accuracy) > min(EVEN_ACCURACY, accuracy[0] + 0.05):
        return True
    for losses in curves.loss.values, curves.held_out.values:
        first = losses[0] - 2 * jitter(losses[len(losses) // 2 :]) if len(losses) > 1 else 0
        if first and recent(losses) <= scaled(first, 1 - PLAIN_FALL):
            return True
    losses = curves.loss.values[1:]
    part, noise = max(1, len(losses) // 5), jitter(losses[len(losses) // 2 :])
    early, late = median(losses[:part]), median(losses[-part:])
    fall = max(losses[0] - 2.5 * noise, early - 2.5 * noise / part**0.5) - late
    return curves.is_falling or bool(fall > 0.04 * abs(late))


def _is_warming_up(curves: Curves) -> bool:
    """Tell whether a log's learning rate has risen in every epoch so far."""
    rates = column(curves.log.rates.values() if curves.log else ())
    return len(rates) > LASTING_EPOCHS and bool((np.diff(rates) > 0).all())


def overflow(epochs: Sequence[Epoch], environment: Environment | None) -> Finding | None:
    """Detect fp16 that keeps skipping steps, more often than adjusting the loss scale explains."""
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


def memory_growth(epochs: Sequence[Epoch]) -> Finding | None:
    """Detect memory that keeps growing.

    Allocators warm up, jump once and give memory back. Only a leak never stops growing.
    """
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
    """Tell whether memory grew by enough to matter, with a fair part of that in each third."""
    gains = np.diff(kept[[third * (len(kept) - 1) // 3 for third in range(4)]])
    # A fragmented heap can jump a few times in a row, but not by equal amounts.
    fair = 0.25 if len(kept) > 6 else 0.6
    return bool(gains.sum() >= SMALLEST_GROWTH and gains.min() >= fair * gains.mean())
