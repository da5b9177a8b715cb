"""Collects a run's losses and accuracy, with what is known of the loss at which it began."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from app.findings.series import Floats, despike, jitter, median, series
from optbench.schema.findings import Aspect
from optbench.schema.job_results import Environment
from optbench.schema.measures import Epoch

LASTING_EPOCHS = 3  # a change that holds for this long is not a spike
FEWEST_STEPS = 20  # a shorter job has had no fair chance to learn
BLOW_UP = 5  # a loss of this many times the first has exploded


@dataclass(frozen=True)
class LogFacts:
    """Holds what another tool's log tells about a run, besides its epochs."""

    rates: Mapping[int, float] = field(default_factory=dict)  # the learning rate, by epoch
    from_start: bool = True  # false if the log begins after a resume
    time_resolution: float = 0.0  # the seconds to which its times are rounded
    is_supervised: bool = True  # false if its loss need not fall, as a policy's or a running sum
    # Why its losses or its times cannot be relied on, if reading it showed that.
    doubts: Mapping[Aspect, str] = field(default_factory=dict)


class Curves:
    """Holds the curves that the detectors of learning read.

    A job has an `environment`, and another tool's log has `log` in its place. `start` is the loss
    before training: a job's measured one, else an untrained model's, else a log's first.
    """

    def __init__(
        self,
        epochs: Sequence[Epoch],
        environment: Environment | None,
        log: LogFacts | None,
        ended: bool,
    ) -> None:
        self.environment, self.log = environment, log
        self.train = series(epochs, "train_loss")
        self.held_out = series(epochs, "val_loss", "test_loss")
        is_rare = len(self.train.epochs) <= LASTING_EPOCHS < len(self.held_out.epochs)
        if log and is_rare and "learning" not in log.doubts:
            self.train = series([], "train_loss")  # so that the held-out loss is judged
        self.accuracy = series(epochs, "val_accuracy", "test_accuracy")
        self.loss = self.train if self.train.epochs else self.held_out
        is_validated = any(epoch.val_loss is not None for epoch in epochs)
        self.held_out_name = "validation loss" if is_validated else "test loss"
        self.loss_name = "training loss" if self.train.epochs else self.held_out_name
        measured = environment.initial_loss if environment else None
        self.start_is_measured = measured is not None and bool(self.train.epochs)
        steps = len(epochs) * environment.steps_per_epoch if environment else 0
        # Whether the last evaluation is a finished job's result, after a fair chance to learn.
        self.has_result = ended and self.start_is_measured and steps >= FEWEST_STEPS
        if measured is not None and self.start_is_measured:
            self.start = measured
        elif environment:
            self.start = environment.untrained_loss
        else:
            self.start = float(self.loss.values[0]) if self.loss.epochs else math.nan

    @property
    def origin(self) -> str:
        """Say when the loss was `start`."""
        return "before training" if self.environment else f"in epoch {self.loss.epochs[0]}"

    @property
    def peak(self) -> float:
        return float(self.loss.values.max(initial=-math.inf))

    @property
    def from_start(self) -> bool:
        return self.log is None or self.log.from_start

    @property
    def has_kept_accuracy(self) -> bool:
        """Tell whether the accuracy is at least 50%, and about as high as it began or higher.

        A log may begin with a loss near zero, which moves freely without harm. Only the accuracy
        shows whether such a run got worse.
        """
        accuracy = self.accuracy.values
        return bool(len(accuracy) and recent(accuracy) >= max(0.5, accuracy[0] - 0.02))

    def is_far_above_start(self, loss: float) -> bool:
        """Tell whether `loss` exceeds the starting loss by more than noise.

        A log's first loss may be that of a single batch, and so low by chance.
        """
        values = self.loss.values[1:40]
        if self.start <= 0 or values.min(initial=1) <= 0:
            return loss - self.start > 4 * jitter(values)
        return loss > self.start * math.exp(min(3.5 * jitter(np.log(values)), math.log(20)))

    @property
    def is_falling(self) -> bool:
        """Tell whether the loss is below its start, and fell over the later half of the run."""
        values = self.loss.values
        if len(values) < 2 or values[-1] >= self.start:
            return False
        later = values[min(len(values) // 2, len(values) - 2) :]
        third = max(1, len(later) // 3)
        noise = 3 * max(jitter(later), jitter(values[1:][-40:])) / math.sqrt(third)
        fall = min(median(later[:third]), self.start) - median(later[-third:])
        return bool(fall > max(0.004 * abs(values[-1]), noise))


def scaled(loss: float, factor: float) -> float:
    """Lower a loss by a `factor` below 1, or raise it by one above, whatever the loss's sign."""
    return loss + (factor - 1) * abs(loss)


def ending(values: Floats) -> Floats:
    """Return the last few values, or the last twentieth of a long run's."""
    return values[-max(LASTING_EPOCHS, len(values) // 20) :]


def recent(values: Floats) -> float:
    return median(ending(values))


def best_accuracy(values: Floats) -> float:
    """Return the highest accuracy, ignoring lone lucky evaluations in a long run."""
    return float((despike(values) if len(values) > 10 else values).max())
