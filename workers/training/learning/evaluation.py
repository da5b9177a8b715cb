"""Scores a model on the validation and test sets."""

import itertools
import math
from collections.abc import Callable

from app.catalog import plugin_of
from optbench.schema.measures import SCORED
from workers.training import cpu, process
from workers.training.learning.learner import Learner
from workers.training.models.layers import Perceptron

NORM_REFRESH_BATCHES = 50  # as Schedule-Free's authors advise
# In a batch that a GPU evaluates: 1,024 CIFAR images, or all of MNIST's test set for a dense model.
GPU_PIXELS, GPU_DENSE_PIXELS = 1 << 20, 1 << 23


def evaluate(
    learner: Learner, tick: Callable[[], None], *, is_trial: bool = False
) -> dict[str, float | None] | None:
    """Return the task's metrics, or None if a loss is not finite.

    A trial leaves out the test set, unless there is no validation set.
    """
    task, size = learner.task, _batch_size(learner)
    learner.set_training(False)
    if learner.evaluates_other_weights:
        process.seed_everything(task.spec.seed, 0, learner.arithmetic.device)
        batches = task.batches.training(process.data_generator(task.spec.seed, 0))
        learner.refresh_norms(itertools.islice(batches, NORM_REFRESH_BATCHES), tick)
    scores: dict[str, float | None] = {}
    sets = task.batches.evaluated()
    # Validation is first, so that a model which samples scores the same on it in a trial.
    for part in [part for part in ("val", "test") if part in sets][: 1 if is_trial else None]:
        means = learner.score(sets[part](size), tick).tolist()
        for name, mean in zip(task.score_names, means, strict=True):
            scores[f"{part}_{name}"] = mean if math.isfinite(mean) else None
        if scores[f"{part}_loss"] is None:
            return None
    lacked = set(SCORED) - set(task.info.metrics)
    return {name: score for name, score in scores.items() if name not in lacked}


def evaluate_one_batch(learner: Learner) -> None:
    """Score one unseen batch, to measure the memory that evaluation needs."""
    learner.set_training(False)
    batches = learner.task.batches.unseen(_batch_size(learner))
    learner.score(itertools.islice(batches, 1), lambda: None)


def _batch_size(learner: Learner) -> int:
    """Choose a size that fits a CPU's caches, or keeps a GPU busy.

    A plug-in model gets no larger batches on a GPU, since its need for memory is unknown.
    """
    batches, is_dense = learner.task.batches, isinstance(learner.model, Perceptron)
    size = 512 if is_dense else max(batches.size, 32)
    if cpu.has_kernels(learner.arithmetic.device) or plugin_of("model", learner.task.spec.model):
        return size
    return max(size, (GPU_DENSE_PIXELS if is_dense else GPU_PIXELS) // batches.pixels)
